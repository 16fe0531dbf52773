//! Uploads a staged file as an object that replaces no other.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3ConfigKey as Setting};
use object_store::multipart::MultipartStore;
use object_store::path::Path as Key;
use object_store::{
    Attribute, Attributes, Error, GetOptions, ObjectStore, PutMode, PutOptions, PutPayload,
};
use reqwest::header::{HeaderMap, HeaderName};

use super::options::Options;
use super::staged::{PART_BYTES, StagedFile};
use crate::event::BoxError;
use crate::sink::hdfs::names;
use crate::storage::PathContext;

/// The name of the upload's tag in an object's metadata.
const TAG: &str = "flumix-upload";
/// A call gets its time limit once more for each so many bytes that it sends.
const BYTES_PER_TIMEOUT: usize = 512 << 10;

pub(super) struct Bucket {
    client: AmazonS3,
    /// For the requests that create an object, which alone may have an ACL.
    creator: AmazonS3,
    storage_class: Option<String>,
    access_key: Option<String>,
    timeout: Duration,
    /// Cleared once the server has said that it lacks `If-None-Match`.
    takes_conditions: AtomicBool,
}

impl Bucket {
    pub(super) fn connect(options: &Options<'_>, timeout: Duration) -> Result<Self, BoxError> {
        let (builder, http) = options.builder(timeout)?;
        let access_key = builder.get_config_value(&Setting::AccessKeyId);
        let client = builder.clone().with_client_options(http.clone()).build()?;
        let mut creator = client.clone();
        if let Some(acl) = options.acl() {
            let headers =
                HeaderMap::from_iter([(HeaderName::from_static("x-amz-acl"), acl.parse()?)]);
            let builder = builder.with_credentials(client.credentials().clone());
            creator = builder.with_client_options(http.with_default_headers(headers)).build()?;
        }
        let storage_class = options.storage_class();
        Ok(Self {
            client,
            creator,
            storage_class,
            access_key,
            timeout,
            takes_conditions: true.into(),
        })
    }

    pub(super) async fn upload(&self, path: &Path) -> Result<(), String> {
        self.upload_under_free_key(path).await.map_err(|error| self.redact(error.to_string()))
    }

    async fn upload_under_free_key(&self, path: &Path) -> Result<(), BoxError> {
        let StagedFile { key, tag, .. } = StagedFile::open(path)?;
        self.end_parts(path, &tag).await?;
        let number = path.file_stem().and_then(|it| it.to_str()?.parse().ok()).unwrap_or_default();
        for key in names::alternatives(&key, number) {
            let key = Key::parse(key)?;
            let mut file = StagedFile::open(path)?;
            let is_created = match file.length <= PART_BYTES {
                true => self.put_whole(&key, file.next_part()?.into(), &tag).await?,
                false => self.put_in_parts(&key, file, path).await?,
            };
            if is_created || self.tag_of(&key).await?.is_some_and(|found| found == tag) {
                return Ok(());
            }
        }
        Err("other objects have all the names that were tried".into())
    }

    /// Creates the object, or gives `false` if there is one with that key.
    async fn put_whole(&self, key: &Key, body: PutPayload, tag: &str) -> Result<bool, BoxError> {
        let put = async |mode| {
            let options =
                PutOptions { mode, attributes: self.attributes(tag), ..Default::default() };
            self.call(body.content_length(), self.creator.put_opts(key, body.clone(), options))
                .await
        };
        if self.takes_conditions.load(Relaxed) {
            match put(PutMode::Create).await {
                Err(Error::AlreadyExists { .. }) => return Ok(false),
                // The client shows the status only in the text of its error.
                Err(error) if error.to_string().contains("501 Not Implemented") => {
                    self.takes_conditions.store(false, Relaxed);
                }
                outcome => return Ok(outcome.map(|_| true)?),
            }
        }
        let is_free = self.tag_of(key).await?.is_none();
        if is_free {
            put(PutMode::Overwrite).await?;
        }
        Ok(is_free)
    }

    /// Like [`put_whole`](Self::put_whole), for a file that is too large for one request.
    async fn put_in_parts(
        &self,
        key: &Key,
        mut file: StagedFile,
        path: &Path,
    ) -> Result<bool, BoxError> {
        if self.tag_of(key).await?.is_some() {
            return Ok(false);
        }
        let begun = self.creator.create_multipart_opts(key, self.attributes(&file.tag).into());
        let id = self.call(0, begun).await?;
        let sent = async {
            let note = note_of(path);
            fs::write(&note, format!("{key}\n{id}")).cannot("write", &note)?;
            let mut parts = Vec::new();
            while let part = file.next_part()?
                && !part.is_empty()
            {
                let length = part.len();
                let put = self.client.put_part(key, &id, parts.len(), part.into());
                parts.push(self.call(length, put).await?);
            }
            // The client cannot make the completion itself conditional.
            let is_free = self.tag_of(key).await?.is_none();
            if is_free {
                self.call(0, self.client.complete_multipart(key, &id, parts)).await?;
            }
            Ok::<_, BoxError>(is_free)
        };
        let sent = sent.await;
        let ended = self.end_parts(path, &file.tag).await;
        sent.and_then(|is_created| ended.map(|()| is_created))
    }

    /// Aborts the staged file's last multipart upload, unless that was completed. The upload is
    /// noted beside the file, so that this works after a failure, a stop or a kill.
    async fn end_parts(&self, path: &Path, tag: &str) -> Result<(), BoxError> {
        let note = note_of(path);
        let text = match fs::read_to_string(&note) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            text => text.cannot("read", &note)?,
        };
        if let Some((key, id)) = text.split_once('\n')
            && let key = Key::parse(key)?
            && self.tag_of(&key).await?.is_none_or(|found| found != tag)
        {
            match self.call(0, self.client.abort_multipart(&key, &id.into())).await {
                // Neither would change, and neither is a reason to hold the events back.
                Err(Error::NotFound { .. } | Error::PermissionDenied { .. }) => {}
                aborted => aborted?,
            }
        }
        Ok(fs::remove_file(&note).cannot("remove", &note)?)
    }

    fn attributes(&self, tag: &str) -> Attributes {
        let class = self.storage_class.clone().map(|class| (Attribute::StorageClass, class));
        class.into_iter().chain([(Attribute::Metadata(TAG.into()), tag.to_owned())]).collect()
    }

    /// The upload tag of the object at `key`, or `None` if there is no object. Another writer's
    /// object has an empty tag.
    async fn tag_of(&self, key: &Key) -> Result<Option<String>, Error> {
        let head = self.client.get_opts(key, GetOptions { head: true, ..Default::default() });
        match self.call(0, head).await {
            Err(Error::NotFound { .. }) => Ok(None),
            found => {
                let attributes = found?.attributes;
                let tag = attributes.get(&Attribute::Metadata(TAG.into()));
                Ok(Some(tag.map(|tag| tag.to_string()).unwrap_or_default()))
            }
        }
    }

    /// Limits the time of a call that sends so many `bytes`.
    async fn call<T>(
        &self,
        bytes: usize,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let limit = self.timeout * (1 + bytes / BYTES_PER_TIMEOUT) as u32;
        tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
            Err(Error::Generic { store: "S3", source: format!("no answer in {limit:?}").into() })
        })
    }

    /// The text of an error, safe for a log: without the access key's id, and with only the code of
    /// the server's answer, since the rest can quote the request and its token.
    fn redact(&self, mut text: String) -> String {
        if let Some(answer) = text.find('<') {
            let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
            text = format!("{}{}", &text[..answer], code.unwrap_or_default().0);
        }
        let key = self.access_key.as_ref().filter(|it| it.len() > 3);
        key.map_or(text.clone(), |key| text.replace(key, "***"))
    }
}

/// The file with the key and the id of a staged file's multipart upload.
fn note_of(path: &Path) -> PathBuf {
    path.with_extension("parts")
}
