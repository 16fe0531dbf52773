//! Copy-and-truncate.
//!
//! A stream whose file is truncated moves to the copy, if there is one. The copy appears first, so
//! a new file that repeats a followed one waits a little, to see whether the truncation comes. If
//! none does, the two are look-alikes and each is read in full.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::handles::link_to;
use super::{Tracker, key_of};
use crate::metrics::FILES_TRUNCATED;
use crate::source::files::{Fingerprint, Identity, StreamId, open};

/// How long after a copy is complete the truncation may come.
pub(super) const TWIN_WAIT: Duration = Duration::from_secs(5);
/// How many of the files with a related name a new one is compared with.
const MAX_ORIGINALS: usize = 8;

/// Says that a new file is the same as the beginning of another.
pub(super) struct CopyCandidate {
    original: StreamId,
    /// The new file when they were compared.
    fingerprint: Fingerprint,
    /// The original's size at the first comparison. Up to there, growth is the copy being made.
    full_size: u64,
    until: Instant,
}

/// The latest files of each stem that has been asked for.
pub(super) type Relatives = HashMap<u32, Vec<StreamId>>;
/// The sorted names in each folder that has been listed.
type Listings = HashMap<PathBuf, Vec<OsString>>;

/// A file that holds a stream's content, and the fingerprint that says so.
struct Duplicate {
    path: PathBuf,
    handle: File,
    metadata: Metadata,
    fingerprint: Fingerprint,
}

fn name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

/// What rotation leaves of a name: `app` of `app.log`, for `app.log.1` or `app-0305.log`.
fn stem(path: &Path) -> &[u8] {
    name(path).split(|&byte| byte == b'.').next().unwrap_or_default()
}

/// The hashes of the stems that a copy at `path` may come from, longest first.
fn stems_of_originals(path: &Path) -> impl Iterator<Item = u32> {
    let stem = stem(path);
    (0..=stem.len()).rev().map(|end| crc32fast::hash(&stem[..end]))
}

/// The files beside `home` that are named like copies of it.
fn siblings(home: &Path, listings: &mut Listings) -> Vec<PathBuf> {
    let Some(folder) = home.parent() else { return Vec::new() };
    let names = listings.entry(folder.to_owned()).or_insert_with(|| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut names = Vec::from_iter(entries.map(|entry| entry.file_name()));
        names.sort_unstable();
        names
    });
    let from_stem = &names[names.partition_point(|name| name.as_bytes() < stem(home))..];
    let alike = from_stem.iter().take_while(|name| name.as_bytes().starts_with(stem(home)));
    alike.map(|name| folder.join(name)).collect()
}

impl Tracker {
    /// Lets the new files that have content be read, unless they look like copies.
    pub(super) fn admit_newcomers(&mut self) {
        self.candidates.retain(|id, _| self.files[id].stamp.size > 0);
        let waits = |id, twin: &CopyCandidate| {
            twin.fingerprint.length == self.files[id].stamp.size && Instant::now() < twin.until
        };
        let due =
            self.candidates.iter().filter(|(id, it)| !it.as_ref().is_some_and(|it| waits(*id, it)));
        let (mut due, mut known) = (Vec::from_iter(due.map(|(id, _)| *id)), Relatives::new());
        // None is admitted before all are compared, or each would be compared with the others.
        due.retain(|&id| {
            let Some(record) = self.record(id) else { return false };
            let relatives = self.relatives(&record.path, &mut known);
            let twin = relatives.into_iter().find_map(|original| self.twin(id, original));
            self.follow_truncations();
            let Some(waiting) = self.candidates.get_mut(&id) else { return false };
            *waiting = twin.filter(|twin| Instant::now() < twin.until).map(Box::new);
            waiting.is_none()
        });
        for id in due {
            self.recognise(id);
            self.admit(id);
        }
    }

    /// Lets a file be read, and be taken for the original of later ones.
    pub(super) fn admit(&mut self, id: StreamId) {
        let Some(file) = self.files.get_mut(&id) else { return };
        self.by_stem.remove(&(file.stem, id));
        file.stem = crc32fast::hash(stem(&file.stream.record.path));
        self.by_stem.insert((file.stem, id));
        self.newcomers.remove(&id);
        self.candidates.remove(&id);
        self.enqueue(id);
    }

    /// Takes the fingerprint of a file that was found empty. Its turn may be long in coming, and
    /// without one a truncation before then would go unseen.
    fn recognise(&mut self, id: StreamId) -> Option<()> {
        self.files.get(&id).filter(|file| file.stream.fingerprint.length == 0)?;
        let (handle, file) = (self.handle(id).ok()??, self.files.get_mut(&id)?);
        let fingerprint = Fingerprint::of_head(&handle, file.stamp.size).ok()?;
        (file.stream.fingerprint, file.stream.record.fingerprint) = (fingerprint, fingerprint);
        self.note(id);
        Some(())
    }

    pub(super) fn has_relatives(&self, path: &Path) -> bool {
        stems_of_originals(path).any(|stem| self.with_stem(stem).next().is_some())
    }

    /// The files that one at `path` is likeliest to be a copy of, by its name.
    pub(super) fn relatives(&self, path: &Path, known: &mut Relatives) -> Vec<StreamId> {
        let mut relatives = Vec::new();
        for stem in stems_of_originals(path).filter(|&it| self.with_stem(it).next().is_some()) {
            relatives.extend_from_slice(known.entry(stem).or_insert_with(|| {
                let files = self.with_stem(stem).map(|id| (id, &self.files[&id]));
                let current = files.filter(|(_, it)| it.stream.record.rotations == 0);
                let mut latest =
                    Vec::from_iter(current.map(|(id, it)| Reverse((it.stamp.modified, id))));
                latest.sort_unstable();
                latest.into_iter().take(MAX_ORIGINALS).map(|Reverse((_, id))| id).collect()
            }));
        }
        relatives.truncate(MAX_ORIGINALS);
        relatives
    }

    fn with_stem(&self, stem: u32) -> impl Iterator<Item = StreamId> {
        self.by_stem.range((stem, 0)..=(stem, StreamId::MAX)).map(|(_, id)| *id)
    }

    fn twin_of(&self, id: StreamId) -> Option<&CopyCandidate> {
        self.candidates.get(&id)?.as_deref()
    }

    /// Compares a new file with `original`, and fs_events if that has been truncated already.
    fn twin(&mut self, id: StreamId, original: StreamId) -> Option<CopyCandidate> {
        let (handle, other) = (self.handle(id).ok()??, self.handle(original).ok()??);
        let (file, source) = (self.files.get(&id)?, self.files.get(&original)?);
        let fingerprint = Fingerprint::take(&handle, file.stamp.size).ok()??;
        if !fingerprint.matches(&other).ok()? {
            self.truncated
                .extend((!source.stream.fingerprint.matches(&other).ok()?).then_some(original));
            return None;
        }
        let (full_size, until) = match self.twin_of(id) {
            Some(earlier)
                if earlier.fingerprint.length >= earlier.full_size.min(fingerprint.length) =>
            {
                (earlier.full_size, earlier.until)
            }
            earlier => {
                (earlier.map_or(source.stamp.size, |it| it.full_size), Instant::now() + TWIN_WAIT)
            }
        };
        Some(CopyCandidate { original, fingerprint, full_size, until })
    }

    pub(super) fn follow_truncations(&mut self) {
        let mut truncated = std::mem::take(&mut self.truncated);
        truncated.sort_unstable();
        truncated.dedup();
        let mut listings = Listings::new();
        for id in truncated {
            let Some(file) = self.files.get(&id) else { continue };
            let (record, key) = (file.stream.record.clone(), file.key);
            let message =
                format_args!("{:?} was truncated, and is read from its start", record.path);
            self.monitor.report(FILES_TRUNCATED, 1, message);
            if let Some(key) = key.filter(|key| self.by_key.get(key) == Some(&id)) {
                self.by_key.remove(&key);
            }
            match self.find_copy(id, record.location(), &mut listings) {
                Some(copy) => self.adopt(id, copy),
                None => self.discard(id),
            }
            self.examine(record.location());
            self.examine(&record.path);
        }
    }

    /// The newest unread file that holds the stream's content. The folder is listed only if the
    /// copy was not seen being made.
    fn find_copy(&self, id: StreamId, home: &Path, listings: &mut Listings) -> Option<Duplicate> {
        let newest = |paths: Vec<PathBuf>| {
            let copies = paths.into_iter().filter_map(|path| self.copy_at(path, id));
            copies.max_by_key(|copy| copy.metadata.modified().ok())
        };
        let watched = self.gaps.iter().filter(|gap| gap.original == Some(id));
        newest(watched.map(|gap| gap.path.clone()).collect()).or_else(|| {
            let newcomers =
                self.candidates.keys().map(|id| self.files[id].stream.record.location());
            let mut paths = siblings(home, listings);
            paths.extend(newcomers.map(|path| path.to_path_buf()));
            newest(paths)
        })
    }

    /// Moves a truncated stream to an open file that is its copy, and may have lost its `name`.
    pub(super) fn adopt_held(&mut self, handle: &File, name: &Path) -> bool {
        let copy_of = |&id: &StreamId| Some((id, self.copy_at(link_to(handle), id)?));
        let Some((id, copy)) = self.truncated.iter().find_map(copy_of) else { return false };
        self.truncated.retain(|other| *other != id);
        self.adopt(id, Duplicate { path: name.to_owned(), ..copy });
        true
    }

    fn copy_at(&self, path: PathBuf, id: StreamId) -> Option<Duplicate> {
        let stream = &self.files.get(&id)?.stream;
        let metadata = fs::metadata(&path).ok().filter(Metadata::is_file)?;
        let known = self.known(&metadata).map(|id| &self.files[&id].stream);
        if stream.record.identity.matches(&metadata) || known.is_some_and(|it| !it.is_unsent()) {
            return None;
        }
        // Lines that came between the copy and the truncation may have been read, and then the
        // copy is shorter than the stream.
        let twin = known.and_then(|it| self.twin_of(it.record.id)).filter(|it| it.original == id);
        let gap = self.gaps.iter().find(|gap| gap.original == Some(id) && gap.path == path);
        let wholes =
            twin.map(|twin| twin.fingerprint).into_iter().chain(gap.map(|gap| gap.fingerprint));
        let wholes = wholes.filter(|fingerprint| fingerprint.length == metadata.len());
        let handle = open(&path).ok()?;
        let mut prints = [stream.fingerprint].into_iter().chain(wholes).filter(|it| it.length > 0);
        let fingerprint =
            prints.find(|fingerprint| fingerprint.matches(&handle).unwrap_or(false))?;
        Some(Duplicate { path, handle, metadata, fingerprint })
    }

    fn adopt(
        &mut self,
        id: StreamId,
        Duplicate { path, handle, metadata, fingerprint }: Duplicate,
    ) {
        let metadata = &metadata;
        if let Some(newcomer) = self.by_key.insert(key_of(metadata), id) {
            self.discard(newcomer);
        }
        let Some(file) = self.files.get_mut(&id) else { return };
        let record = &mut file.stream.record;
        (record.identity, record.fingerprint, file.stream.fingerprint) =
            (Identity::of(metadata), fingerprint, fingerprint);
        record.rotations += 1;
        match self.groups.find(&path) {
            Some(_) => (record.path, record.location) = (path.into(), None),
            None => record.location = Some(path.into()),
        }
        (file.key, file.seen, file.drained) = (Some(key_of(metadata)), self.scans, false);
        self.admit(id);
        self.hold(id, handle.into());
        self.update(id, metadata);
        self.close_gap(id, metadata);
        self.note(id);
    }
}
