//! Sends the requests of one source, one after another, and records their answers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use flumix::{Batch, Event, EventSender};
use futures::future::join_all;

use super::components::event;
use super::history::History;
use super::steps::Request;

const SEND_TIMEOUT: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(super) struct Client {
    source: usize,
    history: Rc<RefCell<History>>,
    /// The first request is the one under way.
    requests: Rc<RefCell<VecDeque<(EventSender, Request)>>>,
}

impl Client {
    pub(super) fn new(source: usize, history: Rc<RefCell<History>>) -> Self {
        Self { source, history, requests: Rc::default() }
    }

    pub(super) fn queue(&self, sender: &EventSender, requests: Vec<Request>) {
        if self.is_idle() {
            actix::spawn(self.clone().send_all());
        }
        self.requests.borrow_mut().extend(requests.into_iter().map(|it| (sender.clone(), it)));
    }

    pub(super) fn cancel_unsent(&self) {
        self.requests.borrow_mut().truncate(1);
    }

    /// Whether every request is answered.
    pub(super) fn is_idle(&self) -> bool {
        self.requests.borrow().is_empty()
    }

    async fn send_all(self) {
        let next = || self.requests.borrow().front().cloned();
        while let Some((sender, request)) = next() {
            self.send(&sender, request).await;
            self.requests.borrow_mut().pop_front();
        }
    }

    async fn send(&self, sender: &EventSender, request: Request) {
        let (Request::Batch(count)
        | Request::PoisonedBatch(count)
        | Request::TimedBatch(count)
        | Request::Singles(count)) = request;
        let is_poisoned = matches!(request, Request::PoisonedBatch(_));
        let (numbers, events): (Vec<_>, Vec<_>) =
            (0..count).map(|index| self.new_event(is_poisoned && index == 0)).unzip();
        let outcome = match request {
            Request::Singles(_) => {
                let send = async |(number, event)| {
                    let outcome = sender.send(event).await;
                    self.history.borrow_mut().answer(number, &outcome);
                };
                join_all(numbers.into_iter().zip(events).map(send)).await;
                return;
            }
            Request::TimedBatch(_) => sender.send_timeout(events, SEND_TIMEOUT).await,
            Request::Batch(_) | Request::PoisonedBatch(_) => {
                sender.send_batch(Batch::from_iter(events)).await
            }
        };
        for number in numbers {
            self.history.borrow_mut().answer(number, &outcome);
        }
    }

    fn new_event(&self, is_poison: bool) -> (usize, Event) {
        let number = self.history.borrow_mut().send(self.source, is_poison);
        (number, event(number, is_poison))
    }
}
