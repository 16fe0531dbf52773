//! Opens and reads a source's files, and tells when one has been written.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use super::Fingerprint;

/// Opens a file to read, without waiting if a pipe has taken its name.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Appends up to `limit` bytes from `offset` to the spare capacity of `buffer`, and counts them.
pub(crate) fn read_at(
    file: &File,
    buffer: &mut Vec<u8>,
    offset: u64,
    limit: usize,
) -> io::Result<usize> {
    if limit == 0 {
        return Ok(0);
    }
    let before = buffer.len();
    let count = rustix::io::pread(file, rustix::buffer::spare_capacity(buffer), offset)?.min(limit);
    buffer.truncate(before + count);
    Ok(count)
}

/// A file's size and modification time, which change when it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) size: u64,
    pub(crate) modified: SystemTime,
}

impl Stamp {
    pub(crate) const UNSEEN: Self = Self { size: 0, modified: UNIX_EPOCH };

    pub(crate) fn of(metadata: &Metadata) -> Self {
        Self { size: metadata.len(), modified: metadata.modified().unwrap_or(UNIX_EPOCH) }
    }
}

impl Fingerprint {
    /// The fingerprint of up to the first KiB of a file of `size` bytes, for one that is not read yet.
    /// It leaves out NULs at the end, which the writer of a preallocated file will overwrite.
    pub(crate) fn of_head(file: &File, size: u64) -> io::Result<Self> {
        let length = super::padding::last_content_end(file, size.min(Self::EDGE_BYTES), 1)?;
        Ok(Self::take(file, length)?.unwrap_or_default())
    }
}
