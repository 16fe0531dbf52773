//! Keeps a sink from writing into the bare mount point of a disk that is away. The disk would hide
//! those files when it comes back.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A file of this name in a mount point says that the disk is not coming back.
const GONE_MARKER: &str = "flumix-no-mount";

/// The folder at which the file system of an output was mounted.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(transparent)]
pub(crate) struct Mount(String);

impl Mount {
    /// The mount that holds the absolute path `folder`, unless that is the root file system.
    pub(crate) fn of(folder: &Path) -> Option<Self> {
        let point = folder.ancestors().find(|folder| is_mount_point(folder))?;
        Some(Self(point.to_str()?.to_owned()))
    }

    /// Fails if `path` lies below this mount point and nothing is mounted there.
    pub(crate) fn check(&self, path: &Path) -> io::Result<()> {
        let point = PathBuf::from(&self.0);
        let marker = point.join(GONE_MARKER);
        if !path.starts_with(&point) || is_mount_point(&point) || marker.exists() {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "the disk at {point:?} is not mounted; if it is gone for good, create the file {marker:?}"
        )))
    }
}

fn is_mount_point(folder: &Path) -> bool {
    let device = |path: &Path| Some(fs::metadata(path).ok()?.dev());
    device(folder).zip(folder.parent().and_then(device)).is_some_and(|(own, above)| own != above)
}
