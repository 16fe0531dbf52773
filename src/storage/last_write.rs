//! Records where the latest write to an output file begins and ends.
//!
//! A kill can cut a write short between two pages, which leaves half an event at the end of the
//! file. The record tells the next start how much to truncate. It needs no sync, because a stale
//! record is harmless: it applies only to a file that ends inside the write that it describes.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::{PathContext, create_dir, read_if_exists};

const VERSION: u64 = b'1' as u64;

pub(crate) struct LastWrite {
    folder: PathBuf,
    note: OnceLock<File>,
}

/// A write that [`LastWrite`] has recorded.
pub(crate) struct Write {
    /// A number that identifies the file among the writer's files.
    pub(crate) file: u64,
    /// Empty if the writer finds the file by its number.
    pub(crate) path: PathBuf,
    bytes: Range<u64>,
}

impl Write {
    /// The length to truncate the file to: `length`, unless that falls inside this write.
    pub(crate) fn whole_length(&self, length: u64) -> u64 {
        if self.bytes.contains(&length) { self.bytes.start } else { length }
    }
}

impl LastWrite {
    pub(crate) fn in_folder(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), note: OnceLock::new() }
    }

    /// Records a write that is about to begin.
    pub(crate) fn record(&self, file: u64, path: &Path, bytes: Range<u64>) -> io::Result<()> {
        let note = match self.note.get() {
            Some(note) => note,
            None => {
                create_dir(&self.folder)?;
                let note = File::create(self.path()).cannot("create", &self.path())?;
                self.note.get_or_init(|| note)
            }
        };
        let words = [VERSION, file, bytes.start, bytes.end].map(u64::to_le_bytes);
        let record = [words.as_flattened(), path.as_os_str().as_bytes(), b"\0"].concat();
        note.write_all_at(&record, 0).cannot("write in", &self.folder)
    }

    /// The write that was recorded last, if any.
    pub(crate) fn read(&self) -> io::Result<Option<Write>> {
        let Some(record) = read_if_exists(&self.path())? else { return Ok(None) };
        let Some((words, rest)) = record.split_first_chunk::<32>() else { return Ok(None) };
        let word = |index: usize| u64::from_le_bytes(words.as_chunks().0[index]);
        let path = OsStr::from_bytes(rest.split(|&byte| byte == 0).next().unwrap_or_default());
        let write = Write { file: word(1), path: path.into(), bytes: word(2)..word(3) };
        Ok((word(0) == VERSION).then_some(write))
    }

    fn path(&self) -> PathBuf {
        self.folder.join("last-write")
    }
}
