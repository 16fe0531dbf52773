//! The stores that a channel used before its current one.
//!
//! They are drained first, where they lie: a memory channel's spill from the last run, the folders
//! that `dataDirs` named before, and whatever a reload has replaced. Nothing is copied, so a durable
//! backlog stays durable. A record in the state folder names all of a channel's stores on disk, so
//! that the next start finds them whatever its config says.

use std::io;
use std::path::{Path, PathBuf, absolute};
use std::sync::Arc;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::file::{self, Backlog};
use super::{ChannelContext, Put, Store, Usage};
use crate::event::{BoxError, Cursor, Token};
use crate::lifecycle::Failure;
use crate::metrics::DROPPED;
use crate::storage::{self, PathContext};

const RECORD_FILE: &str = "earlier-stores.json";
const RECORD_VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
struct Record {
    version: u32,
    /// The folders of each store, oldest store first. Relative ones lie in the state folder.
    stores: Vec<Vec<PathBuf>>,
}

/// Oldest first.
#[derive(Clone, Default)]
pub(super) struct EarlierStores(Vec<Arc<Store>>);

impl EarlierStores {
    /// Opens the stores that earlier runs left, but for folders that are `claimed` or `current`'s.
    pub(super) fn recover(current: &Store, claimed: &[PathBuf]) -> Result<Self, Failure> {
        let (context, mut stores) = (&current.context, Vec::new());
        let Some(state_dir) = context.state_dir() else { return Ok(Self(stores)) };
        // A store that is missing has been moved, if the current one has a past that no record names.
        let recorded = stored_in(state_dir).map_err(BoxError::from)?;
        let has_moved = !recorded.iter().any(|folders| overlap(folders, &current.folders))
            && current.has_been_used();
        for folders in recorded {
            let is_gone = has_moved && !file::has_been_opened(&folders);
            if !is_gone && !overlap(&folders, &current.folders) && !overlap(&folders, claimed) {
                let store = reopen(&folders, context, state_dir)?;
                if let events @ 1.. = store.backlog() {
                    context
                        .monitor
                        .info(format_args!("delivers {events} events from {folders:?} first"));
                }
                stores.push(Arc::new(store));
            }
        }
        Ok(Self(stores))
    }

    pub(super) fn push(&mut self, store: Arc<Store>) {
        self.0.push(store);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Store>> {
        self.0.iter()
    }

    /// The stores that are empty, and the shared ones, which other agents drain.
    pub(super) fn drained(&self) -> impl Iterator<Item = &Arc<Store>> {
        self.0
            .iter()
            .filter(|store| !store.is_closing() && (store.is_shared || store.backlog() == 0))
    }

    pub(super) fn remove(&mut self, store: &Arc<Store>) {
        self.0.retain(|other| !Arc::ptr_eq(other, store));
    }

    /// Closes a store that is no longer in use, and clears any fault that it had raised.
    pub(super) fn retire(store: &Store) {
        store.close();
        let monitor = &store.context.monitor;
        if let lost @ 1.. = store.backlog().saturating_sub(store.kept()) {
            monitor.report(
                DROPPED,
                lost as usize,
                "the replaced channel could not keep its events",
            );
        }
        monitor.recover();
    }

    /// Moves the events of each volatile store, `current` included, into a log in its place. Each
    /// put has a share of `synced`.
    pub(super) fn spill(self, current: &Arc<Store>, synced: &Token) -> Self {
        let Some(state_dir) = current.context.state_dir() else { return self };
        let is_state_log =
            |store: &Arc<Store>| store.folders.iter().any(|it| is_same_folder(it, state_dir));
        let mut has_state_log = self.0.iter().chain([current]).any(is_state_log);
        let mut stores: Vec<Arc<Store>> = Vec::new();
        for store in self.0.iter().chain([current]) {
            if store.can_spill && store.backlog() > 0 {
                // Only a log that is drained just before this store can take its events in order.
                let last_log = stores.iter().rfind(|it| it.backlog() > 0 || is_state_log(it));
                let log = match last_log.filter(|log| is_state_log(log)) {
                    Some(log) => Ok(log.clone()),
                    None => {
                        let folder = spill_folder(state_dir, has_state_log);
                        has_state_log = true;
                        let log =
                            Store::open(file::unlimited(vec![folder]), current.context.clone());
                        log.map(|log| stores.push_mut(Arc::new(log)).clone())
                    }
                };
                match log {
                    Ok(log) => move_events(store, &log, synced),
                    Err(failure) => current.context.monitor.fail(&failure),
                }
            }
            stores.push(store.clone());
        }
        stores.pop();
        Self(stores)
    }

    /// Copies the marks and cursors that `current` lacks, the newest store's first, and then clears
    /// them where they were. Only one store has them then, whichever a later config names.
    pub(super) async fn move_positions(&self, current: &Store) -> Result<(), Failure> {
        let Some(known) = current.channel.checkpoints() else { return Ok(()) };
        let is_set = |cursor: &Cursor| !cursor.target.is_empty();
        for store in self.0.iter().rev() {
            let marks =
                store.guarded(|it| it.checkpoints().map(|it| it.all_marks())).unwrap_or_default();
            let lacking =
                marks.iter().filter(|(source, it)| known.offset(source, &it.stream).is_none());
            let puts = Vec::from_iter(lacking.cloned().map(|(source, mark)| {
                let (batch, token, permit) = Default::default();
                current.put(Put { batch, token, source, mark: Some(mark), permit })
            }));
            try_join_all(puts).await?;
            for (source, mark) in &marks {
                store.guarded(|it| it.checkpoints().map(|it| it.forget(source, &mark.stream)));
            }
            let cursors = store.guarded(|it| it.checkpoints().map(|it| it.all_cursors()));
            for (sink, cursor) in cursors.into_iter().flatten().filter(|(_, it)| is_set(it)) {
                if !known.cursor(&sink).is_some_and(|known| is_set(&known)) {
                    current.commit(&sink, Vec::new(), Some(cursor)).await?;
                }
                store.commit(&sink, Vec::new(), Some(Cursor::new("", 0))).await?;
            }
        }
        Ok(())
    }
}

/// Names those of `stores` that are on disk in the state folder, unless they are closed and empty.
pub(super) fn record<'a>(
    stores: impl Iterator<Item = &'a Arc<Store>>,
    context: &ChannelContext,
) -> io::Result<()> {
    let Some(state_dir) = context.state_dir() else { return Ok(()) };
    let relative = |folder: &PathBuf| match folder.strip_prefix(state_dir) {
        Ok(inside) => Ok(inside.to_owned()),
        Err(_) => absolute(folder),
    };
    let on_disk =
        stores.filter(|it| !it.folders.is_empty() && (it.backlog() > 0 || !it.is_closed()));
    let stores = on_disk.map(|store| store.folders.iter().map(relative).collect());
    let stores: Vec<Vec<_>> = stores.collect::<io::Result<_>>()?;
    let path = state_dir.join(RECORD_FILE);
    // A log in the state folder itself is found without a record.
    if stores.iter().all(|folders| *folders == [Path::new("")]) {
        return if path.exists() {
            std::fs::remove_file(&path).cannot("remove", &path)
        } else {
            Ok(())
        };
    }
    let text = serde_json::to_vec(&Record { version: RECORD_VERSION, stores })?;
    if std::fs::read(&path).is_ok_and(|known| known == text) {
        return Ok(());
    }
    storage::create_private_dir(state_dir)?;
    storage::atomic::write(&path, &text)
}

/// The number of events that wait on disk for the stopped channel whose state folder this is, but
/// for those in folders that other channels have `claimed`.
pub(crate) fn stored_events(state_dir: &Path, claimed: &[PathBuf]) -> u64 {
    let stores = stored_in(state_dir).into_iter().flatten().filter(|it| !overlap(it, claimed));
    let backlogs = stores.flat_map(|folders| Backlog::open(&folders));
    backlogs.map(|backlog| backlog.events()).sum()
}

/// The folders of each store that the record names, and then the state folder if it holds a log.
fn stored_in(state_dir: &Path) -> io::Result<Vec<Vec<PathBuf>>> {
    let path = state_dir.join(RECORD_FILE);
    let mut stores = match std::fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read.and_then(|text| parse(&text)).cannot("read", &path)?,
    };
    let state_log = vec![PathBuf::new()];
    if !stores.contains(&state_log) && file::has_segments(state_dir)? {
        stores.push(state_log);
    }
    let resolve = |folder: PathBuf| state_dir.join(folder).components().collect();
    Ok(stores.into_iter().map(|folders| folders.into_iter().map(resolve).collect()).collect())
}

fn parse(text: &[u8]) -> io::Result<Vec<Vec<PathBuf>>> {
    match serde_json::from_slice(text)? {
        Record { version: RECORD_VERSION, stores } => Ok(stores),
        Record { version, .. } => {
            Err(io::Error::other(format!("it has version {version}; upgrade flumix")))
        }
    }
}

fn reopen(
    folders: &[PathBuf],
    context: &ChannelContext,
    state_dir: &Path,
) -> Result<Store, Failure> {
    require_present(folders, state_dir)?;
    Store::open(file::unlimited(folders.to_vec()), context.clone())
}

/// Fails if the record names a store in `folders` that is not there, before a new one is begun.
pub(super) fn require_recorded(folders: &[PathBuf], state_dir: &Path) -> Result<(), Failure> {
    let recorded = stored_in(state_dir).map_err(BoxError::from)?;
    let mut recorded = recorded.iter().filter(|store| overlap(store, folders));
    recorded.try_for_each(|store| require_present(store, state_dir))
}

/// A store that is missing may be on a disk that is not mounted yet, so it is not passed over.
fn require_present(folders: &[PathBuf], state_dir: &Path) -> Result<(), Failure> {
    if file::has_been_opened(folders) {
        return Ok(());
    }
    let record = storage::quoted(state_dir.join(RECORD_FILE));
    let message = format!(
        "it left its events in {folders:?}, where they are missing; mount that disk, or to give them up, run\n  rm {record}"
    );
    Err(Failure::Error(message.into()))
}

/// The state folder itself, or a folder in it that holds no events if that has a log already.
fn spill_folder(state_dir: &Path, has_state_log: bool) -> PathBuf {
    let numbered = (1_u32..).map(|number| state_dir.join(format!("spill-{number}")));
    let is_free =
        |it: &PathBuf| !it.exists() || Backlog::open(&[it]).is_ok_and(|it| it.events() == 0);
    let free = numbered.take_while(|_| has_state_log).find(is_free);
    free.unwrap_or_else(|| state_dir.to_owned())
}

/// The log syncs the events, and so releases their tokens, by the time it has closed.
fn move_events(from: &Store, log: &Store, synced: &Token) {
    for (batch, mut token) in from.spill() {
        token.merge(synced.share());
        let permit = log.capacity.overdraw(Usage::events(batch.len() as u64));
        let source = log.context.monitor.name().clone();
        drop(log.put(Put { batch, token, permit, source, mark: None }));
    }
}

fn overlap(these: &[PathBuf], those: &[PathBuf]) -> bool {
    these.iter().any(|this| those.iter().any(|that| is_same_folder(this, that)))
}

fn is_same_folder(a: &Path, b: &Path) -> bool {
    absolute(a).is_ok_and(|a| absolute(b).is_ok_and(|b| a == b))
        || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}
