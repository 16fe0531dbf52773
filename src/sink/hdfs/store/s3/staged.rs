//! The format of a staged file.
//!
//! Its first line is `flumix-staged-1 TAG BUCKET/KEY`, and the object's bytes follow. The random tag
//! goes into the object's metadata, so that an upload whose answer was lost is known again and not
//! repeated.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use crate::event::BoxError;

const MAGIC: &str = "flumix-staged-1";
/// The smallest part that S3 takes, and the most parts.
pub(super) const PART_BYTES: u64 = 5 << 20;
const MAX_PARTS: u64 = 10_000;

/// A staged file, read up to the object's bytes.
pub(super) struct StagedFile {
    reader: BufReader<File>,
    pub(super) tag: String,
    pub(super) bucket: String,
    pub(super) key: String,
    pub(super) length: u64,
}

impl StagedFile {
    pub(super) fn first_line(bucket: &str, key: &str) -> String {
        format!("{MAGIC} {:032x} {bucket}/{key}\n", fastrand::u128(..))
    }

    pub(super) fn open(path: &Path) -> Result<Self, BoxError> {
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

    /// The next part of the object, which is empty at the end.
    pub(super) fn next_part(&mut self) -> io::Result<Vec<u8>> {
        let size = self.length.div_ceil(MAX_PARTS).max(PART_BYTES).min(self.length);
        let mut part = Vec::with_capacity(size as usize);
        self.reader.by_ref().take(size).read_to_end(&mut part).map(|_| part)
    }
}
