//! The sink's in-use files, from their claim to their final name.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::format::Format;
use super::journal::{Claim, Journal, Lengths, Signatures, WHOLE};
use super::missing::MissingFiles;
use super::store::{Dirty, Expected, Finished, MAX_CONCURRENT_FILES, Store};
use crate::event::{Batch, BoxError};
use crate::lifecycle::Monitor;
use crate::metrics::{
    CONNECTIONS_CLOSED, CONNECTIONS_CREATED, CONNECTIONS_FAILED, FILES_ABANDONED, FILES_SHORT,
};
use crate::sink::Syncing;

/// The most files whose bzip2 streams are joined at once. Each takes up to 4 MiB.
const MAX_CONCURRENT_JOINS: usize = 3;

/// The events that one write adds to one file.
pub(super) struct FileWrite {
    pub(super) number: u64,
    pub(super) events: Batch,
    pub(super) format: Format,
    /// For a new file: what goes before the format's own bytes.
    pub(super) preamble: String,
}

/// What a write has done, which counts only once it is [accepted](Files::accept).
#[derive(Default)]
pub(super) struct Written {
    /// The new length of each file, by its number.
    lengths: Vec<(u64, u64)>,
    /// The writes whose files could not be created, for a reason that may be their bucket's alone.
    pub(super) refused: Vec<(FileWrite, io::Error)>,
}

/// Whether an error from creating a folder or a file may concern its bucket and no other.
pub(super) fn is_refusal(error: &io::Error) -> bool {
    use ErrorKind::{InvalidFilename, NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    matches!(error.kind(), PermissionDenied | NotADirectory | ReadOnlyFilesystem | InvalidFilename)
}

struct InUseFile {
    claim: Claim,
    /// The length after the last write that reached all of its files.
    length: u64,
    /// The most that the sink may have written, or [`WHOLE`] for a file of an earlier run. Anything
    /// past it is another program's.
    written: AtomicU64,
    /// Whether creating the file has been tried. Even a call that failed may have created it.
    may_exist: AtomicBool,
}

pub(super) struct Files {
    store: Store,
    journal: Journal,
    monitor: Monitor,
    all: BTreeMap<u64, InUseFile>,
    /// As of each file's creation or last sync.
    signatures: Arc<Mutex<Signatures>>,
    missing: MissingFiles,
    /// The files that take no more events, and wait to be finished.
    done: BTreeSet<u64>,
    /// The files written since the last sync began, and whether each is new.
    dirty: BTreeMap<u64, bool>,
    /// Folders that no sync has covered yet.
    new_folders: Arc<Mutex<Vec<String>>>,
    /// The claims that the journal lacks.
    new_claims: Vec<Claim>,
    /// Whether the journal differs from `all` in more than `new_claims`, and so must be rewritten.
    claims_changed: bool,
}

impl Files {
    /// Loads the in-use files that an earlier run left, and marks them as done.
    pub(super) fn recover(
        store: Store,
        journal: Journal,
        monitor: Monitor,
    ) -> Result<Self, BoxError> {
        let left = |claim: Claim| {
            let length = claim.kept;
            (
                claim.number,
                InUseFile { length, claim, written: WHOLE.into(), may_exist: true.into() },
            )
        };
        let (mut claims, mut signatures) = journal.recover()?;
        let missing = claims.extract_if(.., |claim| claim.missing_since.is_some()).collect();
        let all = BTreeMap::from_iter(claims.into_iter().map(left));
        signatures.retain(|number, _| all.contains_key(number));
        if !all.is_empty() {
            let message = format_args!("finishing {} in-use file(s) of an earlier run", all.len());
            monitor.inform("recovery", message);
        }
        let done = all.keys().copied().collect();
        let dirty = BTreeMap::new();
        Ok(Self {
            store,
            journal,
            monitor,
            all,
            signatures: Arc::new(signatures.into()),
            missing: MissingFiles::new(missing),
            done,
            dirty,
            new_folders: Arc::default(),
            new_claims: Vec::new(),
            claims_changed: false,
        })
    }

    /// Creates a folder, which the next sync makes durable.
    pub(super) async fn make_folder(&mut self, path: &str) -> io::Result<()> {
        self.journal.check_mount()?;
        let made = self.store.make_folder(path).await?;
        self.new_folders.lock().extend(made);
        Ok(())
    }

    /// Creates the folder that all files are below, and notes which disk it is on.
    pub(super) async fn make_root(&mut self, path: &str) -> io::Result<()> {
        self.make_folder(path).await.map(|()| self.journal.note_mount())
    }

    /// Whether `folder` can be made, and a file in it.
    pub(super) async fn can_write_in(&mut self, folder: &str) -> bool {
        self.make_folder(folder).await.is_ok() && self.store.probe(folder).await.is_ok()
    }

    /// Adds a file, which the next write records and then creates. Gives `false` if its name is taken.
    ///
    /// A file with no in-use prefix or suffix is created at once instead, since only creating it
    /// shows that no other agent has the name. A kill before the claim is recorded then leaves an
    /// empty file behind.
    pub(super) async fn claim(&mut self, claim: Claim) -> io::Result<bool> {
        if claim.has_final_name() {
            // HDFS takes an attempt to create an open file as a reason to end a stale lease.
            if self.store.exists(&claim.path).await? {
                return Ok(false);
            }
            match self.create(&claim).await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
                created => created?,
            }
        }
        self.new_claims.push(claim.clone());
        self.all.insert(
            claim.number,
            InUseFile {
                may_exist: claim.has_final_name().into(),
                claim,
                length: 0,
                written: 0.into(),
            },
        );
        Ok(true)
    }

    async fn create(&self, claim: &Claim) -> io::Result<()> {
        let created = self.store.create(&claim.path).await;
        let outcome = if created.is_ok() { CONNECTIONS_CREATED } else { CONNECTIONS_FAILED };
        self.monitor.counter(outcome).increment();
        if let Some(signature) = created? {
            self.signatures.lock().insert(claim.number, signature);
        }
        Ok(())
    }

    fn expected(&self, file: &InUseFile) -> Expected {
        let signature = self.signatures.lock().get(&file.claim.number).copied();
        Expected { length: file.length, signature }
    }

    /// Drops the claim of a file that is finished, or was never created.
    fn forget(&mut self, number: u64) {
        self.all.remove(&number);
        self.done.remove(&number);
        self.signatures.lock().remove(&number);
        self.claims_changed = true;
    }

    /// When the files that are missing are next to be looked for.
    pub(super) fn search_due(&self) -> Option<Instant> {
        self.missing.search_due()
    }

    pub(super) fn allows_colons(&self) -> bool {
        self.store.allows_colons()
    }

    pub(super) fn mark_done(&mut self, numbers: impl IntoIterator<Item = u64>) {
        self.done.extend(numbers);
    }

    pub(super) fn in_use(&self) -> usize {
        self.all.len()
    }

    pub(super) fn done(&self) -> usize {
        self.done.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.all.values().map(|file| file.length).filter(|&length| length != WHOLE).sum()
    }

    /// Carries out the writes. Unless they are then accepted, no file's length is advanced, so
    /// finishing the files truncates what was written.
    pub(super) async fn write(
        &mut self,
        writes: Vec<FileWrite>,
        now_ms: i64,
    ) -> Result<Written, BoxError> {
        self.save_claims().await?;
        let write = async |mut write: FileWrite| {
            let InUseFile { claim, may_exist, .. } = &self.all[&write.number];
            if !may_exist.swap(true, Relaxed) {
                match self.create(claim).await {
                    Err(error) if is_refusal(&error) => {
                        may_exist.store(false, Relaxed);
                        return Ok(Err((write, error)));
                    }
                    created => created?,
                }
            }
            io::Result::Ok(Ok((write.number, self.append(&mut write, now_ms).await?)))
        };
        let mut written = Written::default();
        let mut outcomes = stream::iter(writes).map(write).buffer_unordered(MAX_CONCURRENT_FILES);
        while let Some(outcome) = outcomes.try_next().await? {
            match outcome {
                Ok(length) => written.lengths.push(length),
                Err(refusal) => written.refused.push(refusal),
            }
        }
        Ok(written)
    }

    /// Counts a write as done, once the events that it could not write have been set aside.
    pub(super) fn accept(&mut self, written: Written) {
        for (number, length) in written.lengths {
            if let Some(file) = self.all.get_mut(&number) {
                self.dirty.entry(number).or_insert(file.length == 0);
                file.length = length;
            }
        }
        for (write, _) in written.refused {
            self.forget(write.number);
        }
    }

    /// The folder of a file that `written` has reached, with its slash.
    pub(super) fn folder_of_any(&self, written: &Written) -> Option<&str> {
        let file = self.all.get(&written.lengths.first()?.0)?;
        Some(file.claim.path.trim_end_matches(|c| c != '/'))
    }

    /// Gives the file's new length.
    async fn append(&self, write: &mut FileWrite, now_ms: i64) -> io::Result<u64> {
        let number = write.number;
        let mut scratch = Vec::new();
        let file = &self.all[&number];
        let mut bytes = write.format.encode(&write.events, now_ms, &mut scratch)?;
        let joined;
        if !write.preamble.is_empty() {
            joined = [write.preamble.as_bytes(), bytes].concat();
            bytes = &joined;
        }
        let end = file.length + bytes.len() as u64;
        let expected = self.expected(file);
        self.journal.writing(number, expected.signature, file.length..end)?;
        let before = file.written.swap(end, Relaxed);
        let is_last = self.done.contains(&number);
        let appended = self.store.append(&file.claim.path, bytes, expected, is_last).await;
        if appended.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidData) {
            file.written.store(before, Relaxed);
        }
        appended.map(|()| end)
    }

    pub(super) fn sync(&mut self) -> Syncing {
        let dirty = std::mem::take(&mut self.dirty).into_iter().filter_map(|(number, is_new)| {
            let file = self.all.get(&number)?;
            Some(Dirty {
                number,
                path: file.claim.path.clone(),
                is_new,
                expected: self.expected(file),
            })
        });
        let dirty = dirty.collect();
        let lengths = Lengths::from_iter(self.all.iter().map(|(number, it)| (*number, it.length)));
        let store = self.store.clone();
        let journal = self.journal.clone();
        let signatures = self.signatures.clone();
        let unsynced = self.new_folders.clone();
        let folders = self.new_folders.lock().clone();
        Box::pin(async move {
            let synced = store.sync(dirty, &folders).await?;
            unsynced.lock().drain(..folders.len());
            let mut signatures = signatures.lock();
            signatures.extend(synced);
            journal.synced(lengths, &signatures)
        })
    }

    /// Marks all files as done, at the lengths that the channel will not deliver again.
    pub(super) fn roll_back(&mut self) -> Result<(), BoxError> {
        let committed = self.journal.committed()?;
        self.claims_changed |= !self.all.is_empty();
        self.all.retain(|_, file| file.may_exist.load(Relaxed));
        for (number, file) in &mut self.all {
            if let Some(committed) = &committed {
                file.length = file.claim.kept.max(committed.get(number).copied().unwrap_or(0));
            }
            file.claim.kept = file.length;
        }
        self.done = self.all.keys().copied().collect();
        self.dirty.clear();
        Ok(())
    }

    /// Gives the files that are done their final names. All that they keep must be committed. The
    /// inner error is that of a file which is still to be finished.
    pub(super) async fn finish(&mut self) -> Result<io::Result<()>, BoxError> {
        if !self.done.is_empty() {
            self.journal.check_mount()?;
        }
        let mut finished = Vec::new();
        let mut outcome = Ok(());
        {
            let files = self.done.iter().filter_map(|it| self.all.get(it));
            let concurrency = if files.clone().any(|it| it.claim.join) {
                MAX_CONCURRENT_JOINS
            } else {
                MAX_CONCURRENT_FILES
            };
            let finish = async |file: &InUseFile| {
                let written = file.written.load(Relaxed);
                let found = self.store.finish(&file.claim, self.expected(file), written).await?;
                self.report(file, &found);
                // An earlier run may have written a file and committed none of it.
                let may_return =
                    matches!(found, Finished::Missing) && (file.length > 0 || written == WHOLE);
                io::Result::Ok((file.claim.clone(), may_return))
            };
            let mut attempts = stream::iter(files).map(finish).buffer_unordered(concurrency);
            while let Some(attempt) = attempts.next().await {
                match attempt {
                    Ok(file) => finished.push(file),
                    // The remaining files would each time out too.
                    Err(error) if error.kind() == ErrorKind::TimedOut => {
                        outcome = Err(error);
                        break;
                    }
                    Err(error) => outcome = Err(error),
                }
            }
        }
        let returned = self.missing.search(&self.store).await;
        self.claims_changed |= !returned.is_empty();
        let renamed = finished.iter().map(|(claim, _)| claim).chain(&returned);
        self.store.sync_names(renamed.map(|claim| claim.target.as_str())).await?;
        self.monitor.counter(CONNECTIONS_CLOSED).add(finished.len());
        for (claim, may_return) in finished {
            self.forget(claim.number);
            if may_return {
                self.missing.add(claim);
            }
        }
        // The claims are saved before a cursor can omit the finished files, since recovery would
        // read that as nothing of them being committed.
        self.save_claims().await?;
        Ok(outcome)
    }

    fn report(&self, file: &InUseFile, found: &Finished) {
        let Claim { path, target, .. } = &file.claim;
        let (metric, message) = match found {
            Finished::Short(bytes) if file.length != WHOLE => (
                FILES_SHORT,
                format!(
                    "{target:?} lacks {bytes} bytes that were committed to it; their events are lost"
                ),
            ),
            Finished::Changed => (
                FILES_ABANDONED,
                format!(
                    "another program has changed {path:?}, so it is not truncated; its last events may be written again"
                ),
            ),
            Finished::Missing if file.length > 0 => (
                FILES_ABANDONED,
                format!("the in-use file {path:?} is missing; it is finished if it comes back"),
            ),
            _ => return,
        };
        self.monitor.report(metric, 1, message);
    }

    async fn save_claims(&mut self) -> Result<(), BoxError> {
        if !self.claims_changed && !self.new_claims.is_empty() {
            self.claims_changed = !self.journal.add_claims(&self.new_claims)?;
        }
        self.new_claims.clear();
        if self.claims_changed {
            let claims = self.all.values().map(|file| &file.claim).chain(self.missing.claims());
            self.journal.save_claims(claims.cloned().collect()).await?;
            self.claims_changed = false;
        }
        Ok(())
    }
}
