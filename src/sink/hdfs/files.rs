//! The sink's in-use files, from their claim to their final name.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use futures::{StreamExt, TryStreamExt, stream};

use super::format::Format;
use super::journal::{Claim, Journal, Lengths};
use super::store::{MAX_CONCURRENT_FILES, Store};
use crate::event::{Batch, BoxError};
use crate::lifecycle::Monitor;
use crate::metrics::{CONNECTIONS_CLOSED, CONNECTIONS_CREATED, CONNECTIONS_FAILED, FILES_SHORT};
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

struct InUseFile {
    claim: Claim,
    /// The length after the last write that reached all of its files.
    length: u64,
    /// Whether creating the file has been tried. Even a call that failed may have created it.
    may_exist: AtomicBool,
}

pub(super) struct Files {
    store: Store,
    journal: Journal,
    monitor: Monitor,
    all: BTreeMap<u64, InUseFile>,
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
            (claim.number, InUseFile { length: claim.kept, claim, may_exist: true.into() })
        };
        let all = BTreeMap::from_iter(journal.recover()?.into_iter().map(left));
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
            done,
            dirty,
            new_folders: Arc::default(),
            new_claims: Vec::new(),
            claims_changed: false,
        })
    }

    /// Creates a folder, which the next sync makes durable.
    pub(super) async fn make_folder(&mut self, path: &str) -> io::Result<()> {
        let made = self.store.make_folder(path).await?;
        self.new_folders.lock().extend(made);
        Ok(())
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
            match self.create(&claim.path).await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
                created => created?,
            }
        }
        self.new_claims.push(claim.clone());
        self.all.insert(
            claim.number,
            InUseFile { may_exist: claim.has_final_name().into(), claim, length: 0 },
        );
        Ok(true)
    }

    async fn create(&self, path: &str) -> io::Result<()> {
        let created = self.store.create(path).await;
        let outcome = created.as_ref().map_or(CONNECTIONS_FAILED, |()| CONNECTIONS_CREATED);
        self.monitor.counter(outcome).increment();
        created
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
        self.all.values().map(|file| file.length).sum()
    }

    /// Carries out the writes. If any fails, no file's length is advanced, so finishing the files
    /// truncates what the others wrote.
    pub(super) async fn write(
        &mut self,
        writes: Vec<FileWrite>,
        now_ms: i64,
    ) -> Result<(), BoxError> {
        self.save_claims().await?;
        let writes = stream::iter(writes).map(|write| self.append(write, now_ms));
        let written: Vec<_> = writes.buffer_unordered(MAX_CONCURRENT_FILES).try_collect().await?;
        for (number, length) in written {
            if let Some(file) = self.all.get_mut(&number) {
                self.dirty.entry(number).or_insert(file.length == 0);
                file.length = length;
            }
        }
        Ok(())
    }

    async fn append(&self, mut write: FileWrite, now_ms: i64) -> io::Result<(u64, u64)> {
        let number = write.number;
        let mut scratch = Vec::new();
        let InUseFile { claim, length, may_exist } = &self.all[&number];
        let mut bytes = write.format.encode(&write.events, now_ms, &mut scratch)?;
        if !may_exist.swap(true, Relaxed) {
            self.create(&claim.path).await?;
        }
        let joined;
        if !write.preamble.is_empty() {
            joined = [write.preamble.as_bytes(), bytes].concat();
            bytes = &joined;
        }
        let end = length + bytes.len() as u64;
        self.journal.writing(number, *length, end)?;
        self.store.append(&claim.path, bytes, self.done.contains(&number)).await?;
        Ok((number, end))
    }

    pub(super) fn sync(&mut self) -> Syncing {
        let path = |number| Some(self.all.get(&number)?.claim.path.clone());
        let dirty = std::mem::take(&mut self.dirty).into_iter();
        let dirty = dirty.filter_map(|(number, is_new)| Some((path(number)?, is_new))).collect();
        let lengths = Lengths::from_iter(self.all.iter().map(|(number, it)| (*number, it.length)));
        let store = self.store.clone();
        let journal = self.journal.clone();
        let unsynced = self.new_folders.clone();
        let folders = self.new_folders.lock().clone();
        Box::pin(async move {
            store.sync(dirty, &folders).await?;
            unsynced.lock().drain(..folders.len());
            journal.synced(lengths)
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
        let mut finished = Vec::new();
        let mut outcome = Ok(());
        {
            let store = &self.store;
            let files = self.done.iter().filter_map(|it| self.all.get(it));
            let concurrency = if files.clone().any(|it| it.claim.join) {
                MAX_CONCURRENT_JOINS
            } else {
                MAX_CONCURRENT_FILES
            };
            let mut attempts = stream::iter(files)
                .map(async |file| (&file.claim, store.finish(&file.claim, file.length).await))
                .buffer_unordered(concurrency);
            while let Some((claim, attempt)) = attempts.next().await {
                match attempt {
                    Ok(missing) => {
                        if missing > 0 {
                            let message = format_args!(
                                "{:?} lacks {missing} bytes that were committed to it; their events are lost",
                                claim.target
                            );
                            self.monitor.report(FILES_SHORT, 1, message);
                        }
                        finished.push(claim.clone());
                    }
                    // The remaining files would each time out too.
                    Err(error) if error.kind() == ErrorKind::TimedOut => {
                        outcome = Err(error);
                        break;
                    }
                    Err(error) => outcome = Err(error),
                }
            }
        }
        self.store.sync_names(finished.iter().map(|claim| claim.target.as_str())).await?;
        self.monitor.counter(CONNECTIONS_CLOSED).add(finished.len());
        for Claim { number, .. } in finished {
            self.all.remove(&number);
            self.done.remove(&number);
            self.claims_changed = true;
        }
        // The claims are saved before a cursor can omit the finished files, since recovery would
        // read that as nothing of them being committed.
        self.save_claims().await?;
        Ok(outcome)
    }

    async fn save_claims(&mut self) -> Result<(), BoxError> {
        if !self.claims_changed && !self.new_claims.is_empty() {
            self.claims_changed = !self.journal.add_claims(&self.new_claims)?;
        }
        self.new_claims.clear();
        if self.claims_changed {
            self.journal
                .save_claims(self.all.values().map(|it| it.claim.clone()).collect())
                .await?;
            self.claims_changed = false;
        }
        Ok(())
    }
}
