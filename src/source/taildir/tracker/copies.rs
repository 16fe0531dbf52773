//! Copy-and-truncate.
//!
//! A stream whose file is truncated moves to the copy, if there is one. The copy appears first, so
//! a new file that repeats a followed one waits a little, to see whether the truncation comes. If
//! none does, the two are look-alikes and each is read in full.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{Tailed, Tracker, key_of};
use crate::source::files::{Fingerprint, Identity, StreamId, open};

/// How long after a copy is complete the truncation may come.
const TWIN_WAIT: Duration = Duration::from_secs(5);
/// How many of the files with a related name a new one is compared with.
const MAX_ORIGINALS: usize = 8;

/// Says that a new file is the same as the beginning of another.
#[derive(Clone, Copy)]
pub(super) struct Twin {
    original: StreamId,
    /// The new file when they were compared.
    print: Fingerprint,
    /// The original's size at the first comparison. Up to there, growth is the copy being made.
    full_size: u64,
    until: Instant,
}

fn name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

/// What rotation leaves of a name: `app` of `app.log`, for `app.log.1` or `app-0305.log`.
fn stem(path: &Path) -> &[u8] {
    name(path).split(|&byte| byte == b'.').next().unwrap_or_default()
}

impl Tracker {
    /// Lets the new files that have content be read, unless they look like copies.
    pub(super) fn admit_newcomers(&mut self) {
        self.candidates.retain(|id| self.newcomers.contains(id) && self.files[id].stamp.size > 0);
        let is_due = |id: &StreamId| {
            let file = &self.files[id];
            let unchanged = |twin: Twin| twin.print.length == file.stamp.size;
            !file.twin.is_some_and(|twin| unchanged(twin) && Instant::now() < twin.until)
        };
        let due = Vec::from_iter(self.candidates.iter().copied().filter(is_due));
        if due.is_empty() {
            return;
        }
        let mut by_stem: HashMap<Vec<u8>, Vec<_>> = HashMap::new();
        for (id, file) in &self.files {
            if file.key.is_some() && file.stream.safe.rotations == 0 && !self.newcomers.contains(id)
            {
                let related = by_stem.entry(stem(&file.stream.safe.path).to_vec()).or_default();
                related.push((file.stamp.modified, *id));
            }
        }
        by_stem.values_mut().for_each(|related| related.sort_unstable());
        for id in due {
            let Some(file) = self.files.get(&id) else { continue };
            let name = name(&file.stream.safe.path);
            let related = (0..=name.len()).rev().filter_map(|end| by_stem.get(&name[..end]));
            let originals = related.flat_map(|related| related.iter().rev()).take(MAX_ORIGINALS);
            let twin = Vec::from_iter(originals).into_iter().find_map(|it| self.twin(id, it.1));
            self.follow_truncations();
            let Some(file) = self.files.get_mut(&id) else { continue };
            file.twin = twin.filter(|twin| Instant::now() < twin.until);
            if file.twin.is_none() {
                self.newcomers.remove(&id);
                self.enqueue(id);
            }
        }
    }

    /// Compares a new file with `original`, and notices if that has been truncated already.
    fn twin(&mut self, id: StreamId, original: StreamId) -> Option<Twin> {
        let (handle, other) = (self.handle(id).ok()??, self.handle(original).ok()??);
        let (file, source) = (self.files.get(&id)?, self.files.get(&original)?);
        let print = Fingerprint::take(&handle, file.stamp.size).ok()??;
        if !print.fits(&other).ok()? {
            self.truncated.extend((!source.stream.print.fits(&other).ok()?).then_some(original));
            return None;
        }
        let (full_size, until) = match file.twin {
            Some(earlier) if earlier.print.length >= earlier.full_size.min(print.length) => {
                (earlier.full_size, earlier.until)
            }
            earlier => {
                (earlier.map_or(source.stamp.size, |it| it.full_size), Instant::now() + TWIN_WAIT)
            }
        };
        Some(Twin { original, print, full_size, until })
    }

    pub(super) fn follow_truncations(&mut self) {
        let mut truncated = std::mem::take(&mut self.truncated);
        truncated.sort_unstable();
        truncated.dedup();
        for id in truncated {
            let Some(file) = self.files.get(&id) else { continue };
            let (record, key) = (file.stream.safe.clone(), file.key);
            let message =
                format_args!("{:?} was truncated, and is read from its start", record.path);
            self.monitor.report("files.truncated", 1, message);
            if let Some(key) = key.filter(|key| self.by_key.get(key) == Some(&id)) {
                self.by_key.remove(&key);
            }
            match self.find_copy(id) {
                Some((path, handle, metadata, print)) => {
                    self.adopt(id, path, handle, &metadata, print)
                }
                None => self.discard(id),
            }
            self.urgent = true;
            self.examine(record.location());
            self.examine(&record.path);
        }
    }

    /// The newest unread file that holds the stream's content, and the fingerprint that says so.
    fn find_copy(&self, id: StreamId) -> Option<(PathBuf, File, Metadata, Fingerprint)> {
        let Tailed { stream, .. } = self.files.get(&id)?;
        let home = stream.safe.location();
        let siblings = fs::read_dir(home.parent()?).into_iter().flatten().flatten();
        let siblings = siblings.map(|it| it.path()).filter(|it| name(it).starts_with(stem(home)));
        let newcomers =
            self.newcomers.iter().map(|id| self.files[id].stream.safe.location().into());
        let copies = siblings.chain(newcomers).filter_map(|path: PathBuf| {
            let metadata = fs::metadata(&path).ok().filter(Metadata::is_file)?;
            let known = self.by_key.get(&key_of(&metadata)).and_then(|id| self.files.get(id));
            let known = known.filter(|file| file.stream.safe.identity.matches(&metadata));
            if stream.safe.identity.matches(&metadata)
                || known.is_some_and(|file| !file.stream.is_untouched())
            {
                return None;
            }
            // Lines that came between the copy and the truncation may have been read, and then
            // the copy is shorter than the stream.
            let twin = known.and_then(|file| file.twin).filter(|twin| twin.original == id);
            let whole = twin.map(|twin| twin.print).filter(|it| it.length == metadata.len());
            let handle = open(&path).ok()?;
            let mut prints = [stream.print].into_iter().chain(whole).filter(|it| it.length > 0);
            let print = prints.find(|print| print.fits(&handle).unwrap_or(false))?;
            Some((path, handle, metadata, print))
        });
        copies.max_by_key(|(.., metadata, _)| metadata.modified().ok())
    }

    fn adopt(
        &mut self,
        id: StreamId,
        path: PathBuf,
        handle: File,
        metadata: &Metadata,
        print: Fingerprint,
    ) {
        if let Some(newcomer) = self.by_key.insert(key_of(metadata), id) {
            self.discard(newcomer);
        }
        let Some(file) = self.files.get_mut(&id) else { return };
        let record = &mut file.stream.safe;
        (record.identity, record.print, file.stream.print) = (Identity::of(metadata), print, print);
        record.rotations += 1;
        match self.groups.find(&path) {
            Some(_) => (record.path, record.location) = (path, None),
            None => record.location = Some(path),
        }
        (file.key, file.seen, file.drained) = (Some(key_of(metadata)), self.scans, false);
        self.newcomers.remove(&id);
        self.hold(id, handle.into());
        self.update(id, metadata);
    }
}
