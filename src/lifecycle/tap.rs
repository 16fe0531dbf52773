//! Live samples of the events that pass a component.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::Stream;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::event::{Batch, Event, EventRef};

/// The samples that wait for one reader.
const QUEUE: usize = 16;
const SAMPLED_BYTES: usize = 4096;

/// A copy of one event that passed a [`Tap`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// The event, with at most the first 4 KiB of its body.
    pub event: Event,
    /// The length of the whole body.
    pub body_len: usize,
}

impl Sample {
    fn of(event: EventRef<'_>) -> Self {
        let body = event.body();
        let mut copy = Event::new(Bytes::copy_from_slice(&body[..body.len().min(SAMPLED_BYTES)]));
        *copy.headers_mut() = event.headers().collect();
        Self { event: copy, body_len: body.len() }
    }
}

/// A stream of [`Sample`]s, from [`Agent::tap`](crate::Agent::tap).
///
/// Events are copied only as fast as they are read, and the rest pass unseen, so the flow never
/// waits. The stream ends when the component stops for good or is replaced.
#[derive(Debug)]
pub struct Tap(mpsc::Receiver<Sample>);

impl Stream for Tap {
    type Item = Sample;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Sample>> {
        self.0.poll_recv(context)
    }
}

/// A component's end of its taps.
#[derive(Debug, Default)]
pub(super) struct Taps {
    any: AtomicBool,
    readers: Mutex<Vec<mpsc::Sender<Sample>>>,
}

impl Taps {
    pub(super) fn open(&self) -> Tap {
        let (sender, receiver) = mpsc::channel(QUEUE);
        let mut readers = self.readers.lock();
        readers.retain(|reader| !reader.is_closed());
        readers.push(sender);
        self.any.store(true, Ordering::Relaxed);
        Tap(receiver)
    }

    pub(super) fn offer(&self, batch: &Batch) {
        if self.any.load(Ordering::Relaxed)
            && let Some(mut readers) = self.readers.try_lock()
        {
            readers.retain(|reader| !reader.is_closed());
            self.any.store(!readers.is_empty(), Ordering::Relaxed);
            for reader in &*readers {
                let places = std::iter::from_fn(|| reader.try_reserve().ok()).take(QUEUE);
                batch.iter().zip(places).for_each(|(event, place)| place.send(Sample::of(event)));
            }
        }
    }
}
