//! Records where the latest write to an output file begins and ends.
//!
//! A kill can cut a write short between two pages, which leaves half an event at the end of the
//! file. The record tells the next start how much to truncate. It needs no sync, because a stale
//! record is harmless: it applies only to a file that ends inside the write that it describes.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::{Identity, PathContext, Presence, create_dir, read_if_exists};

const VERSION: u64 = b'2' as u64;
/// The version that does not say which file was written, other than by its number.
const WITHOUT_IDENTITY: u64 = b'1' as u64;

pub(crate) struct LastWrite {
    path: PathBuf,
    note: Mutex<Option<File>>,
}

/// A write to an output file.
#[derive(Default)]
pub(crate) struct Write {
    /// A number that identifies the file among the writer's files.
    pub(crate) file: u64,
    /// Empty if the writer finds the file by its number.
    pub(crate) path: PathBuf,
    pub(crate) identity: Option<Identity>,
    pub(crate) bytes: Range<u64>,
}

impl Write {
    /// The length to truncate `file` to: its own, unless it is the file of this write and ends
    /// inside it.
    pub(crate) fn whole_length(&self, file: &Metadata) -> u64 {
        let is_same = self.identity.is_none_or(|identity| identity.matches(file));
        if is_same && self.bytes.contains(&file.len()) { self.bytes.start } else { file.len() }
    }
}

impl LastWrite {
    pub(crate) fn in_folder(folder: &Path) -> Self {
        Self { path: folder.join("last-write"), note: Mutex::default() }
    }

    /// Records a write that is about to begin.
    pub(crate) fn record(&self, write: &Write) -> io::Result<()> {
        let mut note = self.note.lock();
        let note = match &mut *note {
            Some(note) => note,
            none => {
                self.path.parent().map_or(Ok(()), create_dir)?;
                // The file is not truncated, so that it keeps its block on a full disk.
                let file =
                    File::options().write(true).create(true).truncate(false).open(&self.path);
                none.insert(file.cannot("create", &self.path)?)
            }
        };
        let Write { file, path, identity, bytes } = write;
        let (inode, born) = identity.map_or((0, 0), |it| (it.inode, it.born.unwrap_or(0)));
        let words = [VERSION, *file, bytes.start, bytes.end, inode, born].map(u64::to_le_bytes);
        let record = [words.as_flattened(), path.as_os_str().as_bytes(), b"\0"].concat();
        note.write_all_at(&record, 0).cannot("write to", &self.path)
    }

    /// Has the next write make a new record if this one has been deleted or moved.
    pub(crate) fn renew(&self) {
        let is_gone =
            |note: &mut File| !matches!(Presence::of(note, &self.path), Ok(Presence::InPlace));
        self.note.lock().take_if(is_gone);
    }

    /// The write that was recorded last, if any.
    pub(crate) fn read(&self) -> io::Result<Option<Write>> {
        Ok(read_if_exists(&self.path)?.and_then(|record| decode(&record)))
    }
}

fn decode(mut record: &[u8]) -> Option<Write> {
    let mut word = || {
        let (word, rest) = record.split_first_chunk()?;
        record = rest;
        Some(u64::from_le_bytes(*word))
    };
    let (version, file, bytes) = (word()?, word()?, word()?..word()?);
    let identity = match version {
        VERSION => Some(Identity { inode: word()?, born: Some(word()?).filter(|&born| born > 0) }),
        WITHOUT_IDENTITY => None,
        _ => return None,
    };
    let path = OsStr::from_bytes(record.split(|&byte| byte == 0).next()?).into();
    Some(Write { file, path, identity: identity.filter(|it| it.inode > 0), bytes })
}
