//! How a file is recognised: by its inode, confirmed by its content.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// How many bytes at each end a fingerprint covers.
const EDGE_BYTES: u64 = 1024;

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

/// An inode number and the file's creation time, which detects a reused number. The device is left out,
/// because its number can change at a reboot.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Identity {
    pub(crate) inode: u64,
    /// In nanoseconds since 1970, where the file system records it.
    born: Option<u64>,
}

impl Identity {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        let born = metadata.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
        Self { inode: metadata.ino(), born: born.map(|born| born.as_nanos() as u64) }
    }

    pub(crate) fn matches(self, metadata: &Metadata) -> bool {
        self.is(Self::of(metadata))
    }

    pub(crate) fn is(self, other: Self) -> bool {
        self.inode == other.inode && self.born.zip(other.born).is_none_or(|(one, two)| one == two)
    }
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

/// A checksum of both ends of a file's first `length` bytes. Appending does not change it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Fingerprint {
    pub(crate) length: u64,
    crc32: u32,
}

impl Fingerprint {
    /// `None` if the file is shorter than `length`.
    pub(crate) fn take(file: &File, length: u64) -> io::Result<Option<Self>> {
        let mut crc = crc32fast::Hasher::new();
        let mut edge = [0; EDGE_BYTES as usize];
        let edge = &mut edge[..length.min(EDGE_BYTES) as usize];
        for offset in [0, length.saturating_sub(EDGE_BYTES)] {
            match file.read_exact_at(edge, offset) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                other => other?,
            }
            crc.update(edge);
        }
        Ok(Some(Self { length, crc32: crc.finalize() }))
    }

    /// The fingerprint of up to the first KiB of a file of `size` bytes, for one that is not read yet.
    /// It leaves out NULs at the end, which the writer of a preallocated file will overwrite.
    pub(crate) fn of_head(file: &File, size: u64) -> io::Result<Self> {
        let length = super::padding::last_content_end(file, size.min(EDGE_BYTES), 1)?;
        Ok(Self::take(file, length)?.unwrap_or_default())
    }

    /// Whether `file` begins with the bytes that this was taken of.
    pub(crate) fn matches(self, file: &File) -> io::Result<bool> {
        Ok(Self::take(file, self.length)? == Some(self))
    }
}
