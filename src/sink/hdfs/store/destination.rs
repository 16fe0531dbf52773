//! Resolves `hdfs.path` to a store, and gives files their in-use and final paths in it.

use std::path::Path;

use super::Store;
use crate::event::BoxError;
use crate::sink::SinkContext;
use crate::sink::hdfs::Hdfs;
use crate::sink::hdfs::journal::Claim;
use crate::sink::hdfs::location::StoreKind;
use crate::storage::PathContext;

pub(in crate::sink::hdfs) enum Destination {
    /// Files are written in place, below this folder, which ends in a slash.
    Folder(String),
    #[cfg(feature = "s3")]
    S3(Box<super::s3::Staging>),
}

impl Destination {
    /// Connects to the store that `hdfs.path` names. `root` is the constant start of that path.
    pub(in crate::sink::hdfs) fn connect(
        settings: &Hdfs,
        root: &str,
        context: &SinkContext,
    ) -> Result<(Self, Store), BoxError> {
        let location = settings.location();
        #[cfg(feature = "hdfs")]
        let location = &super::hadoop::resolve(location, settings)?;
        let announce =
            |url: &str| context.monitor.inform("path", format_args!("writing below {url}"));
        match location.store()? {
            #[cfg(feature = "hdfs")]
            StoreKind::Hdfs => {
                let cluster = super::cluster::Cluster::connect(location, settings)?;
                let root = cluster.absolute(root)?;
                announce(&format!("{}{root}", cluster.url()));
                Ok((Self::Folder(root), Store::Cluster(cluster.into())))
            }
            #[cfg(feature = "s3")]
            StoreKind::S3 => {
                let folder = (context.state_dir())
                    .ok_or("S3 needs a state folder for the agent, in which files are staged")?;
                let folder = folder_text(&folder.join(crate::sink::hdfs::STAGING_FOLDER))?;
                announce(&format!("s3://{}{root}, staging in {folder}", location.authority));
                let staging = super::s3::Staging::connect(location, root, folder, settings)?;
                Ok((Self::S3(staging.into()), Store::Local))
            }
            StoreKind::Local => {
                let root = folder_text(&Path::new(".").join(root))?;
                announce(&format!("file://{root}"));
                Ok((Self::Folder(root), Store::Local))
            }
            _ => Err("`fs.defaultFS` names no host".into()),
        }
    }

    pub(in crate::sink::hdfs) fn is_staged(&self) -> bool {
        !matches!(self, Self::Folder(_))
    }

    /// The folder, with a slash at its end, that all in-use files are below.
    pub(in crate::sink::hdfs) fn working_folder(&self) -> &str {
        match self {
            Self::Folder(root) => root,
            #[cfg(feature = "s3")]
            Self::S3(staging) => staging.folder(),
        }
    }

    /// The paths of a new file, and the text that it starts with.
    pub(in crate::sink::hdfs) fn claim(
        &self,
        number: u64,
        folders: &str,
        prefix: &str,
        settings: &Hdfs,
    ) -> (Claim, String) {
        let start = format!("{prefix}.{number}");
        let suffix = settings.suffix();
        let name = format!("{folders}{start}{suffix}");
        let tag = fastrand::u32(..);
        let (path, target, preamble) = match self {
            Self::Folder(root) => {
                let in_use = match (settings.in_use_prefix.as_str(), settings.in_use_suffix()) {
                    ("", "") => name.clone(),
                    (before, after) => format!("{folders}{before}{start}.{tag:08x}{suffix}{after}"),
                };
                (format!("{root}{in_use}"), format!("{root}{name}"), String::new())
            }
            #[cfg(feature = "s3")]
            Self::S3(staging) => {
                let (path, target) = staging.paths(number, tag);
                (path, target, staging.first_line(&name))
            }
        };
        let join = settings.is_bzip2_stream();
        (Claim { number, path, target, kept: 0, join, missing_since: None }, preamble)
    }

    /// How many finished files wait for their upload.
    pub(in crate::sink::hdfs) fn undelivered(&self) -> std::io::Result<usize> {
        match self {
            Self::Folder(_) => Ok(0),
            #[cfg(feature = "s3")]
            Self::S3(staging) => Ok(staging.finished()?.len()),
        }
    }

    /// Uploads the finished files, if they are staged.
    pub(in crate::sink::hdfs) async fn deliver(&self) -> Result<(), BoxError> {
        match self {
            Self::Folder(_) => Ok(()),
            #[cfg(feature = "s3")]
            Self::S3(staging) => staging.upload_all().await,
        }
    }
}

/// An absolute path with a slash at its end.
fn folder_text(path: &Path) -> Result<String, BoxError> {
    let path = std::path::absolute(path).cannot("find", path)?.join("");
    Ok(path.to_str().ok_or_else(|| format!("the path {path:?} is not UTF-8"))?.into())
}
