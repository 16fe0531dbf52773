//! Hears of changes in folders, on systems that tell of them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use crate::lifecycle::Wakeup;

#[derive(Default)]
pub(super) struct Changes {
    pub(super) paths: BTreeSet<OsString>,
    /// Those of the paths that are new files, oldest first.
    pub(super) created: Vec<PathBuf>,
    /// Whether a name has gone away.
    pub(super) removed: bool,
    /// Whether some changes went untold.
    pub(super) incomplete: bool,
}

#[cfg(target_os = "linux")]
pub(super) use self::inotify::Notices;

#[cfg(target_os = "linux")]
mod inotify {
    use std::collections::HashMap;
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::time::Duration;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;
    use tokio_util::task::AbortOnDropHandle;

    use super::{Changes, Path, PathBuf, Wakeup, io};

    /// The most notices read at once, so that a fast writer cannot keep the source from reading.
    const MAX_NOTICES: usize = 16_384;
    /// How long notices gather after a wake, which the timer rounds up to a millisecond. Waking for
    /// each write of a busy program takes a whole core, for batches of a line or two.
    const PAUSE: Duration = Duration::from_micros(1);

    pub(crate) struct Notices {
        queue: Arc<OwnedFd>,
        folders: HashMap<i32, PathBuf>,
        bell: Arc<Bell>,
        _waker: AbortOnDropHandle<()>,
    }

    /// What the source shares with the task that wakes it.
    struct Bell {
        has_rung: AtomicBool,
        source: Wakeup,
        /// Ends the pause.
        hurry: Wakeup,
    }

    impl Bell {
        fn ring(&self) {
            self.has_rung.store(true, Ordering::Relaxed);
            self.source.wake();
        }
    }

    impl Notices {
        pub(crate) fn new(wakeup: Wakeup) -> io::Result<Self> {
            let queue = Arc::new(inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?);
            // SAFETY: the `Arc` keeps one and the same descriptor open for as long as it is
            // registered. tokio has no safe call for this.
            let readiness =
                unsafe { AsyncFd::register_with_interest(queue.clone(), Interest::READABLE) }?;
            let bell =
                Arc::new(Bell { has_rung: false.into(), source: wakeup, hurry: Wakeup::default() });
            let shared = bell.clone();
            let waker = AbortOnDropHandle::new(tokio::spawn(async move {
                while let Ok(mut ready) = readiness.readable().await {
                    ready.clear_ready();
                    shared.ring();
                    let _ = tokio::time::timeout(PAUSE, shared.hurry.woken()).await;
                }
            }));
            Ok(Self { queue, folders: HashMap::new(), bell, _waker: waker })
        }

        /// Has the next notice told without a pause.
        pub(crate) fn hurry(&self) {
            self.bell.hurry.wake();
        }

        pub(crate) fn watch(&mut self, folder: &Path) -> io::Result<()> {
            let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
            let watch = inotify::add_watch(&self.queue, folder, names | WatchFlags::MODIFY)?;
            self.folders.insert(watch, folder.to_owned());
            Ok(())
        }

        /// The changes that the source has been woken for or, if it is `urgent`, all so far.
        pub(crate) fn take(&mut self, urgent: bool) -> Changes {
            if !self.bell.has_rung.swap(false, Ordering::Relaxed) && !urgent {
                return Changes::default();
            }
            let (mut changes, mut buffer) = (Changes::default(), [MaybeUninit::uninit(); 8192]);
            let mut reader = inotify::Reader::new(&self.queue, &mut buffer);
            for count in 0.. {
                if count >= MAX_NOTICES && reader.is_buffer_empty() {
                    self.bell.ring();
                    break;
                }
                let Ok(notice) = reader.next() else { break };
                let kind = notice.events();
                changes.removed |= kind.intersects(ReadFlags::DELETE | ReadFlags::MOVE_SELF)
                    || kind.intersects(ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO);
                changes.incomplete |= kind.contains(ReadFlags::QUEUE_OVERFLOW);
                if kind.contains(ReadFlags::IGNORED) {
                    self.folders.remove(&notice.wd());
                }
                if let Some((folder, name)) = self.folders.get(&notice.wd()).zip(notice.file_name())
                {
                    let path = folder.join(OsStr::from_bytes(name.to_bytes()));
                    changes.created.extend((kind == ReadFlags::CREATE).then(|| path.clone()));
                    changes.paths.insert(path.into());
                }
            }
            changes
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) struct Notices;

#[cfg(not(target_os = "linux"))]
impl Notices {
    pub(super) fn new(_: Wakeup) -> io::Result<Self> {
        Ok(Self)
    }

    pub(super) fn watch(&mut self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn hurry(&self) {}

    pub(super) fn take(&mut self, _: bool) -> Changes {
        Changes::default()
    }
}
