//! File system events from inotify.
//!
//! Waking for each write of a busy program takes a whole core, for batches of a line or two. So a
//! busy source pauses after each wake, to let events accumulate. A new file may be a copy whose
//! original is about to be truncated, so a second inotify queue reports creations and ends the pause.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio_util::task::AbortOnDropHandle;

use super::Changes;
use crate::lifecycle::Wakeup;

/// The most events read at once, so that a fast writer cannot keep the source from reading.
const MAX_EVENTS: usize = 16_384;
/// A busy source's pause after a wake. The timer rounds it up to its next millisecond.
const PAUSE: Duration = Duration::from_micros(1);
/// A source is busy once it has been woken this often within as many milliseconds.
const BUSY_WAKES: u64 = 100;

pub(crate) struct FsEvents {
    notifier: Arc<Notifier>,
    folders: HashMap<i32, PathBuf>,
    /// The first half of the latest rename: its cookie and the old name.
    moved_from: Option<(u32, PathBuf)>,
    /// How often the source has been woken, and since when.
    wakes: (u64, Instant),
    _task: AbortOnDropHandle<()>,
}

/// What the source shares with the task that wakes it.
struct Notifier {
    queue: AsyncFd<OwnedFd>,
    /// A second queue, for creations only. Only a busy source opens it, because Linux allows each
    /// user few inotify instances.
    creations: OnceLock<AsyncFd<OwnedFd>>,
    has_events: AtomicBool,
    source: Wakeup,
    /// Ends the pause.
    end_pause: Wakeup,
}

fn new_queue() -> io::Result<AsyncFd<OwnedFd>> {
    let queue = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
    // SAFETY: the descriptor is owned, and never replaced, for as long as it is registered. tokio
    // has no safe call for this.
    Ok(unsafe { AsyncFd::register_with_interest(queue, Interest::READABLE) }?)
}

impl Notifier {
    fn notify(&self) {
        self.has_events.store(true, Ordering::Relaxed);
        self.source.wake();
    }

    async fn run(self: Arc<Self>) {
        while let Ok(mut ready) = self.queue.readable().await {
            ready.clear_ready();
            self.notify();
            if let Some(creations) = self.creations.get() {
                let creation = creations.async_io(Interest::READABLE, |creations| {
                    Ok(rustix::io::read(creations, &mut [MaybeUninit::uninit(); 4096]).map(drop)?)
                });
                tokio::select! {
                    () = tokio::time::sleep(PAUSE) => {}
                    () = self.end_pause.woken() => {}
                    _ = creation => {}
                }
            }
        }
    }
}

impl FsEvents {
    pub(crate) fn new(source: Wakeup) -> io::Result<Self> {
        let notifier = Arc::new(Notifier {
            queue: new_queue()?,
            creations: OnceLock::new(),
            has_events: AtomicBool::new(false),
            source,
            end_pause: Wakeup::default(),
        });
        let _task = AbortOnDropHandle::new(tokio::spawn(notifier.clone().run()));
        Ok(Self {
            notifier,
            folders: HashMap::new(),
            moved_from: None,
            wakes: (0, Instant::now()),
            _task,
        })
    }

    pub(crate) fn watch(&mut self, folder: &Path) -> io::Result<()> {
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let watch = inotify::add_watch(&self.notifier.queue, folder, names | WatchFlags::MODIFY)?;
        self.folders.insert(watch, folder.to_owned());
        self.watch_creations(folder);
        Ok(())
    }

    /// Ends the pause, so that the next event wakes the source at once.
    pub(crate) fn end_pause(&self) {
        self.notifier.end_pause.wake();
    }

    /// The changes that the source has been woken for or, if it is `urgent`, all so far.
    pub(crate) fn take(&mut self, urgent: bool) -> Changes {
        let mut changes = Changes::default();
        if !self.notifier.has_events.swap(false, Ordering::Relaxed) && !urgent {
            return changes;
        }
        self.count_wake();
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.notifier.queue, &mut buffer);
        for count in 0.. {
            if count >= MAX_EVENTS && reader.is_buffer_empty() {
                self.notifier.notify();
                break;
            }
            let Ok(event) = reader.next() else { break };
            let kind = event.events();
            changes.removed |=
                kind.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO);
            changes.overflowed |= kind.contains(ReadFlags::QUEUE_OVERFLOW);
            if kind.contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            }
            if let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) {
                let path = folder.join(OsStr::from_bytes(name.to_bytes()));
                if kind == ReadFlags::CREATE {
                    changes.created.push(path.clone());
                } else if kind == ReadFlags::MOVED_FROM {
                    let first = changes.renamed.remove(&path).unwrap_or_else(|| path.clone());
                    self.moved_from = Some((event.cookie(), first));
                } else if let Some((_, first)) =
                    self.moved_from.take_if(|it| it.0 == event.cookie())
                {
                    changes.renamed.insert(path.clone(), first);
                }
                changes.paths.insert(path.into());
            }
        }
        changes
    }

    fn count_wake(&mut self) {
        self.wakes.0 += 1;
        if self.wakes.0 == BUSY_WAKES && self.notifier.creations.get().is_none() {
            let (_, since) = std::mem::replace(&mut self.wakes, (0, Instant::now()));
            if since.elapsed() < Duration::from_millis(BUSY_WAKES)
                && let Ok(creations) = new_queue()
            {
                let _ = self.notifier.creations.set(creations);
                for folder in self.folders.values() {
                    self.watch_creations(folder);
                }
            }
        }
    }

    /// Adds `folder` to the second queue. If that fails, its new files are seen after the pause.
    fn watch_creations(&self, folder: &Path) {
        if let Some(creations) = self.notifier.creations.get() {
            let _ = inotify::add_watch(creations, folder, WatchFlags::CREATE);
        }
    }
}
