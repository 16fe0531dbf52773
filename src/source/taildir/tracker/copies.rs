//! Follows a stream through rotation by copy and truncate.
//!
//! A stream whose file is truncated moves to the copy, if there is one. The copy appears first, so
//! a new file that repeats a followed one is held back, to see whether the truncation comes. If it
//! does not, the two files merely look alike, and each is read in full.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::path::PathBuf;
use std::time::Instant;

use super::gaps::{Gaps, TRUNCATION_WAIT};
use super::stems::{Originals, Siblings};
use super::{FileTable, Finder, HeldFile, key_of, proc_path};
use crate::metrics::FILES_TRUNCATED;
use crate::source::files::{Fingerprint, Identity, StreamId, open};

#[derive(Default)]
pub(super) struct CopyDetector {
    /// An entry counts only while its file is new. Stale ones are dropped before each admission.
    candidates: HashMap<StreamId, CopyCandidate>,
    pub(super) gaps: Gaps,
}

/// A new file that is held back because it equals the beginning of `original`.
struct CopyCandidate {
    original: StreamId,
    /// The fingerprint of the whole new file at the latest comparison.
    fingerprint: Fingerprint,
    /// The original's size at the first comparison. Growth up to it is the copy being made.
    full_size: u64,
    deadline: Instant,
}

/// A file that holds the content of the truncated stream `id`, and the fingerprint that proved it.
struct ConfirmedCopy {
    id: StreamId,
    path: PathBuf,
    handle: File,
    metadata: Metadata,
    fingerprint: Fingerprint,
}

impl CopyDetector {
    /// Admits the new files that have content, but for those that look like copies.
    pub(super) fn admit_new_files(&mut self, files: &mut FileTable, finder: &mut Finder) {
        let size = |id| files.get(id).filter(|file| file.is_new).map_or(0, |file| file.stamp.size);
        self.candidates.retain(|&id, _| size(id) > 0);
        let is_due = |&id: &StreamId| match self.candidates.get(&id) {
            Some(held) => held.fingerprint.length != size(id) || Instant::now() >= held.deadline,
            None => size(id) > 0,
        };
        let mut originals = Originals::default();
        let mut distinct = Vec::new();
        for id in Vec::from_iter(files.unadmitted.iter().copied().filter(is_due)) {
            let Some(record) = files.record(id) else { continue };
            let mut likely = originals.of(&record.path, files).into_iter();
            let candidate = likely.find_map(|original| self.compare(id, original, files));
            self.follow_truncations(files, finder);
            self.candidates.remove(&id);
            if let Some(candidate) = candidate.filter(|it| Instant::now() < it.deadline) {
                self.candidates.insert(id, candidate);
            } else if files.unadmitted.contains(&id) {
                distinct.push(id);
            }
        }
        // None is admitted before all are compared, or they would be compared with each other.
        for id in distinct {
            ensure_fingerprint(id, files);
            files.admit(id);
        }
    }

    /// Compares the new file `id` with `original`. Also notices if that is truncated already.
    fn compare(
        &self,
        id: StreamId,
        original: StreamId,
        files: &mut FileTable,
    ) -> Option<CopyCandidate> {
        let handle = files.open(id).ok()??;
        let original_handle = files.open(original).ok()??;
        let original_file = files.get(original)?;
        let fingerprint = Fingerprint::take(&handle, files.get(id)?.stamp.size).ok()??;
        if !fingerprint.matches(&original_handle).ok()? {
            if !original_file.stream.fingerprint.matches(&original_handle).ok()? {
                files.truncated.push(original);
            }
            return None;
        }
        let earlier = self.candidates.get(&id);
        let full_size = earlier.map_or(original_file.stamp.size, |earlier| earlier.full_size);
        // The wait starts over for as long as the copy grows towards its full size.
        let deadline = match earlier {
            Some(it) if it.fingerprint.length >= full_size.min(fingerprint.length) => it.deadline,
            _ => Instant::now() + TRUNCATION_WAIT,
        };
        Some(CopyCandidate { original, fingerprint, full_size, deadline })
    }

    /// Moves each truncated stream to its copy, or else ends it. Its old file begins a new stream.
    pub(super) fn follow_truncations(&mut self, files: &mut FileTable, finder: &mut Finder) {
        let mut truncated = std::mem::take(&mut files.truncated);
        truncated.sort_unstable();
        truncated.dedup();
        let mut siblings = Siblings::default();
        for id in truncated {
            let Some(record) = files.record(id).cloned() else { continue };
            let message =
                format_args!("{:?} was truncated, and is read from its start", record.path);
            files.monitor.report(FILES_TRUNCATED, 1, message);
            files.unbind(id);
            let newest = |paths: Vec<PathBuf>| {
                let copies = paths.into_iter().filter_map(|path| self.confirm(id, path, files));
                copies.max_by_key(|copy| copy.metadata.modified().ok())
            };
            // The folder is listed only if the copy was not seen being made.
            let watched = self.gaps.of(id).map(|(path, _)| path.to_owned()).collect();
            let copy = newest(watched).or_else(|| {
                let new_files = files.unadmitted.iter().filter_map(|&id| files.record(id));
                let mut paths = siblings.of(record.location());
                paths.extend(new_files.map(|record| record.location().to_path_buf()));
                newest(paths)
            });
            match copy {
                Some(copy) => self.adopt(copy, files, finder),
                None => files.discard(id),
            }
            finder.examine(record.location(), files);
            finder.examine(&record.path, files);
        }
    }

    /// Moves a truncated stream to `held` if that is its copy, even if the copy has been deleted.
    pub(super) fn adopt_held(
        &mut self,
        held: &HeldFile,
        files: &mut FileTable,
        finder: &mut Finder,
    ) -> bool {
        let confirm = |&id: &StreamId| self.confirm(id, proc_path(&held.handle), files);
        let Some(copy) = files.truncated.iter().find_map(confirm) else { return false };
        files.truncated.retain(|&id| id != copy.id);
        self.adopt(ConfirmedCopy { path: held.location.to_path_buf(), ..copy }, files, finder);
        true
    }

    /// Checks that the file at `path` holds the content of the stream `id`, and has not been read.
    fn confirm(&self, id: StreamId, path: PathBuf, files: &FileTable) -> Option<ConfirmedCopy> {
        let stream = &files.get(id)?.stream;
        let metadata = fs::metadata(&path).ok().filter(Metadata::is_file)?;
        let known = files.find(&metadata).and_then(|known| files.get(known));
        if stream.record.identity.matches(&metadata)
            || known.is_some_and(|it| !it.stream.is_unsent())
        {
            return None;
        }
        // The copy is shorter than the stream if lines were read between the copying and the
        // truncation. Then the proof is that the whole copy matched the original before that.
        let held =
            known.filter(|it| it.is_new).and_then(|it| self.candidates.get(&it.stream.record.id));
        let compared = held.filter(|it| it.original == id).map(|it| it.fingerprint);
        let watched = self.gaps.of(id).find(|(copy, _)| *copy == path).map(|(_, whole)| whole);
        let whole = compared.into_iter().chain(watched).filter(|it| it.length == metadata.len());
        let handle = open(&path).ok()?;
        let mut proofs = [stream.fingerprint].into_iter().chain(whole).filter(|it| it.length > 0);
        let fingerprint = proofs.find(|proof| proof.matches(&handle).unwrap_or(false))?;
        Some(ConfirmedCopy { id, path, handle, metadata, fingerprint })
    }

    /// Moves a stream to its copy, and ends the stream that the copy began as a new file.
    fn adopt(&mut self, copy: ConfirmedCopy, files: &mut FileTable, finder: &mut Finder) {
        let id = copy.id;
        if let Some(replaced) = files.bind(id, key_of(&copy.metadata)) {
            files.discard(replaced);
        }
        let Some(file) = files.get_mut(id) else { return };
        file.seen = true;
        file.drained = false;
        file.preallocation = Default::default();
        file.head = None;
        file.stream.set_fingerprint(copy.fingerprint);
        let record = &mut file.stream.record;
        record.identity = Identity::of(&copy.metadata);
        record.rotations += 1;
        if finder.groups.find(&copy.path).is_some() {
            record.path = copy.path.into();
            record.location = None;
        } else {
            record.location = Some(copy.path.into());
        }
        files.admit(id);
        files.keep_open(id, copy.handle);
        files.update(id, &copy.metadata);
        self.gaps.hand_over(id, &copy.metadata, files);
        files.journal(id);
    }
}

/// Takes the fingerprint of a file that was empty when it was found. Its first read may be long in
/// coming, and without a fingerprint a truncation before then would go unseen.
fn ensure_fingerprint(id: StreamId, files: &mut FileTable) {
    if files.get(id).is_some_and(|file| file.stream.fingerprint.length == 0)
        && let Ok(Some(handle)) = files.open(id)
        && let Some(file) = files.get_mut(id)
        && let Ok(fingerprint) = Fingerprint::of_head(&handle, file.stamp.size)
    {
        file.stream.set_fingerprint(fingerprint);
        files.journal(id);
    }
}
