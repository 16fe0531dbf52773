//! Notices from inotify.
//!
//! Waking for each write of a busy program takes a whole core, for batches of a line or two. So once
//! a source is busy, its notices gather for a moment after each wake. A new file may be a copy whose
//! original is about to be truncated, so a second queue tells of those and ends the pause.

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

/// The most notices read at once, so that a fast writer cannot keep the source from reading.
const MAX_NOTICES: usize = 16_384;
/// The timer rounds this up to its next millisecond.
const PAUSE: Duration = Duration::from_micros(1);
/// A source is busy once it has been woken this often within as many milliseconds.
const BUSY_WAKES: u64 = 100;

pub(crate) struct Notices {
    bell: Arc<Bell>,
    folders: HashMap<i32, PathBuf>,
    /// The first half of the latest rename: its cookie and the old name.
    leaving: Option<(u32, PathBuf)>,
    /// How often the source has been woken, and since when.
    wakes: (u64, Instant),
    _ringer: AbortOnDropHandle<()>,
}

/// What the source shares with the task that wakes it.
struct Bell {
    queue: AsyncFd<OwnedFd>,
    /// Only a busy source has this second queue, since a user may have few.
    births: OnceLock<AsyncFd<OwnedFd>>,
    has_rung: AtomicBool,
    source: Wakeup,
    /// Ends the pause.
    hurry: Wakeup,
}

fn new_queue() -> io::Result<AsyncFd<OwnedFd>> {
    let queue = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
    // SAFETY: the descriptor is owned, and never replaced, for as long as it is registered. tokio
    // has no safe call for this.
    Ok(unsafe { AsyncFd::register_with_interest(queue, Interest::READABLE) }?)
}

impl Bell {
    fn ring(&self) {
        self.has_rung.store(true, Ordering::Relaxed);
        self.source.wake();
    }

    async fn ring_for_notices(self: Arc<Self>) {
        while let Ok(mut ready) = self.queue.readable().await {
            ready.clear_ready();
            self.ring();
            if let Some(births) = self.births.get() {
                let birth = births.async_io(Interest::READABLE, |births| {
                    Ok(rustix::io::read(births, &mut [MaybeUninit::uninit(); 4096]).map(drop)?)
                });
                tokio::select! {
                    () = tokio::time::sleep(PAUSE) => {}
                    () = self.hurry.woken() => {}
                    _ = birth => {}
                }
            }
        }
    }
}

impl Notices {
    pub(crate) fn new(source: Wakeup) -> io::Result<Self> {
        let (births, has_rung, hurry) = Default::default();
        let bell = Arc::new(Bell { queue: new_queue()?, births, has_rung, source, hurry });
        let _ringer = AbortOnDropHandle::new(tokio::spawn(bell.clone().ring_for_notices()));
        Ok(Self {
            bell,
            folders: HashMap::new(),
            leaving: None,
            wakes: (0, Instant::now()),
            _ringer,
        })
    }

    pub(crate) fn watch(&mut self, folder: &Path) -> io::Result<()> {
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let watch = inotify::add_watch(&self.bell.queue, folder, names | WatchFlags::MODIFY)?;
        self.folders.insert(watch, folder.to_owned());
        self.watch_births(folder);
        Ok(())
    }

    /// Has the next notice told without a pause.
    pub(crate) fn hurry(&self) {
        self.bell.hurry.wake();
    }

    /// The changes that the source has been woken for or, if it is `urgent`, all so far.
    pub(crate) fn take(&mut self, urgent: bool) -> Changes {
        let mut changes = Changes::default();
        if !self.bell.has_rung.swap(false, Ordering::Relaxed) && !urgent {
            return changes;
        }
        self.count_wake();
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.bell.queue, &mut buffer);
        for count in 0.. {
            if count >= MAX_NOTICES && reader.is_buffer_empty() {
                self.bell.ring();
                break;
            }
            let Ok(notice) = reader.next() else { break };
            let kind = notice.events();
            changes.removed |=
                kind.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO);
            changes.incomplete |= kind.contains(ReadFlags::QUEUE_OVERFLOW);
            if kind.contains(ReadFlags::IGNORED) {
                self.folders.remove(&notice.wd());
            }
            if let Some((folder, name)) = self.folders.get(&notice.wd()).zip(notice.file_name()) {
                let path = folder.join(OsStr::from_bytes(name.to_bytes()));
                if kind == ReadFlags::CREATE {
                    changes.created.push(path.clone());
                } else if kind == ReadFlags::MOVED_FROM {
                    let first = changes.renamed.remove(&path).unwrap_or_else(|| path.clone());
                    self.leaving = Some((notice.cookie(), first));
                } else if let Some((_, first)) = self.leaving.take_if(|it| it.0 == notice.cookie())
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
        if self.wakes.0 == BUSY_WAKES && self.bell.births.get().is_none() {
            let (_, since) = std::mem::replace(&mut self.wakes, (0, Instant::now()));
            if since.elapsed() < Duration::from_millis(BUSY_WAKES)
                && let Ok(births) = new_queue()
            {
                let _ = self.bell.births.set(births);
                self.folders.values().for_each(|folder| self.watch_births(folder));
            }
        }
    }

    /// If this fails, the folder's new files are told of after the pause.
    fn watch_births(&self, folder: &Path) {
        if let Some(births) = self.bell.births.get() {
            let _ = inotify::add_watch(births, folder, WatchFlags::CREATE);
        }
    }
}
