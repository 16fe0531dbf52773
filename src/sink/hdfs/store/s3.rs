//! Stages files for S3 on the local disk, and uploads the finished ones.
//!
//! A staged file's first line is `flumix-staged-1 TAG BUCKET/KEY`, and the object's bytes follow.
//! The random tag goes into the object's metadata, so that an upload whose answer was lost is known
//! again and not repeated. A file is removed only once its object is there.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::path::Path as Key;
use object_store::{
    Attribute, Attributes, Error, GetOptions, MultipartUpload, ObjectStore, PutMode, PutOptions,
    RetryConfig,
};

use super::hadoop;
use crate::event::BoxError;
use crate::sink::hdfs::location::Location;
use crate::sink::hdfs::{Hdfs, names};
use crate::storage::PathContext;

const MAGIC: &str = "flumix-staged-1";
const TAG: &str = "flumix-upload";
const FINISHED: &str = "ready";
/// The smallest part that S3 takes, and the most parts.
const PART_BYTES: u64 = 5 << 20;
const MAX_PARTS: u64 = 10_000;
/// The most concurrent uploads. Each holds one part in memory.
const MAX_CONCURRENT_UPLOADS: usize = 3;

const HADOOP_KEYS: [(&str, Setting); 5] = [
    ("access.key", Setting::AccessKeyId),
    ("secret.key", Setting::SecretAccessKey),
    ("session.token", Setting::Token),
    ("endpoint.region", Setting::Region),
    ("endpoint", Setting::S3Endpoint),
];

pub(in crate::sink::hdfs) struct Staging {
    folder: String,
    bucket: String,
    /// What each key starts with.
    root: String,
    client: AmazonS3,
    /// For files that were staged when the path named another bucket.
    builder: AmazonS3Builder,
}

/// A staged file, read up to the object's bytes.
struct StagedFile {
    reader: BufReader<File>,
    tag: String,
    bucket: String,
    key: String,
    length: u64,
}

impl Staging {
    /// Keys in the URL win over those of the Hadoop configuration, and those over the environment.
    pub(super) fn connect(
        location: &Location,
        root: &str,
        folder: String,
        settings: &Hdfs,
    ) -> Result<Self, BoxError> {
        // Installing fails only if the program has chosen a crypto provider already, which is fine.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let config = hadoop::load(settings)?;
        let bucket = location.authority.clone();
        let hadoop = |name: &str| {
            let for_bucket = config.get(&format!("fs.s3a.bucket.{bucket}.{name}"));
            for_bucket.or(config.get(&format!("fs.s3a.{name}"))).filter(|it| !it.is_empty())
        };
        let mut builder = AmazonS3Builder::from_env();
        for (name, setting) in HADOOP_KEYS {
            let Some(value) = hadoop(name) else { continue };
            let scheme = match hadoop("connection.ssl.enabled") {
                _ if setting != Setting::S3Endpoint || value.contains("://") => "",
                Some("false") => "http://",
                _ => "https://",
            };
            builder = builder.with_config(setting, format!("{scheme}{value}"));
        }
        if let Some((key, secret)) = location.credentials.as_ref().and_then(|it| it.split_once(':'))
        {
            let secret = percent_encoding::percent_decode_str(secret).decode_utf8_lossy();
            builder = builder.with_access_key_id(key).with_secret_access_key(secret);
        }
        let timeout = settings.call_timeout();
        let builder = builder
            // Only an endpoint that is written with `http://` goes without TLS.
            .with_allow_http(true)
            .with_config("timeout".parse()?, format!("{}ms", timeout.as_millis()))
            .with_retry(RetryConfig {
                max_retries: 2,
                retry_timeout: timeout,
                ..Default::default()
            });
        let root = root.split('/').filter(|it| !it.is_empty()).flat_map(|it| [it, "/"]).collect();
        Key::parse(&root)?;
        let client = builder.clone().with_bucket_name(&bucket).build()?;
        Ok(Self { folder, bucket, root, client, builder })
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
        format!("{MAGIC} {:032x} {}/{}{name}\n", fastrand::u128(..), self.bucket, self.root)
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
            let uploaded = self.upload(&path).await;
            uploaded
                .map_err(|error| format!("cannot upload {path:?}: {}", self.redact(&*error)))?;
            Ok(fs::remove_file(&path).cannot("remove", &path)?)
        };
        stream::iter(self.finished()?)
            .map(Ok)
            .try_for_each_concurrent(MAX_CONCURRENT_UPLOADS, upload)
            .await
    }

    async fn upload(&self, path: &Path) -> Result<(), BoxError> {
        let StagedFile { bucket, key, tag, .. } = StagedFile::open(path)?;
        let client = match bucket == self.bucket {
            true => self.client.clone(),
            false => self.builder.clone().with_bucket_name(bucket).build()?,
        };
        let number = path.file_stem().and_then(|it| it.to_str()?.parse().ok()).unwrap_or_default();
        for key in names::alternatives(&key, number) {
            let key = Key::parse(key)?;
            if StagedFile::open(path)?.create(&client, &key).await?
                || tag_of(&client, &key).await?.is_some_and(|found| found == tag)
            {
                return Ok(());
            }
        }
        Err("other objects have all the names that were tried".into())
    }

    /// The text of an error, safe for a log: without the access key's id, and with only the code of
    /// the server's answer, since the rest can quote the request and its token.
    fn redact(&self, error: &(dyn std::error::Error + 'static)) -> String {
        let mut text = error.to_string();
        if let Some(answer) = text.find('<') {
            let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
            text = format!("{}{}", &text[..answer], code.unwrap_or_default().0);
        }
        let key = self.builder.get_config_value(&Setting::AccessKeyId).filter(|it| it.len() > 3);
        key.map_or(text.clone(), |key| text.replace(&key, "***"))
    }
}

impl StagedFile {
    fn open(path: &Path) -> Result<Self, BoxError> {
        let mut reader = BufReader::new(File::open(path)?);
        let mut line = String::new();
        reader.read_line(&mut line)?;
        let length = reader.get_ref().metadata()?.len() - line.len() as u64;
        let fields = || {
            let (tag, url) = line.strip_prefix(MAGIC)?.strip_prefix(' ')?.split_once(' ')?;
            Some((tag, url.strip_suffix('\n')?.split_once('/')?))
        };
        let (tag, (bucket, key)) = fields().ok_or("it is damaged, or from a newer flumix")?;
        Ok(Self { reader, tag: tag.into(), bucket: bucket.into(), key: key.into(), length })
    }

    /// Creates the object, or gives `false` if there is one with that key.
    async fn create(mut self, client: &AmazonS3, key: &Key) -> Result<bool, BoxError> {
        let attributes =
            Attributes::from_iter([(Attribute::Metadata(TAG.into()), self.tag.clone())]);
        if self.length <= PART_BYTES {
            let options = PutOptions { mode: PutMode::Create, attributes, ..Default::default() };
            return match client.put_opts(key, self.next_part()?.into(), options).await {
                Err(Error::AlreadyExists { .. }) => Ok(false),
                put => Ok(put.map(|_| true)?),
            };
        }
        if tag_of(client, key).await?.is_some() {
            return Ok(false);
        }
        let mut upload = client.put_multipart_opts(key, attributes.into()).await?;
        let outcome = self.send_parts(&mut *upload, client, key).await;
        if !matches!(outcome, Ok(true)) {
            let _ = upload.abort().await;
        }
        outcome
    }

    async fn send_parts(
        &mut self,
        upload: &mut dyn MultipartUpload,
        client: &AmazonS3,
        key: &Key,
    ) -> Result<bool, BoxError> {
        while !self.reader.fill_buf()?.is_empty() {
            upload.put_part(self.next_part()?.into()).await?;
        }
        // The client cannot make the completion itself conditional.
        let is_free = tag_of(client, key).await?.is_none();
        if is_free {
            upload.complete().await?;
        }
        Ok(is_free)
    }

    fn next_part(&mut self) -> io::Result<Vec<u8>> {
        let size = self.length.div_ceil(MAX_PARTS).max(PART_BYTES).min(self.length);
        let mut part = Vec::with_capacity(size as usize);
        self.reader.by_ref().take(size).read_to_end(&mut part).map(|_| part)
    }
}

/// The upload tag of the object at `key`, or `None` if there is no object. Another writer's object
/// has an empty tag.
async fn tag_of(client: &AmazonS3, key: &Key) -> Result<Option<String>, Error> {
    match client.get_opts(key, GetOptions { head: true, ..Default::default() }).await {
        Err(Error::NotFound { .. }) => Ok(None),
        found => {
            let attributes = found?.attributes;
            let tag = attributes.get(&Attribute::Metadata(TAG.into()));
            Ok(Some(tag.map(|tag| tag.to_string()).unwrap_or_default()))
        }
    }
}
