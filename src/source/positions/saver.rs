//! Saves positions on another thread, so that no sync holds up reading.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Runs saves of a source's positions, a `T`, one at a time.
///
/// Each save has a *revision*, a number by which the source later knows what the file covers.
pub(crate) struct Saver<T> {
    target: Arc<Mutex<T>>,
    interval: Duration,
    /// When the last save began.
    begun: Option<Instant>,
    /// The save that is under way, and its revision.
    running: Option<(Receiver<io::Result<()>>, usize)>,
    saved_revision: usize,
}

impl<T: Send + 'static> Saver<T> {
    pub(crate) fn new(target: T, interval: Duration) -> Self {
        Self {
            target: Arc::new(target.into()),
            interval,
            begun: None,
            running: None,
            saved_revision: 0,
        }
    }

    /// Whether the save interval has passed, or there has been no save yet.
    pub(crate) fn is_due(&self) -> bool {
        self.is_idle_for(self.interval)
    }

    /// Whether the last save is over, and began at least `pause` ago.
    pub(crate) fn is_idle_for(&self, pause: Duration) -> bool {
        self.running.is_none() && self.begun.is_none_or(|begun| begun.elapsed() >= pause)
    }

    /// Begins a save that is due. [`outcome`](Self::outcome) tells how it went.
    pub(crate) fn begin(
        &mut self,
        revision: usize,
        save: impl FnOnce(&mut T) -> io::Result<()> + Send + 'static,
    ) {
        let target = self.target.clone();
        let (report, outcome) = mpsc::sync_channel(1);
        tokio::task::spawn_blocking(move || {
            let saved = save(&mut target.lock());
            // The target holds the store's file lock, which the next source may take as soon as
            // the outcome is reported.
            drop(target);
            let _ = report.send(saved);
        });
        self.begun = Some(Instant::now());
        self.running = Some((outcome, revision));
    }

    /// Takes the result of the background save, if that has finished.
    pub(crate) fn outcome(&mut self) -> Option<io::Result<()>> {
        let (outcome, revision) = self.running.as_ref()?;
        let saved = match outcome.try_recv() {
            Ok(saved) => saved,
            Err(TryRecvError::Empty) => return None,
            Err(TryRecvError::Disconnected) => Err(io::Error::other("a save was cut short")),
        };
        if saved.is_ok() {
            self.saved_revision = *revision;
        }
        self.running = None;
        Some(saved)
    }

    /// Saves on this thread, after the save that is under way.
    pub(crate) fn save_now(
        &mut self,
        revision: usize,
        save: impl FnOnce(&mut T) -> io::Result<()>,
    ) -> io::Result<()> {
        self.wait();
        save(&mut self.target.lock())?;
        self.begun = Some(Instant::now());
        self.saved_revision = revision;
        Ok(())
    }

    /// The revision of the last good save, or 0.
    pub(crate) fn saved_revision(&self) -> usize {
        self.saved_revision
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
