//! Saves positions on another thread, so that no sync holds up reading.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Streams;
use crate::source::PollContext;

/// Writes to the `T` one save at a time.
pub(crate) struct Saver<T> {
    target: Arc<Mutex<T>>,
    interval: Duration,
    /// When the last save began.
    begun: Option<Instant>,
    /// The save that is under way, and how many streams had ended when it began.
    running: Option<(Receiver<io::Result<()>>, usize)>,
    /// How many streams had ended when the last good save began.
    ended: usize,
}

impl<T: Send + 'static> Saver<T> {
    pub(crate) fn new(target: T, interval: Duration) -> Self {
        Self { target: Arc::new(target.into()), interval, begun: None, running: None, ended: 0 }
    }

    /// Whether a save may begin. The first may at once.
    pub(crate) fn is_due(&self) -> bool {
        self.has_rested(self.interval)
    }

    /// Whether the last save is over, and began at least `pause` ago.
    pub(crate) fn has_rested(&self, pause: Duration) -> bool {
        self.running.is_none() && self.begun.is_none_or(|begun| begun.elapsed() >= pause)
    }

    /// Begins a save that is due. [`outcome`](Self::outcome) tells how it went.
    pub(crate) fn begin(
        &mut self,
        streams: &Streams,
        save: impl FnOnce(&mut T) -> io::Result<()> + Send + 'static,
    ) {
        let (target, (report, outcome)) = (self.target.clone(), mpsc::sync_channel(1));
        tokio::task::spawn_blocking(move || {
            let saved = save(&mut target.lock());
            // Whoever hears the outcome may want the store's lock next.
            drop(target);
            let _ = report.send(saved);
        });
        (self.begun, self.running) = (Some(Instant::now()), Some((outcome, streams.ended())));
    }

    /// How a save went, once, after it is over.
    pub(crate) fn outcome(&mut self) -> Option<io::Result<()>> {
        let (outcome, ended) = self.running.as_ref()?;
        let saved = match outcome.try_recv() {
            Ok(saved) => saved,
            Err(TryRecvError::Empty) => return None,
            Err(TryRecvError::Disconnected) => Err(io::Error::other("a save was cut short")),
        };
        if saved.is_ok() {
            self.ended = *ended;
        }
        self.running = None;
        Some(saved)
    }

    /// Saves on this thread, after the save that is under way.
    pub(crate) fn save_now(
        &mut self,
        streams: &Streams,
        save: impl FnOnce(&mut T) -> io::Result<()>,
    ) -> io::Result<()> {
        self.wait();
        save(&mut self.target.lock())?;
        (self.begun, self.ended) = (Some(Instant::now()), streams.ended());
        Ok(())
    }

    /// Lets the channels drop the marks of the ended streams that no crash can bring back.
    pub(crate) fn forget_ended(&self, streams: &mut Streams, context: &PollContext) {
        streams.forget(self.ended, context);
    }
}

impl<T> Saver<T> {
    fn wait(&mut self) {
        if let Some((outcome, _)) = self.running.take() {
            let _ = outcome.recv();
        }
    }
}

impl<T> Drop for Saver<T> {
    fn drop(&mut self) {
        self.wait();
    }
}
