//! The sink's in-use files, from their claim to their final name.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::{StreamExt, TryStreamExt, stream};

use super::format::Format;
use super::journal::{Claim, Journal, Lengths};
use super::store::{AT_ONCE, Store};
use crate::event::{Batch, BoxError};
use crate::lifecycle::Monitor;
use crate::sink::Syncing;

/// The events that one write adds to one file.
pub(super) struct Piece {
    pub(super) number: u64,
    pub(super) events: Batch,
    pub(super) format: Format,
    /// For a new file: what goes before the format's own bytes.
    pub(super) preamble: Option<String>,
}

struct InUse {
    claim: Claim,
    /// The length after the last write that reached all of its files.
    length: u64,
    /// Until this is set, a file of this name is another writer's.
    is_ours: AtomicBool,
}

pub(super) struct Files {
    pub(super) store: Store,
    journal: Journal,
    monitor: Monitor,
    all: BTreeMap<u64, InUse>,
    /// Those that take no more events.
    done: BTreeSet<u64>,
    /// Those written since the last sync began, and whether each is new.
    dirty: BTreeMap<u64, bool>,
    /// Whether the journal lists other files than `all`.
    claims_changed: bool,
}

impl Files {
    /// Takes over what an earlier run left.
    pub(super) fn recover(
        store: Store,
        journal: Journal,
        monitor: Monitor,
    ) -> Result<Self, BoxError> {
        let left = |claim: Claim| {
            (claim.number, InUse { length: claim.kept, claim, is_ours: true.into() })
        };
        let all = BTreeMap::from_iter(journal.recover()?.into_iter().map(left));
        if !all.is_empty() {
            let message = format_args!("finishing {} in-use file(s) of an earlier run", all.len());
            monitor.inform("recovery", message);
        }
        let (done, dirty) = (all.keys().copied().collect(), BTreeMap::new());
        Ok(Self { store, journal, monitor, all, done, dirty, claims_changed: false })
    }

    /// Adds a file, which the next write records and then creates.
    pub(super) fn claim(&mut self, claim: Claim) {
        self.all.insert(claim.number, InUse { claim, length: 0, is_ours: false.into() });
        self.claims_changed = true;
    }

    pub(super) fn mark_done(&mut self, numbers: impl IntoIterator<Item = u64>) {
        self.done.extend(numbers);
    }

    pub(super) fn done(&self) -> usize {
        self.done.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.all.values().map(|file| file.length).sum()
    }

    /// Writes each piece to its file. If any fails, no length counts what the others wrote, so
    /// finishing the files removes it.
    pub(super) async fn write(&mut self, pieces: Vec<Piece>, now_ms: i64) -> Result<(), BoxError> {
        self.save_claims().await?;
        let writes = stream::iter(pieces).map(|piece| self.append(piece, now_ms));
        let written: Vec<_> = writes.buffer_unordered(AT_ONCE).try_collect().await?;
        for (number, length) in written {
            if let Some(file) = self.all.get_mut(&number) {
                self.dirty.entry(number).or_insert(file.length == 0);
                file.length = length;
            }
        }
        Ok(())
    }

    async fn append(&self, mut piece: Piece, now_ms: i64) -> io::Result<(u64, u64)> {
        let (number, mut scratch) = (piece.number, Vec::new());
        let InUse { claim, length, is_ours } = &self.all[&number];
        let mut bytes = piece.format.encode(&piece.events, now_ms, &mut scratch)?;
        let joined;
        if let Some(preamble) = piece.preamble {
            // A call that fails in another way, or is given up, may have created it all the same.
            is_ours.store(true, Relaxed);
            let created = self.store.create(&claim.path).await;
            let outcome =
                created.as_ref().map_or("ConnectionFailedCount", |()| "ConnectionCreatedCount");
            self.monitor.counter(outcome).increment();
            created
                .inspect_err(|it| is_ours.store(it.kind() != ErrorKind::AlreadyExists, Relaxed))?;
            if !preamble.is_empty() {
                joined = [preamble.as_bytes(), bytes].concat();
                bytes = &joined;
            }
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
        let (store, journal) = (self.store.clone(), self.journal.clone());
        Box::pin(async move {
            store.sync(dirty).await?;
            journal.synced(lengths)
        })
    }

    /// Marks all files as done, at the lengths that the channel will not deliver again.
    pub(super) fn roll_back(&mut self) -> Result<(), BoxError> {
        let committed = self.journal.committed()?;
        self.claims_changed |= !self.all.is_empty();
        self.all.retain(|_, file| file.is_ours.load(Relaxed));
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
        let (mut finished, mut outcome) = (Vec::new(), Ok(()));
        {
            let (store, files) = (&self.store, self.done.iter().filter_map(|it| self.all.get(it)));
            let mut attempts = stream::iter(files)
                .map(async |file| (&file.claim, store.finish(&file.claim, file.length).await))
                .buffer_unordered(AT_ONCE);
            while let Some((claim, attempt)) = attempts.next().await {
                match attempt {
                    Ok(()) => finished.push(claim.clone()),
                    // The rest would each wait as long.
                    Err(error) if error.kind() == ErrorKind::TimedOut => {
                        outcome = Err(error);
                        break;
                    }
                    Err(error) => outcome = Err(error),
                }
            }
        }
        self.store.sync_names(finished.iter().map(|claim| claim.target.as_str())).await?;
        self.monitor.counter("ConnectionClosedCount").add(finished.len());
        for Claim { number, .. } in finished {
            self.all.remove(&number);
            self.done.remove(&number);
            self.claims_changed = true;
        }
        // Before any cursor can leave them out, which would say that nothing of them is committed.
        self.save_claims().await?;
        Ok(outcome)
    }

    async fn save_claims(&mut self) -> Result<(), BoxError> {
        if self.claims_changed {
            self.journal
                .save_claims(self.all.values().map(|it| it.claim.clone()).collect())
                .await?;
            self.claims_changed = false;
        }
        Ok(())
    }
}
