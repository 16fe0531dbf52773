//! Files in HDFS.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use parking_lot::Mutex;

use super::bzip2::Joiner;
use super::{COPY_CHUNK_BYTES, hadoop, temp_path_of};
use crate::event::BoxError;
use crate::sink::hdfs::Hdfs;
use crate::sink::hdfs::location::Location;

const DEFAULT_PORT: u16 = 8020;

/// A file's writer, which a sync shares with the writes that go on meanwhile.
type SharedWriter = Arc<tokio::sync::Mutex<FileWriter>>;

pub(in crate::sink::hdfs) struct Cluster {
    client: Client,
    url: String,
    timeout: Duration,
    writers: Mutex<HashMap<String, SharedWriter>>,
}

/// A folder's path from the root. As in Hadoop, a relative one is in the user's home.
pub(super) fn absolute(path: &str) -> Result<String, BoxError> {
    let mut whole = String::from("/");
    if !path.starts_with('/') {
        let user = std::env::var("HADOOP_USER_NAME").or_else(|_| std::env::var("USER"));
        let user = user.map_err(|_| "a relative path needs `HADOOP_USER_NAME` to be set")?;
        whole = format!("/user/{user}/");
    }
    whole.extend(path.split('/').filter(|it| !matches!(*it, "" | ".")).flat_map(|it| [it, "/"]));
    Ok(whole)
}

impl Cluster {
    pub(super) fn connect(location: &Location, settings: &Hdfs) -> Result<Self, BoxError> {
        let config = hadoop::load(settings)?;
        let Location { scheme, authority, .. } = location;
        if config.security_enabled() {
            return Err("the Hadoop configuration asks for Kerberos, which flumix lacks".into());
        }
        let mut url = format!("{scheme}://{authority}");
        let is_service = config.get(&format!("dfs.ha.namenodes.{authority}")).is_some();
        if scheme == "hdfs" && !is_service && !authority.contains(':') {
            url = format!("{url}:{DEFAULT_PORT}");
        }
        let mut builder = ClientBuilder::new().with_url(&url);
        if let Some(folder) = hadoop::folder(settings) {
            builder = builder.with_config_dir(folder);
        }
        let client = builder.build().map_err(|error| format!("cannot use {url}: {error}"))?;
        Ok(Self { client, url, timeout: settings.call_timeout(), writers: Mutex::default() })
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    pub(super) async fn make_folder(&self, path: &str) -> io::Result<()> {
        let path = path.strip_suffix('/').filter(|path| !path.is_empty()).unwrap_or(path);
        let made = self.call("create", path, self.client.mkdirs(path, 0o777, true)).await;
        made.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => io::Error::new(ErrorKind::NotADirectory, error),
            _ => error,
        })
    }

    pub(super) async fn exists(&self, path: &str) -> io::Result<bool> {
        match self.call("inspect", path, self.client.get_file_info(path)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            found => found.map(|_| true),
        }
    }

    pub(super) async fn create(&self, path: &str) -> io::Result<()> {
        let created = self.client.create(path, WriteOptions::default());
        let writer = self.call("create", path, created).await?;
        self.writers.lock().insert(path.into(), Arc::new(writer.into()));
        Ok(())
    }

    /// Appends to a file. If `is_last`, it also closes the file, since an open write pipeline takes
    /// a thread on each DataNode.
    pub(super) async fn append(&self, path: &str, bytes: &[u8], is_last: bool) -> io::Result<()> {
        let shared = self.writers.lock().get(path).cloned().ok_or(ErrorKind::NotConnected)?;
        let mut writer = shared.lock().await;
        self.call("write to", path, writer.write_bytes(Bytes::copy_from_slice(bytes))).await?;
        if is_last {
            self.call("sync", path, writer.hsync()).await?;
            self.call("close", path, writer.close()).await?;
            self.writers.lock().remove(path);
        }
        Ok(())
    }

    pub(super) async fn sync(&self, path: &str) -> io::Result<()> {
        let Some(shared) = self.writers.lock().get(path).cloned() else { return Ok(()) };
        let mut writer = shared.lock().await;
        // A last write may have synced and closed it during the wait.
        if !self.writers.lock().contains_key(path) {
            return Ok(());
        }
        self.call("sync", path, writer.hsync()).await
    }

    /// Closes a file, even one whose writer has died. Then it truncates the file to `length`, and
    /// joins its bzip2 streams if `join` is set.
    pub(super) async fn close(&self, path: &str, length: u64, join: bool) -> io::Result<()> {
        let shared = self.writers.lock().remove(path);
        if let Some(writer) = shared {
            // If this fails, the NameNode closes the file below.
            let _ = self.call("close", path, writer.lock().await.close()).await;
        }
        let recovered = async {
            // Each call restarts the lease recovery, so the pause must grow until it is longer than
            // a recovery takes.
            let mut pause = Duration::from_secs(1);
            while !self.client.recover_lease(path).await? {
                tokio::time::sleep(pause).await;
                pause *= 2;
            }
            self.client.get_file_info(path).await
        };
        let found = self.call("close", path, recovered).await?.length;
        let length = length as usize;
        match found > length || join {
            true => self.rewrite(path, length.min(found), join.then(Joiner::default)).await,
            false => Ok(()),
        }
    }

    /// Replaces a file by a copy of its first `length` bytes, since the HDFS client cannot
    /// truncate.
    async fn rewrite(
        &self,
        path: &str,
        length: usize,
        mut joiner: Option<Joiner>,
    ) -> io::Result<()> {
        let temp_path = temp_path_of(path);
        let reader = self.call("read", path, self.client.read(path)).await?;
        let created = self.client.create(&temp_path, WriteOptions::default().overwrite(true));
        let mut writer = self.call("create", &temp_path, created).await?;
        for start in (0..length).step_by(COPY_CHUNK_BYTES) {
            let read = reader.read_range(start, COPY_CHUNK_BYTES.min(length - start));
            let mut bytes = self.call("read", path, read).await?;
            if let Some(joiner) = &mut joiner {
                bytes = joiner.feed(&bytes, start + COPY_CHUNK_BYTES >= length).into();
            }
            self.call("write to", &temp_path, writer.write_bytes(bytes)).await?;
        }
        self.call("sync", &temp_path, writer.hsync()).await?;
        self.call("close", &temp_path, writer.close()).await?;
        self.call("rename", &temp_path, self.client.rename(&temp_path, path, true)).await
    }

    pub(super) async fn remove(&self, path: &str) -> io::Result<()> {
        self.writers.lock().remove(path);
        self.call("remove", path, self.client.delete(path, false)).await.map(drop)
    }

    pub(super) async fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.call("rename", from, self.client.rename(from, to, false)).await
    }

    #[cfg(feature = "avro")]
    pub(super) async fn read_text(&self, path: &str) -> io::Result<String> {
        let read = async {
            let reader = self.client.read(path).await?;
            reader.read_range(0, reader.file_length()).await
        };
        io::read_to_string(&self.call("read", path, read).await?[..])
    }

    /// Limits a call's time, and says in its error what was being done.
    async fn call<T>(
        &self,
        action: &str,
        path: &str,
        call: impl Future<Output = hdfs_native::Result<T>>,
    ) -> io::Result<T> {
        let (kind, cause) = match tokio::time::timeout(self.timeout, call).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => (kind_of(&error), error.to_string()),
            Err(_) => (ErrorKind::TimedOut, format!("no answer in {:?}", self.timeout)),
        };
        // A Java stack trace follows the first line.
        let cause = cause.lines().next().unwrap_or_default();
        Err(io::Error::new(kind, format!("cannot {action} {path:?} in {}: {cause}", self.url)))
    }
}

fn kind_of(error: &HdfsError) -> ErrorKind {
    match error {
        HdfsError::AlreadyExists(_) => ErrorKind::AlreadyExists,
        HdfsError::FileNotFound(_) => ErrorKind::NotFound,
        HdfsError::RPCError(class, _) if class.ends_with("ParentNotDirectoryException") => {
            ErrorKind::NotADirectory
        }
        _ => ErrorKind::Other,
    }
}
