//! The position file in Flume's format, and flumix's own beside it, `POSITIONFILE.flumix`.
//!
//! Our own file holds the full records, and checksums of what flumix wrote to Flume's. If Flume's
//! file has any other content, Flume or an operator wrote it, and its positions are imported.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::flume_default::{self, FlumeDefault};
use super::journal::{Generation, Journal};
use crate::event::BoxError;
use crate::source::PollContext;
use crate::source::files::Record;
use crate::source::positions::{Loaded, Store, set_aside};
use crate::storage::{PathContext, atomic, if_exists, probe_folder};

pub(super) const DEFAULT_NAME: &str = "taildir_position.json";

#[derive(Deserialize, Serialize)]
pub(super) struct FlumeEntry {
    pub(super) inode: u64,
    pub(super) pos: u64,
    pub(super) file: String,
}

impl FlumeEntry {
    pub(super) fn of(record: &Record) -> Self {
        Self {
            inode: record.identity.inode,
            pos: record.offset.min(record.fingerprint.length),
            file: record.path.to_string_lossy().into_owned(),
        }
    }
}

#[derive(Deserialize, Serialize)]
struct State<R> {
    /// The checksums of Flume's file after this save and before it. Both count as ours, because a
    /// crash may come between writing this file and that one.
    checksums: [Option<u32>; 2],
    /// The last generation of the journal that this covers.
    #[serde(default)]
    generation: u64,
    streams: R,
}

/// What earlier runs have left.
#[derive(Default)]
pub(super) struct History {
    pub(super) records: Vec<Record>,
    /// Positions that another program has saved since, and when.
    pub(super) foreign: Option<(Vec<FlumeEntry>, SystemTime)>,
    /// When positions were last saved, if ever. It is the epoch if they were damaged.
    pub(super) saved: Option<SystemTime>,
    /// Whether an operator has asked to start over.
    pub(super) is_reset: bool,
    /// Flume's own position file, if the source names none.
    pub(super) flume_default: Option<FlumeDefault>,
}

pub(super) struct Positions {
    path: PathBuf,
    store: Store,
    checksum: Option<u32>,
}

impl Positions {
    pub(super) fn open(
        configured: Option<&Path>,
        context: &PollContext,
    ) -> io::Result<(Self, Journal, History)> {
        let default = || Some(context.state_dir()?.join(DEFAULT_NAME));
        let path = configured.map(Path::to_owned).or_else(default).ok_or_else(|| {
            io::Error::other(
                "has nowhere to keep its positions; set `positionFile`, or give the agent a state \
                 folder",
            )
        })?;
        let monitor = context.monitor();
        let mut history = History::default();
        let store = Store::open(path.with_added_extension("flumix"))?;
        let own = store.load::<State<Vec<Record>>>(monitor)?;
        let mut flume = read(&path)?;
        let checksum = flume.as_ref().map(|(bytes, _)| crc32fast::hash(bytes));
        let shared = FlumeDefault::find(store.path()).filter(|_| configured.is_none());
        let read_shared = |saved| shared.as_ref()?.read_if_ahead(saved);
        let mut is_ours = false;
        let mut generation = 0;
        match own {
            // Deleting the position file is how Flume's users start over.
            Loaded::Good(state) if checksum.is_none() && !state.checksums.contains(&None) => {
                history.is_reset = true;
                generation = state.generation;
            }
            Loaded::Good(state) => {
                is_ours = state.checksums.contains(&checksum);
                history.records = state.streams;
                generation = state.generation;
                history.saved = fs::metadata(store.path())?.modified().ok();
                if is_ours && let Some(ahead) = read_shared(history.saved) {
                    flume = Some(ahead);
                    is_ours = false;
                }
            }
            Loaded::Damaged => history.saved = Some(SystemTime::UNIX_EPOCH),
            Loaded::Missing if flume.is_none() => flume = read_shared(None),
            Loaded::Missing => {}
        }
        let journal = Journal::replay(store.path(), generation, &mut history.records)?;
        if history.is_reset {
            history.records.clear();
        }
        history.flume_default = shared;
        let mut positions = Self { path, store, checksum };
        // A file must exist before it can be mounted into a container, so an empty one is no damage.
        let is_empty = flume.as_ref().is_some_and(|(bytes, _)| bytes.is_empty());
        match flume.filter(|_| !is_ours).map(|(bytes, at)| (serde_json::from_slice(&bytes), at)) {
            Some((Ok(entries), written)) => {
                history.foreign = Some((entries, written));
                history.saved = Some(written);
            }
            Some((Err(_), _)) if positions.checksum.is_some() => {
                if !is_empty {
                    positions.checksum = None;
                    set_aside(&positions.path, monitor)?;
                }
                history.saved.get_or_insert(SystemTime::UNIX_EPOCH);
            }
            _ => {}
        }
        Ok((positions, journal, history))
    }

    pub(super) fn save(&mut self, streams: &[Record], covered: Generation) -> io::Result<()> {
        let mut crc = crc32fast::Hasher::new();
        for text in flume_text(streams) {
            crc.update(text?.as_bytes());
        }
        let checksum = Some(crc.finalize());
        let checksums = [checksum, self.checksum];
        self.store.save(State { checksums, generation: covered.number, streams })?;
        covered.delete();
        // A link is followed, where a rename would replace it.
        let path = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        atomic::write_with(&path, |out| {
            flume_text(streams).try_for_each(|text| out.write_all(text?.as_bytes()))
        })?;
        self.checksum = checksum;
        Ok(())
    }
}

/// Whether the file at `path` is `position_file`, or one of those that are kept beside it.
pub(super) fn is_own(path: &Path, position_file: &Path) -> bool {
    let ending = path.as_os_str().as_bytes().strip_prefix(position_file.as_os_str().as_bytes());
    ending.is_some_and(|it| matches!(it, b"" | b".tmp" | b".damaged") || it.starts_with(b".flumix"))
}

/// Flume's file in pieces, escaped as Flume does it.
fn flume_text(records: &[Record]) -> impl Iterator<Item = io::Result<String>> {
    let entries = records.iter().enumerate().map(|(index, record)| {
        let mut text = serde_json::to_string(&FlumeEntry::of(record))?;
        for character in ['<', '>', '&', '=', '\''] {
            if text.contains(character) {
                text = text.replace(character, &format!("\\u{:04x}", u32::from(character)));
            }
        }
        Ok(if index == 0 { text } else { format!(",{text}") })
    });
    [Ok("[".to_owned())].into_iter().chain(entries).chain([Ok("]".to_owned())])
}

pub(super) fn read(path: &Path) -> io::Result<Option<(Vec<u8>, SystemTime)>> {
    let read = fs::read(path).and_then(|bytes| Ok((bytes, fs::metadata(path)?.modified()?)));
    if_exists(read).cannot("read", path)
}

/// Checks that positions can be saved at `configured`, and describes what a start would find there.
pub(super) fn probe(configured: Option<&Path>) -> Result<String, BoxError> {
    if let Some(path) = configured {
        probe_folder(std::path::absolute(path)?.parent().unwrap_or(path))?;
    }
    let Some((bytes, _)) = configured
        .map(Path::to_owned)
        .or_else(flume_default::path)
        .map_or(Ok(None), |path| read(&path))?
    else {
        return Ok("there are no positions of Flume's to take over".to_owned());
    };
    Ok(match serde_json::from_slice::<Vec<FlumeEntry>>(&bytes) {
        Ok(entries) => format!("the positions of {} files would be taken over", entries.len()),
        Err(_) => "the position file is damaged, and would be set aside".to_owned(),
    })
}
