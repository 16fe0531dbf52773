//! `~/.flume/taildir_position.json`, where Flume keeps the positions of a source that names no file.
//!
//! Such a source reads that file at its first start. At a stop it *hands back* its positions, so
//! that Flume can go on from them. If Flume then does, the next start reads the file again.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::groups::Groups;
use super::positions::{DEFAULT_NAME, FlumeEntry, read};
use crate::source::files::Record;
use crate::storage::{PathContext, atomic};

pub(super) struct FlumeDefault {
    path: PathBuf,
    /// When the file had last been written as the source started.
    written: SystemTime,
    /// An empty file that is written after each hand-back.
    handed_back: PathBuf,
}

pub(super) fn path() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".flume").join(DEFAULT_NAME))
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).ok()?.modified().ok()
}

impl FlumeDefault {
    /// `None` if Flume has left no such file. `store` is where the source keeps its own records.
    pub(super) fn find(store: &Path) -> Option<Self> {
        let path = path()?;
        let written = modified(&path)?;
        Some(Self { path, written, handed_back: store.with_added_extension("returned") })
    }

    /// The file's content, if Flume has moved on from a source that last `saved` its positions then.
    pub(super) fn read_if_ahead(&self, saved: Option<SystemTime>) -> Option<(Vec<u8>, SystemTime)> {
        let is_ahead = modified(&self.handed_back) >= saved && Some(self.written) > saved;
        let is_whole = |bytes: &[u8]| serde_json::from_slice::<Vec<FlumeEntry>>(bytes).is_ok();
        read(&self.path).ok()?.filter(|(bytes, _)| is_ahead && is_whole(bytes))
    }

    /// Replaces the entries of the files in `groups` by `records`, which have just been saved.
    pub(super) fn hand_back(&self, records: &[Record], groups: &mut Groups) -> io::Result<()> {
        let folder = self.path.parent().unwrap_or(&self.path);
        // Other sources hand back into the same file.
        let _lock =
            File::open(folder).and_then(|it| it.lock().map(|()| it)).cannot("lock", folder)?;
        // A Flume that has run beside this source has positions of its own, which must stay.
        let Some((bytes, _)) = read(&self.path)?.filter(|(_, at)| *at == self.written) else {
            return Ok(());
        };
        let entries: Vec<FlumeEntry> = serde_json::from_slice(&bytes).unwrap_or_default();
        let is_own = |entry: &FlumeEntry| groups.find(Path::new(&entry.file)).is_some();
        let (replaced, mut entries): (Vec<_>, Vec<_>) = entries.into_iter().partition(is_own);
        // This source has not taken over from a Flume that followed only other files.
        if replaced.is_empty() && !entries.is_empty() {
            return Ok(());
        }
        entries.extend(records.iter().map(FlumeEntry::of));
        atomic::write(&self.path, &serde_json::to_vec(&entries)?)?;
        // The time stays that of Flume's last write, so that a later one shows that Flume has run.
        let restored = File::open(&self.path).and_then(|file| file.set_modified(self.written));
        restored.cannot("write", &self.path)?;
        fs::write(&self.handed_back, "").cannot("write", &self.handed_back)
    }
}
