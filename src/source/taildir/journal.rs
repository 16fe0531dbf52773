//! A log of the records that were created, moved or removed since the positions were last saved.
//!
//! A file that is renamed out of its group is found again only by its record. So each new record is
//! appended here before the file is read. It is not synced, which is enough to survive a kill.
//!
//! Each save ends a *generation* of entries. Two files take the generations in turn, so that one
//! can be deleted after a save while the other is being written.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::source::files::{Record, StreamId};
use crate::source::positions::{decode, encode};
use crate::storage::{PathContext, if_exists};

#[derive(Deserialize, Serialize)]
struct Entry<R> {
    generation: u64,
    id: StreamId,
    /// `None` if the stream has ended.
    record: Option<R>,
}

pub(super) struct Journal {
    paths: [PathBuf; 2],
    generation: u64,
    has_entries: bool,
}

/// The entries that one save covers, and that can be deleted after it.
pub(super) struct Generation {
    pub(super) number: u64,
    path: PathBuf,
}

impl Journal {
    /// Opens the journal of `store`, and brings `records`, which were saved at the end of the
    /// generation `saved`, up to date.
    pub(super) fn replay(store: &Path, saved: u64, records: &mut Vec<Record>) -> io::Result<Self> {
        let paths = ["new0", "new1"].map(|ending| store.with_added_extension(ending));
        let mut entries = Vec::new();
        for path in &paths {
            read(path, &mut entries).cannot("read", path)?;
        }
        entries.retain(|entry| entry.generation > saved);
        entries.sort_by_key(|entry| entry.generation);
        let generation = entries.last().map_or(saved, |last| last.generation).saturating_add(1);
        let latest: BTreeMap<_, _> = entries.into_iter().map(|it| (it.id, it.record)).collect();
        records.retain(|record| !latest.contains_key(&record.id));
        records.extend(latest.into_values().flatten());
        Ok(Self { paths, generation, has_entries: false })
    }

    /// Appends the current record of each stream, or `None` if it has ended.
    pub(super) fn append<'a>(
        &mut self,
        streams: impl Iterator<Item = (StreamId, Option<&'a Record>)>,
    ) -> io::Result<()> {
        self.has_entries = true;
        let appended = File::options().create(true).append(true).open(self.path()).and_then(|it| {
            let mut out = BufWriter::new(it);
            for (id, record) in streams {
                // The line end comes first, in case the last entry was cut short.
                out.write_all(b"\n")?;
                out.write_all(&encode(Entry { generation: self.generation, id, record })?)?;
            }
            out.flush()
        });
        appended.cannot("write", self.path())
    }

    /// Whether anything has been appended since the last save began.
    pub(super) fn has_entries(&self) -> bool {
        self.has_entries
    }

    /// Ends the generation, for a save that is about to begin.
    pub(super) fn rotate(&mut self) -> Generation {
        let ended = Generation { number: self.generation, path: self.path().to_owned() };
        self.generation = self.generation.saturating_add(1);
        self.has_entries = false;
        ended
    }

    /// Deletes both files, once a save covers all of their entries.
    pub(super) fn delete(self) {
        for path in self.paths {
            let _ = fs::remove_file(path);
        }
    }

    fn path(&self) -> &Path {
        &self.paths[(self.generation % 2) as usize]
    }
}

impl Generation {
    /// Deletes the generation's file. A failure is harmless: a replay skips saved generations.
    pub(super) fn delete(self) {
        let _ = fs::remove_file(self.path);
    }
}

/// Adds the entries in one file to `entries`, skipping any line that a crash has damaged.
fn read(path: &Path, entries: &mut Vec<Entry<Record>>) -> io::Result<()> {
    let Some(file) = if_exists(File::open(path))? else { return Ok(()) };
    for line in BufReader::new(file).split(b'\n') {
        entries.extend(decode(&line?)?);
    }
    Ok(())
}
