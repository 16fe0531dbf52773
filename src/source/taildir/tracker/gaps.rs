//! Rescues the *gap*: what is written to a file between its copying and its truncation.
//!
//! Those bytes end up in neither file. So while a new file looks like a copy, all that its original
//! has beyond it is read into memory, even if the channels are full. If the truncation comes, the
//! stream goes on through the copy and then through those bytes.

use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::stems::Originals;
use super::{FileKey, FileTable, key_of};
use crate::source::files::{Fingerprint, StreamId, open, read_at};

/// How long after a copy is complete the truncation may come.
pub(super) const TRUNCATION_WAIT: Duration = Duration::from_secs(5);
/// The most new files that are watched at once. logrotate copies one at a time.
const MAX_GAPS: usize = 8;
/// The most bytes that are held for all files together.
const MAX_RESCUED_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Gaps {
    gaps: Vec<Gap>,
    /// An upper bound on the bytes that were handed over to files, and that those still hold.
    rescued: usize,
}

impl Gaps {
    pub(super) fn is_empty(&self) -> bool {
        self.gaps.is_empty()
    }

    /// The path and the fingerprint of each watched copy of the stream `id`.
    pub(super) fn of(&self, id: StreamId) -> impl Iterator<Item = (&Path, Fingerprint)> {
        let gaps = self.gaps.iter().filter(move |gap| gap.original == Some(id));
        gaps.map(|gap| (&*gap.path, gap.fingerprint))
    }

    /// Watches those of the `created` files that are named like copies, and fills every gap.
    pub(super) fn update(&mut self, created: &[PathBuf], files: &mut FileTable) {
        let newest = created.iter().rev().take(MAX_GAPS);
        let named_like_copies =
            newest.filter(|path| files.stems.prefixes_of(path).next().is_some());
        for gap in named_like_copies.filter_map(|path| Gap::open(path)) {
            if self.gaps.len() >= MAX_GAPS {
                let unmatched = self.gaps.iter().position(|gap| gap.original.is_none());
                self.gaps.remove(unmatched.unwrap_or(0));
            }
            self.gaps.push(gap);
        }
        let held = self.rescued + self.gaps.iter().map(|gap| gap.bytes.len()).sum::<usize>();
        let mut budget = MAX_RESCUED_BYTES.saturating_sub(held);
        self.gaps.retain_mut(|gap| {
            gap.fill(&mut budget, files).is_some() && Instant::now() < gap.deadline
        });
    }

    /// Gives a stream that has just moved to `copy` the bytes that follow the copy's end.
    pub(super) fn hand_over(&mut self, id: StreamId, copy: &Metadata, files: &mut FileTable) {
        let is_match = |gap: &mut Gap| gap.original == Some(id) && gap.key == key_of(copy);
        if let Some(mut gap) = self.gaps.extract_if(.., is_match).next()
            && gap.drop_before(copy.len()).is_some()
            && let Some(file) = files.get_mut(id)
        {
            self.rescued += gap.bytes.len();
            file.rescued = gap.bytes.into();
        }
    }

    /// Frees the budget of the rescued bytes that files have released.
    pub(super) fn count_rescued(&mut self, files: &FileTable) {
        if self.rescued > 0 {
            self.rescued = files.iter().map(|(_, file)| file.rescued.len()).sum();
        }
    }
}

/// A possible copy, and what it lacks of its original.
struct Gap {
    path: PathBuf,
    key: FileKey,
    copy: File,
    /// `None` until the copy has content.
    original: Option<StreamId>,
    /// The fingerprint of the whole copy at the latest fill.
    fingerprint: Fingerprint,
    /// The original's content from the end of the copy on.
    bytes: Vec<u8>,
    deadline: Instant,
}

impl Gap {
    fn open(path: &Path) -> Option<Self> {
        Some(Self {
            key: key_of(&fs::symlink_metadata(path).ok().filter(Metadata::is_file)?),
            copy: open(path).ok()?,
            path: path.to_owned(),
            original: None,
            fingerprint: Fingerprint::default(),
            bytes: Vec::new(),
            deadline: Instant::now() + TRUNCATION_WAIT,
        })
    }

    /// Drops the bytes that the copy has now that it is `length` long. `None` if it has shrunk.
    fn drop_before(&mut self, length: u64) -> Option<()> {
        let copied = length.checked_sub(self.fingerprint.length)?.min(self.bytes.len() as u64);
        self.bytes.drain(..copied as usize);
        Some(())
    }

    /// Reads the original's new bytes, within `budget`. `None` if the file is no copy after all.
    fn fill(&mut self, budget: &mut usize, files: &mut FileTable) -> Option<()> {
        let length = self.copy.metadata().ok()?.len();
        if length == 0 {
            return self.original.is_none().then_some(());
        }
        if length != self.fingerprint.length {
            self.drop_before(length)?;
            self.fingerprint = Fingerprint::take(&self.copy, length).ok()??;
            self.deadline = Instant::now() + TRUNCATION_WAIT;
        }
        self.original = self.original.or_else(|| self.find_original(files));
        let id = self.original?;
        let original = files.open(id).ok()??;
        let held = self.bytes.len();
        let end = length + held as u64;
        let missing = original.metadata().ok()?.len().saturating_sub(end);
        let wanted = missing.min(*budget as u64) as usize;
        // A copy that is far behind is still being made, and will hold those bytes itself.
        if held > 0 || missing == wanted as u64 {
            self.bytes.reserve(wanted);
            *budget -= read_at(&original, &mut self.bytes, end, wanted).ok()?;
        }
        // The original is checked after the read, to prove that the read saw its old content.
        if !self.fingerprint.matches(&original).ok()? {
            // The read may have seen the new content, but only if that has grown past `end`.
            if original.metadata().ok()?.len() > end {
                self.bytes.truncate(held);
            }
            if files.get(id)?.stream.fingerprint.matches(&original).ok()? {
                return None;
            }
            files.truncated.push(id);
        }
        Some(())
    }

    fn find_original(&self, files: &mut FileTable) -> Option<StreamId> {
        let itself = files.with_key(self.key);
        let likely = Originals::default().of(&self.path, files);
        likely.into_iter().filter(|&id| Some(id) != itself).find(|&id| {
            let handle = files.open(id).ok().flatten();
            handle.is_some_and(|handle| self.fingerprint.matches(&handle).unwrap_or(false))
        })
    }
}
