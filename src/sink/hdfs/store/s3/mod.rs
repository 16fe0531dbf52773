//! Stages files for S3 on the local disk, and uploads the finished ones. A file is removed only once
//! its object is there.

mod bucket;
mod options;
mod staged;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;

use self::bucket::Bucket;
use self::options::Options;
use self::staged::StagedFile;
use super::hadoop::HadoopConfig;
use super::install_crypto_provider;
use crate::event::BoxError;
use crate::sink::hdfs::Hdfs;
use crate::sink::hdfs::location::Location;
use crate::storage::PathContext;

const FINISHED: &str = "ready";
/// The most concurrent uploads. Each holds one part in memory.
const MAX_CONCURRENT_UPLOADS: usize = 3;

pub(in crate::sink::hdfs) struct Staging {
    folder: String,
    /// What each key starts with.
    root: String,
    bucket: Bucket,
    location: Location,
    config: HadoopConfig,
    timeout: Duration,
}

impl Staging {
    pub(super) fn connect(
        location: &Location,
        root: &str,
        folder: String,
        settings: &Hdfs,
    ) -> Result<Self, BoxError> {
        install_crypto_provider();
        let config = HadoopConfig::load(settings)?;
        let root = root.split('/').filter(|it| !it.is_empty()).flat_map(|it| [it, "/"]).collect();
        Key::parse(&root)?;
        let timeout = settings.call_timeout();
        let credentials = location.credentials.as_deref();
        let options = Options { config: &config, bucket: &location.authority, credentials };
        let bucket = Bucket::connect(&options, timeout)?;
        Ok(Self { folder, root, bucket, location: location.clone(), config, timeout })
    }

    pub(super) fn folder(&self) -> &str {
        &self.folder
    }

    /// The paths of a staged file: while it is written, and once it is finished.
    pub(super) fn paths(&self, number: u64, tag: u32) -> (String, String) {
        let folder = &self.folder;
        (format!("{folder}{number}.{tag:08x}.open"), format!("{folder}{number}.{FINISHED}"))
    }

    /// What the staged file for `name` starts with.
    pub(super) fn first_line(&self, name: &str) -> String {
        StagedFile::first_line(&self.location.authority, &format!("{}{name}", self.root))
    }

    /// The files that wait for their upload, the oldest first.
    pub(super) fn finished(&self) -> io::Result<Vec<PathBuf>> {
        let mut files: Vec<PathBuf> = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            entries => (entries.and_then(|all| all.map(|entry| Ok(entry?.path())).collect()))
                .cannot("list", self.folder.as_ref())?,
        };
        files.retain(|path| path.extension().is_some_and(|it| it == FINISHED));
        files.sort();
        Ok(files)
    }

    pub(super) async fn upload_all(&self) -> Result<(), BoxError> {
        let upload = async |path: PathBuf| {
            self.upload(&path).await.map_err(|error| format!("cannot upload {path:?}: {error}"))?;
            Ok(fs::remove_file(&path).cannot("remove", &path)?)
        };
        stream::iter(self.finished()?)
            .map(Ok)
            .try_for_each_concurrent(MAX_CONCURRENT_UPLOADS, upload)
            .await
    }

    async fn upload(&self, path: &Path) -> Result<(), BoxError> {
        let bucket = StagedFile::open(path)?.bucket;
        if bucket == self.location.authority {
            return Ok(self.bucket.upload(path).await?);
        }
        // The file was staged when the path named another bucket.
        let credentials = self.location.credentials.as_deref();
        let options = Options { config: &self.config, bucket: &bucket, credentials };
        Ok(Bucket::connect(&options, self.timeout)?.upload(path).await?)
    }
}
