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
use crate::storage::{Located, Signature};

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

/// What the sink knows of one of its files.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    pub(super) length: u64,
    /// `None` in HDFS, and for a file of an earlier run that stored none.
    pub(super) signature: Option<Signature>,
}

/// A file that has been written since the last sync.
pub(super) struct Dirty {
    pub(super) number: u64,
    pub(super) path: String,
    pub(super) is_new: bool,
    pub(super) expected: Expected,
}

/// How [`Store::finish`] found a file.
pub(super) enum Finished {
    Whole,
    /// It lacked this many of the bytes that it was to keep.
    Short(u64),
    /// Another program had changed or replaced it, so it was not truncated.
    Changed,
    Missing,
}

impl Finished {
    fn of(found: u64, length: u64) -> Self {
        if found < length { Self::Short(length - found) } else { Self::Whole }
    }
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
    pub(super) async fn create(&self, path: &str) -> io::Result<Option<Signature>> {
        dispatch!(self, local::create(path).map(Some), it => it.create(path).await.map(|()| None))
    }

    /// Checks that files can be created in `folder`, which ends in a slash, by creating one.
    pub(super) async fn probe(&self, folder: &str) -> io::Result<()> {
        let path = format!("{folder}.flumix-probe-{:08x}", fastrand::u32(..));
        self.create(&path).await?;
        self.remove(&path).await
    }

    async fn remove(&self, path: &str) -> io::Result<()> {
        dispatch!(self, local::remove(path), cluster => cluster.remove(path).await)
    }

    /// Fails with [`ErrorKind::InvalidData`], and writes nothing, if the file is not as `expected`.
    #[cfg_attr(not(feature = "hdfs"), expect(unused_variables))]
    pub(super) async fn append(
        &self,
        path: &str,
        bytes: &[u8],
        expected: Expected,
        is_last: bool,
    ) -> io::Result<()> {
        dispatch!(self, local::append(path, bytes, expected), it => it.append(path, bytes, is_last).await)
    }

    /// Makes files durable, with the names of those that are new, and of `folders`. Gives the new
    /// signatures by the files' numbers.
    pub(super) async fn sync(
        &self,
        files: Vec<Dirty>,
        folders: &[String],
    ) -> io::Result<Vec<(u64, Signature)>> {
        let sync = async |file: &Dirty| {
            let path = file.path.as_str();
            let signature = dispatch!(
                self,
                Some(local::sync(path, file.expected).await?),
                cluster => cluster.sync(path).await.map(|()| None)?
            );
            io::Result::Ok(signature.map(|signature| (file.number, signature)))
        };
        let synced = stream::iter(&files).map(sync).buffer_unordered(MAX_CONCURRENT_FILES);
        let signatures: Vec<_> = synced.try_collect().await?;
        let new_files = files.iter().filter(|file| file.is_new).map(|file| &file.path);
        self.sync_names(new_files.chain(folders).map(String::as_str)).await?;
        Ok(signatures.into_iter().flatten().collect())
    }

    pub(super) async fn sync_names(&self, paths: impl Iterator<Item = &str>) -> io::Result<()> {
        // A NameNode has logged a change by the time that it answers.
        dispatch!(self, local::sync_folders(paths).await, _ => Ok(()))
    }

    /// Truncates a file to the `expected` length and gives it a final name that no other file has,
    /// or removes it if that length is 0. The sink has written at most `written` bytes to it.
    pub(super) async fn finish(
        &self,
        claim: &Claim,
        expected: Expected,
        written: u64,
    ) -> io::Result<Finished> {
        match self.finish_if_found(claim, expected, written).await {
            // A crash may have come between the rename and its record.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let is_finished = self.exists(&claim.target).await?;
                Ok(if is_finished { Finished::Whole } else { Finished::Missing })
            }
            outcome => outcome,
        }
    }

    async fn finish_if_found(
        &self,
        claim: &Claim,
        Expected { length, signature }: Expected,
        written: u64,
    ) -> io::Result<Finished> {
        let Some(signature) = signature else { return self.finish_own(claim, length, false).await };
        let path = std::path::Path::new(&claim.path);
        let located = signature.locate(path)?;
        let found = local::length(if let Located::Intact(path) = &located { path } else { path })?;
        let finished = match located {
            Located::Intact(own) if own == path && found <= written => {
                return self.finish_own(claim, length, true).await;
            }
            // A file that has been renamed keeps its new name.
            Located::Intact(renamed) if renamed != path => {
                if found > written {
                    return Ok(Finished::Changed);
                }
                local::truncate_renamed(renamed, length).await?;
                return Ok(Finished::of(found, length));
            }
            // Joining a file's streams replaces it, and an earlier attempt may have done that.
            Located::Replaced if claim.join => Finished::Whole,
            Located::Edited if found <= length => Finished::of(found, length),
            _ => Finished::Changed,
        };
        self.rename_to_target(claim).await.map(|()| finished)
    }

    /// Finishes a file that no other program has changed. If it `is_verified` by its signature, its
    /// streams have not been joined yet.
    async fn finish_own(
        &self,
        claim: &Claim,
        length: u64,
        is_verified: bool,
    ) -> io::Result<Finished> {
        let Claim { path, kept, join, .. } = claim;
        if length == 0 {
            return self.remove(path).await.map(|()| Finished::Whole);
        }
        // Only a failure or a crash sets `kept`. Any other file is synced and needs no truncating.
        let truncate_to = (*kept > 0).then_some(length);
        let found = dispatch!(
            self,
            local::close(path, truncate_to, *join).await?,
            cluster => cluster.close(path, length, *join).await?
        );
        self.rename_to_target(claim).await?;
        // Joining shortens a file.
        Ok(if *join && !is_verified { Finished::Whole } else { Finished::of(found, length) })
    }

    async fn rename_to_target(&self, claim: &Claim) -> io::Result<()> {
        if claim.has_final_name() {
            return Ok(());
        }
        let path = &claim.path;
        let mut outcome = Ok(());
        for name in names::alternatives(&claim.target, claim.number) {
            outcome =
                dispatch!(self, local::rename(path, &name), it => it.rename(path, &name).await);
            if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
                break;
            }
        }
        outcome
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
