//! Follows the end of the text in a file that is filled from the front.
//!
//! Such a file's size does not change, and a write through `mmap` causes no file system event and
//! need not change its time either. So it is polled, for the first NUL after the text.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant, SystemTime};

use super::GRACE;
use crate::source::files::{ReadSettings, Stamp, padding};

/// A file is polled after an eighth of the time that it has been quiet, within these limits.
const MIN_POLL: Duration = Duration::from_millis(50);
const MAX_POLL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Preallocation {
    /// The size at which the file was last checked for padding.
    size: u64,
    padding: Option<Padding>,
}

struct Padding {
    start: u64,
    /// When `start` last moved.
    moved: Instant,
    /// `start` and the file's time when all the padding was last searched for text.
    searched: (u64, SystemTime),
}

impl Preallocation {
    /// Where the text ends in the file, which now has `size` bytes.
    pub(super) fn text_end(&self, size: u64) -> u64 {
        self.padding.as_ref().filter(|_| self.size == size).map_or(size, |padding| padding.start)
    }

    /// When the file should be read again, if it has padding.
    pub(super) fn next_poll(&self) -> Option<Instant> {
        let quiet = self.padding.as_ref()?.moved.elapsed();
        Some(Instant::now() + (quiet / 8).clamp(MIN_POLL, MAX_POLL))
    }

    /// Finds the end of the text anew, and returns whether text has replaced padding.
    pub(super) fn refresh(
        &mut self,
        file: &File,
        Stamp { size, modified }: Stamp,
        settings: &ReadSettings,
    ) -> io::Result<bool> {
        let is_padded = if size == self.size {
            self.padding.is_some()
        } else {
            settings.is_padded(file, size)?
        };
        if !is_padded {
            *self = Self { size, padding: None };
            return Ok(false);
        }
        let unit = settings.unit_bytes(file)?;
        let Some(known) = &mut self.padding else {
            let start = padding::last_content_end(file, size, unit)?;
            let padding = Padding { start, moved: Instant::now(), searched: (start, modified) };
            *self = Self { size, padding: Some(padding) };
            return Ok(false);
        };
        let mut start = padding::next_nul(file, known.start, size, unit)?;
        // NULs that stay may be a gap that a crash has left, with text after it.
        let is_stalled = start <= known.start && known.moved.elapsed() >= GRACE;
        if is_stalled && known.searched != (known.start, modified) {
            start = padding::last_content_end(file, size, unit)?;
            known.searched = (start, modified);
        }
        let has_grown = start > known.start;
        if has_grown {
            known.moved = Instant::now();
        }
        known.start = start.max(known.start.min(size));
        self.size = size;
        Ok(has_grown)
    }
}
