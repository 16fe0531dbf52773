//! Rescues what is written between a copy and the truncation.
//!
//! Those bytes end up in neither file. So while a new file looks like a copy, all that its original
//! has beyond it is read into memory, even if the channels are full. If the truncation comes, the
//! stream goes on through the copy and then through those bytes.

use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::copies::{Relatives, TWIN_WAIT};
use super::{Key, Tracker, key_of};
use crate::source::files::{Fingerprint, StreamId, open, read_at};

/// The most new files that are watched at once. logrotate copies one at a time.
pub(super) const MAX_GAPS: usize = 8;
/// The most bytes that are held for all files together.
const MAX_RESCUED: usize = 8 << 20;

/// What a new file lacks of the file that it may be a copy of.
pub(super) struct Gap {
    pub(super) path: PathBuf,
    key: Key,
    copy: File,
    /// Known once the copy has content.
    pub(super) original: Option<StreamId>,
    /// Of the whole copy, when it was last looked at.
    pub(super) fingerprint: Fingerprint,
    /// The original's content from the end of the copy on.
    bytes: Vec<u8>,
    until: Instant,
}

impl Gap {
    fn drop_before(&mut self, length: u64) -> Option<()> {
        let copied = length.checked_sub(self.fingerprint.length)?.min(self.bytes.len() as u64);
        self.bytes.drain(..copied as usize);
        Some(())
    }
}

impl Tracker {
    /// Watches a file that has just been created, if it is named like a copy.
    pub(super) fn suspect(&mut self, path: &Path) -> Option<()> {
        self.has_relatives(path).then_some(())?;
        let key = key_of(&fs::symlink_metadata(path).ok().filter(Metadata::is_file)?);
        let (path, copy) = (path.to_owned(), open(path).ok()?);
        if self.gaps.len() >= MAX_GAPS {
            self.gaps.remove(self.gaps.iter().position(|gap| gap.original.is_none()).unwrap_or(0));
        }
        let (fingerprint, until) = (Fingerprint::default(), Instant::now() + TWIN_WAIT);
        self.gaps.push(Gap {
            path,
            key,
            copy,
            original: None,
            fingerprint,
            bytes: Vec::new(),
            until,
        });
        Some(())
    }

    pub(super) fn fill_gaps(&mut self) {
        let mut gaps = std::mem::take(&mut self.gaps);
        let held = self.rescued + gaps.iter().map(|gap| gap.bytes.len()).sum::<usize>();
        let mut room = MAX_RESCUED.saturating_sub(held);
        gaps.retain_mut(|gap| self.fill(gap, &mut room).is_some() && Instant::now() < gap.until);
        self.gaps = gaps;
        if let Some(fs_events) = self.fs_events.as_ref().filter(|_| !self.gaps.is_empty()) {
            fs_events.end_pause();
        }
    }

    /// Gives a stream that has just moved to `copy` the bytes that follow it.
    pub(super) fn close_gap(&mut self, id: StreamId, copy: &Metadata) -> Option<()> {
        let is_its = |gap: &Gap| gap.original == Some(id) && gap.key == key_of(copy);
        let mut gap = self.gaps.remove(self.gaps.iter().position(is_its)?);
        gap.drop_before(copy.len())?;
        self.rescued += gap.bytes.len();
        self.files.get_mut(&id)?.rescued = gap.bytes.into();
        Some(())
    }

    /// `None` if the new file is no copy after all.
    fn fill(&mut self, gap: &mut Gap, room: &mut usize) -> Option<()> {
        let length = gap.copy.metadata().ok()?.len();
        if length == 0 {
            return gap.original.is_none().then_some(());
        }
        if length != gap.fingerprint.length {
            gap.drop_before(length)?;
            gap.fingerprint = Fingerprint::take(&gap.copy, length).ok()??;
            gap.until = Instant::now() + TWIN_WAIT;
        }
        let id = *gap.original.insert(gap.original.or_else(|| self.original_of(gap))?);
        let (original, held) = (self.handle(id).ok()??, gap.bytes.len());
        let end = length + held as u64;
        let missing = original.metadata().ok()?.len().saturating_sub(end);
        let wanted = missing.min(*room as u64) as usize;
        // A copy that is far behind is still being made, and will hold those bytes itself.
        if held > 0 || missing == wanted as u64 {
            gap.bytes.reserve(wanted);
            *room -= read_at(&original, &mut gap.bytes, end, wanted).ok()?;
        }
        // This comes last, so that it vouches for what was read.
        if !gap.fingerprint.matches(&original).ok()? {
            // New content that has not grown to `end` cannot be what was read there.
            if original.metadata().ok()?.len() > end {
                gap.bytes.truncate(held);
            }
            let was_truncated = !self.files.get(&id)?.stream.fingerprint.matches(&original).ok()?;
            self.truncated.push(was_truncated.then_some(id)?);
        }
        Some(())
    }

    fn original_of(&mut self, gap: &Gap) -> Option<StreamId> {
        let itself = self.by_key.get(&gap.key).copied();
        let relatives = self.relatives(&gap.path, &mut Relatives::new());
        relatives.into_iter().filter(|&id| Some(id) != itself).find(|&id| {
            let handle = self.handle(id).ok().flatten();
            handle.is_some_and(|handle| gap.fingerprint.matches(&handle).unwrap_or(false))
        })
    }
}
