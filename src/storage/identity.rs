//! How a file is recognised: by its inode, confirmed by its content.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

/// An inode number and the file's creation time, which detects a reused number. The device is left out,
/// because its number can change at a reboot.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Identity {
    pub(crate) inode: u64,
    /// In nanoseconds since 1970, where the file system records it.
    pub(super) born: Option<u64>,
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

/// A checksum of both ends of a file's first `length` bytes. Appending does not change it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Fingerprint {
    pub(crate) length: u64,
    crc32: u32,
}

impl Fingerprint {
    /// How many bytes at each end a fingerprint covers.
    pub(crate) const EDGE_BYTES: u64 = 1024;
    /// Stands for content that could not be read. No file is that long.
    pub(super) const UNKNOWN: Self = Self { length: u64::MAX, crc32: 0 };

    /// `None` if the file is shorter than `length`.
    pub(crate) fn take(file: &File, length: u64) -> io::Result<Option<Self>> {
        let mut crc = crc32fast::Hasher::new();
        let mut edge = [0; Self::EDGE_BYTES as usize];
        let edge = &mut edge[..length.min(Self::EDGE_BYTES) as usize];
        for offset in [0, length.saturating_sub(Self::EDGE_BYTES)] {
            match file.read_exact_at(edge, offset) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                other => other?,
            }
            crc.update(edge);
        }
        Ok(Some(Self { length, crc32: crc.finalize() }))
    }

    /// Whether `file` begins with the bytes that this was taken of.
    pub(crate) fn matches(self, file: &File) -> io::Result<bool> {
        Ok(Self::take(file, self.length)? == Some(self))
    }
}
