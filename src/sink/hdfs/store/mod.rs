//! The file systems that the sink writes to: the local disk and HDFS. S3 is staged on the local
//! disk.

pub(super) mod bzip2;
#[cfg(feature = "hdfs")]
mod cluster;
mod destination;
#[cfg(any(feature = "hdfs", feature = "s3"))]
mod hadoop;
mod local;
#[cfg(feature = "s3")]
mod s3;
#[cfg(all(test, feature = "compression"))]
mod tests;

use std::io::{self, ErrorKind};

use futures::{StreamExt, TryStreamExt, stream};

pub(super) use self::destination::Destination;
use super::journal::Claim;
use super::names;

/// The most files that are written, synced or finished at once. A disk merges concurrent syncs.
pub(super) const MAX_CONCURRENT_FILES: usize = 32;

/// How much of a file is held while it is copied.
const COPY_CHUNK_BYTES: usize = 1 << 20;

/// A file system in which files can be appended to and renamed. Clones share their open files.
#[derive(Clone)]
pub(super) enum Store {
    Local,
    #[cfg(feature = "hdfs")]
    Cluster(std::sync::Arc<cluster::Cluster>),
}

/// Evaluates `$local` or, with the cluster as `$name`, `$remote`.
macro_rules! dispatch {
    ($store:expr, $local:expr, $name:pat => $remote:expr) => {
        match $store {
            Store::Local => $local,
            #[cfg(feature = "hdfs")]
            Store::Cluster($name) => $remote,
        }
    };
}

impl Store {
    pub(super) fn name(&self) -> &str {
        dispatch!(self, "file://", cluster => cluster.url())
    }

    pub(super) fn allows_colons(&self) -> bool {
        matches!(self, Self::Local)
    }

    /// Creates a folder, and gives the new folders whose names are yet to be synced. Fails with
    /// [`ErrorKind::NotADirectory`] if a file is in the way.
    pub(super) async fn make_folder(&self, path: &str) -> io::Result<Vec<String>> {
        dispatch!(self, local::make_folder(path), it => it.make_folder(path).await.map(|()| Vec::new()))
    }

    pub(super) async fn exists(&self, path: &str) -> io::Result<bool> {
        dispatch!(self, Ok(local::exists(path)), cluster => cluster.exists(path).await)
    }

    /// Creates a file that must not exist yet.
    pub(super) async fn create(&self, path: &str) -> io::Result<()> {
        dispatch!(self, local::create(path), cluster => cluster.create(path).await)
    }

    #[cfg_attr(not(feature = "hdfs"), expect(unused_variables))]
    pub(super) async fn append(&self, path: &str, bytes: &[u8], is_last: bool) -> io::Result<()> {
        dispatch!(self, local::append(path, bytes), it => it.append(path, bytes, is_last).await)
    }

    /// Makes files durable, with the names of those that are marked as new, and of `folders`.
    pub(super) async fn sync(
        &self,
        files: Vec<(String, bool)>,
        folders: &[String],
    ) -> io::Result<()> {
        let sync = async |(path, _): &(String, bool)| {
            let path = path.as_str();
            dispatch!(self, local::sync(path).await, cluster => cluster.sync(path).await)
        };
        stream::iter(&files).map(Ok).try_for_each_concurrent(MAX_CONCURRENT_FILES, sync).await?;
        let new_files = files.iter().filter(|file| file.1).map(|file| &file.0);
        self.sync_names(new_files.chain(folders).map(String::as_str)).await
    }

    pub(super) async fn sync_names(&self, paths: impl Iterator<Item = &str>) -> io::Result<()> {
        // A NameNode has logged a change by the time that it answers.
        dispatch!(self, local::sync_folders(paths).await, _ => Ok(()))
    }

    /// Truncates a file to `length` and gives it a final name that no other file has, or removes it
    /// if `length` is 0. A missing file counts as finished already. Gives how many bytes the file
    /// was shorter than `length`.
    pub(super) async fn finish(&self, claim: &Claim, length: u64) -> io::Result<u64> {
        match self.truncate_and_rename(claim, length).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            outcome => outcome,
        }
    }

    async fn truncate_and_rename(&self, claim: &Claim, length: u64) -> io::Result<u64> {
        let Claim { path, target, number, kept, join } = claim;
        if length == 0 {
            dispatch!(self, local::remove(path), cluster => cluster.remove(path).await)?;
            return Ok(0);
        }
        // Only a failure or a crash sets `kept`. Any other file is synced and needs no truncating.
        let truncate_to = (*kept > 0).then_some(length);
        let found = dispatch!(
            self,
            local::close(path, truncate_to, *join).await?,
            cluster => cluster.close(path, length, *join).await?
        );
        // An earlier attempt may have joined the streams, which shortens the file.
        let missing = if *join { 0 } else { length.saturating_sub(found) };
        if claim.has_final_name() {
            return Ok(missing);
        }
        let mut outcome = Ok(());
        for name in names::alternatives(target, *number) {
            outcome =
                dispatch!(self, local::rename(path, &name), it => it.rename(path, &name).await);
            if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
                break;
            }
        }
        outcome.map(|()| missing)
    }
}

/// Gives the HTTP clients their cryptography, unless the program has chosen some already.
#[cfg(any(feature = "hdfs", feature = "s3"))]
fn install_crypto_provider() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

/// Where a copy of the file at `path` is written before it takes that file's place.
fn temp_path_of(path: &str) -> String {
    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
    format!("{folder}/.{name}.cut")
}

/// Reads a text file that the config names, from the local disk or from HDFS.
#[cfg(feature = "avro")]
#[cfg_attr(not(feature = "hdfs"), expect(unused_variables))]
pub(super) async fn read_url(
    url: &str,
    settings: &super::Hdfs,
) -> Result<String, crate::event::BoxError> {
    use crate::storage::PathContext;

    let location = super::location::Location::new(url);
    let path = &location.path;
    match location.scheme.as_str() {
        "" | "file" => Ok(std::fs::read_to_string(path).cannot("read", path.as_ref())?),
        #[cfg(feature = "hdfs")]
        "hdfs" | "viewfs" => {
            let location = hadoop::resolve(&location, settings)?;
            Ok(cluster::Cluster::connect(&location, settings)?.read_text(path).await?)
        }
        scheme => Err(format!("`schemaURL` cannot be read over `{scheme}:`").into()),
    }
}
