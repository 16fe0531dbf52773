//! Files in HDFS.

mod datanodes;
mod file;
mod identity;
mod mounts;
mod name_service;
mod rpc;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::file::OpenFile;
use self::identity::Identity;
use self::mounts::Mounts;
use self::name_service::NameService;
use super::bzip2::Joiner;
use super::{COPY_CHUNK_BYTES, temp_path_of};
use crate::event::BoxError;
use crate::sink::hdfs::Hdfs;
use crate::sink::hdfs::location::Location;

/// Keeps hdfs-native from reading the XML files itself, which it does not do as Hadoop does.
const NO_CONFIG_FOLDER: &str = "/dev/null";
/// How long writing waits for the NameNode to recover files. With a silent DataNode, that takes
/// minutes.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(15);

/// A file, which a sync shares with the writes that go on meanwhile. Each call takes it out, and
/// puts it back only if it has succeeded, so a file that failed or was interrupted is not used again.
/// The error says why it is gone.
type SharedFile = Arc<tokio::sync::Mutex<io::Result<OpenFile>>>;

pub(in crate::sink::hdfs) struct Cluster {
    mounts: Mounts,
    user: Option<String>,
    open: Mutex<HashMap<String, SharedFile>>,
    /// Since when the NameNode has been recovering each file.
    recovering: Mutex<HashMap<String, Instant>>,
}

impl Cluster {
    pub(super) fn connect(location: &Location, settings: &Hdfs) -> Result<Self, BoxError> {
        let identity = Identity::new(settings)?;
        Ok(Self {
            mounts: Mounts::connect(location, &identity, settings)?,
            user: identity.user(),
            open: Mutex::default(),
            recovering: Mutex::default(),
        })
    }

    pub(super) fn url(&self) -> &str {
        self.mounts.url()
    }

    /// A folder's path from the root. As in Hadoop, a relative one is in the user's home.
    pub(super) fn absolute(&self, path: &str) -> Result<String, BoxError> {
        let mut whole = String::from("/");
        if !path.starts_with('/') {
            let user = self.user.as_ref();
            let user = user.ok_or("a relative path needs `HADOOP_USER_NAME` to be set")?;
            whole = format!("/user/{user}/");
        }
        let folders = path.split('/').filter(|it| !matches!(*it, "" | "."));
        whole.extend(folders.flat_map(|it| [it, "/"]));
        Ok(whole)
    }

    pub(super) async fn make_folder(&self, path: &str) -> io::Result<()> {
        let path = path.trim_end_matches('/');
        if self.mounts.is_above_link(path) {
            return Ok(());
        }
        let (service, path) = self.mounts.locate(path)?;
        let made = service.call("create", &path, service.client.mkdirs(&path, 0o777, true)).await;
        made.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => io::Error::new(ErrorKind::NotADirectory, error),
            _ => error,
        })
    }

    pub(super) async fn exists(&self, path: &str) -> io::Result<bool> {
        let (service, path) = self.mounts.locate(path)?;
        match service.call("inspect", &path, service.client.get_file_info(&path)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            found => found.map(|_| true),
        }
    }

    pub(super) async fn create(&self, path: &str) -> io::Result<()> {
        let (service, target) = self.mounts.locate(path)?;
        let file = OpenFile::create(service, target, false).await?;
        self.open.lock().insert(path.into(), Arc::new(Ok(file).into()));
        Ok(())
    }

    /// Appends to a file. If `is_last`, it also closes the file, since an open write pipeline takes
    /// a thread on each DataNode.
    pub(super) async fn append(&self, path: &str, bytes: &[u8], is_last: bool) -> io::Result<()> {
        let (service, _) = self.mounts.locate(path)?;
        let shared = self.open.lock().get(path).cloned().ok_or_else(|| broken(path))?;
        let mut slot = shared.lock().await;
        let mut file = take(&mut slot, path)?;
        file.write(service, Bytes::copy_from_slice(bytes)).await?;
        if is_last {
            file.sync(service).await?;
            file.close(service).await?;
            self.open.lock().remove(path);
        } else {
            *slot = Ok(file);
        }
        Ok(())
    }

    pub(super) async fn sync(&self, path: &str) -> io::Result<()> {
        let Some(shared) = self.open.lock().get(path).cloned() else { return Ok(()) };
        let mut slot = shared.lock().await;
        // A last write may have synced and closed it during the wait.
        if !self.open.lock().contains_key(path) {
            return Ok(());
        }
        let mut file = take(&mut slot, path)?;
        let synced = file.sync(self.mounts.locate(path)?.0).await;
        // A write that waits for the file may be the first to report the failure.
        *slot = synced.as_ref().map(|()| file).map_err(|error| io::Error::other(error.to_string()));
        synced
    }

    /// Closes a file, even one whose writer has died. Then it truncates the file to `length`, and
    /// joins its bzip2 streams if `join` is set. Gives the length that the file had.
    pub(super) async fn close(&self, path: &str, length: u64, join: bool) -> io::Result<u64> {
        let (service, target) = self.mounts.locate(path)?;
        let shared = self.open.lock().remove(path);
        if let Some(shared) = shared
            && let Ok(file) = take(&mut *shared.lock().await, path)
        {
            // If this fails, the NameNode closes the file below.
            let _ = file.close(service).await;
        }
        self.recover(service, &target).await?;
        let found = service.call("close", &target, service.client.get_file_info(&target)).await?;
        let length = length as usize;
        if found.length > length || join {
            rewrite(service, &target, length.min(found.length), join.then(Joiner::default)).await?;
        }
        Ok(found.length as u64)
    }

    /// Has the NameNode close a file, unless it is closed.
    async fn recover(&self, service: &NameService, path: &str) -> io::Result<()> {
        // In Hadoop 2 each call restarts the recovery, so the pause must grow until it is longer
        // than a recovery takes.
        let mut pause = Duration::from_secs(1);
        loop {
            match service.call("close", path, service.client.recover_lease(path)).await {
                Ok(false) => {}
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                ended => {
                    self.recovering.lock().remove(path);
                    return ended.map(drop);
                }
            }
            let waited = {
                let mut recovering = self.recovering.lock();
                recovering.entry(path.into()).or_insert_with(Instant::now);
                recovering.values().map(Instant::elapsed).max().unwrap_or_default()
            };
            if waited >= RECOVERY_PATIENCE {
                let url = service.url();
                return Err(io::Error::other(format!("{url} is still recovering {path:?}")));
            }
            tokio::time::sleep(pause).await;
            pause *= 2;
        }
    }

    pub(super) async fn remove(&self, path: &str) -> io::Result<()> {
        self.open.lock().remove(path);
        let (service, path) = self.mounts.locate(path)?;
        service.call("remove", &path, service.client.delete(&path, false)).await.map(drop)
    }

    /// Renames a file within its folder.
    pub(super) async fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let (service, from) = self.mounts.locate(from)?;
        let (_, to) = self.mounts.locate(to)?;
        service.call("rename", &from, service.client.rename(&from, &to, false)).await
    }

    #[cfg(feature = "avro")]
    pub(super) async fn read_text(&self, path: &str) -> io::Result<String> {
        let (service, path) = self.mounts.locate(path)?;
        let read = async {
            let reader = service.client.read(&path).await?;
            reader.read_range(0, reader.file_length()).await
        };
        io::read_to_string(&service.call("read", &path, read).await?[..])
    }
}

/// Replaces a file by a copy of its first `length` bytes, since the HDFS client cannot truncate.
async fn rewrite(
    service: &NameService,
    path: &str,
    length: usize,
    mut joiner: Option<Joiner>,
) -> io::Result<()> {
    let temp_path = temp_path_of(path);
    let reader = service.call("read", path, service.client.read(path)).await?;
    let mut copy = OpenFile::create(service, temp_path.clone(), true).await?;
    for start in (0..length).step_by(COPY_CHUNK_BYTES) {
        let read = reader.read_range(start, COPY_CHUNK_BYTES.min(length - start));
        let mut bytes = service.call("read", path, read).await?;
        if let Some(joiner) = &mut joiner {
            bytes = joiner.feed(&bytes, start + COPY_CHUNK_BYTES >= length).into();
        }
        copy.write(service, bytes).await?;
    }
    copy.sync(service).await?;
    copy.close(service).await?;
    service.call("rename", &temp_path, service.client.rename(&temp_path, path, true)).await
}

fn take(slot: &mut io::Result<OpenFile>, path: &str) -> io::Result<OpenFile> {
    std::mem::replace(slot, Err(broken(path)))
}

fn broken(path: &str) -> io::Error {
    io::Error::other(format!("cannot write to {path:?}, since an earlier write or sync failed"))
}
