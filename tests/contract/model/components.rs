//! The model's sink and interceptor.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::resume_unwind;

use flumix::sink::SinkOptions;
use flumix::{Batch, BoxError, Event, Interceptor, Sink, Types};
use serde::Deserialize;
use tokio::sync::watch;

use super::topology::SinkId;
use crate::doubles::registered;

const POISON_HEADER: &str = "poison";

pub(super) fn types() -> Types {
    let types = Types::default().sink::<RecordingSink>("recording");
    types.interceptor::<PanicOnPoison>("panic_on_poison")
}

/// The event whose body is `number`.
pub(super) fn event(number: usize, is_poison: bool) -> Event {
    let event = Event::new(number.to_string());
    if is_poison { event.with_header(POISON_HEADER, "yes") } else { event }
}

/// Panics without the message that the panic hook would print.
fn panic_quietly() -> ! {
    resume_unwind(Box::new("as the model asked"))
}

#[derive(Deserialize)]
struct PanicOnPoison {}

impl Interceptor for PanicOnPoison {
    fn intercept(&mut self, batch: &mut Batch) -> Result<(), BoxError> {
        if batch.iter().any(|event| event.header(POISON_HEADER).is_some()) {
            panic_quietly();
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum SinkState {
    #[default]
    Healthy,
    /// Writes do not return.
    Hanging,
    /// Writes return an error.
    Failing,
    /// The next write panics, and then the sink is healthy.
    PanicsOnce,
}

/// An event that a sink wrote.
#[derive(Clone, Copy, Debug)]
pub(super) struct Delivery {
    pub(super) channel: usize,
    pub(super) event: usize,
}

/// Where the sinks of one agent deliver to. Clones share their state.
#[derive(Clone, Default)]
pub(super) struct Receiver(watch::Sender<ReceiverState>);

#[derive(Default)]
struct ReceiverState {
    sinks: BTreeMap<SinkId, SinkState>,
    /// The sinks that have not written since their last panic. A second panic would make a dead
    /// letter of the event.
    panicked: BTreeSet<SinkId>,
    deliveries: Vec<Delivery>,
}

impl Receiver {
    /// A receiver for the next agent, whose sinks are in the same states.
    pub(super) fn successor(&self) -> Self {
        let sinks = self.0.borrow().sinks.clone();
        Self(watch::Sender::new(ReceiverState { sinks, ..ReceiverState::default() }))
    }

    pub(super) fn set(&self, sink: SinkId, state: SinkState) {
        self.0.send_modify(|receiver| _ = receiver.sinks.insert(sink, state));
    }

    pub(super) fn heal_all(&self) {
        self.0.send_modify(|receiver| receiver.sinks.clear());
    }

    pub(super) fn is_stalled(&self, sink: SinkId) -> bool {
        matches!(self.0.borrow().sinks.get(&sink), Some(SinkState::Hanging | SinkState::Failing))
    }

    pub(super) fn deliveries(&self) -> Vec<Delivery> {
        self.0.borrow().deliveries.clone()
    }

    pub(super) fn has(&self, channel: usize, event: usize) -> bool {
        self.0.borrow().deliveries.iter().any(|it| it.channel == channel && it.event == event)
    }
}

impl ReceiverState {
    /// Records the batch if the sink is healthy, and gives the state that the write met.
    fn write(&mut self, sink: SinkId, batch: &Batch) -> SinkState {
        let state = self.sinks.entry(sink).or_default();
        match *state {
            SinkState::Hanging | SinkState::Failing => return *state,
            SinkState::PanicsOnce if self.panicked.insert(sink) => return std::mem::take(state),
            SinkState::PanicsOnce | SinkState::Healthy => {}
        }
        self.panicked.remove(&sink);
        for event in batch.iter() {
            self.deliveries.push(Delivery { channel: sink.0, event: event.parse_json().unwrap() });
        }
        SinkState::Healthy
    }
}

/// A write records all of its events or, if it fails, panics or is dropped, none.
#[derive(Deserialize)]
struct RecordingSink {
    receiver: usize,
    from: usize,
    place: usize,
    size: usize,
}

impl Sink for RecordingSink {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        let (Receiver(receiver), id) = (registered(self.receiver), SinkId(self.from, self.place));
        let mut changes = receiver.subscribe();
        loop {
            let mut met = SinkState::Healthy;
            receiver.send_if_modified(|receiver| {
                met = receiver.write(id, batch);
                // Only a change by the driver has to wake the writes that hang.
                false
            });
            match met {
                SinkState::Healthy => return Ok(()),
                SinkState::Hanging => changes.changed().await?,
                SinkState::Failing => return Err("failing, as the model asked".into()),
                SinkState::PanicsOnce => panic_quietly(),
            }
        }
    }

    fn options(&self) -> SinkOptions {
        SinkOptions::new().batch_size(self.size)
    }
}
