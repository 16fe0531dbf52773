//! Imports the backlog of Flume's own file channel.
//!
//! The import is a replayable source like any other: each put carries a mark that counts the events
//! so far and lists the logs, so an import resumes where a crash interrupted it.

mod in_use;
mod records;
mod replay;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use self::records::FlumeLog;
use self::replay::Replay;
use super::log::Log;
use super::positions::MarkChange;
use crate::channel::CheckpointStore;
use crate::event::{Batch, BatchBuilder, BoxError, Mark};
use crate::storage::{self, Disk, PathContext, RealDisk};

/// The source name of the import's marks. It is empty, so it cannot clash with a real source.
const SOURCE: &str = "";
const STREAM: &str = "flume";
/// The mark's offset once every event is imported.
const COMPLETE: u64 = u64::MAX;

pub(super) fn default_folder() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".flume/file-channel/data"))
}

/// Flume's logs in the order of their numbers, and the locks that keep Flume away from them.
pub(super) struct FlumeImport {
    logs: Vec<FlumeLog>,
    _locks: Vec<File>,
}

impl FlumeImport {
    pub(super) fn find(folders: &[PathBuf]) -> io::Result<Self> {
        let mut logs = Vec::new();
        let mut _locks = Vec::new();
        for folder in folders.iter().filter(|folder| folder.exists()) {
            _locks.extend(in_use::claim(folder)?);
            for path in RealDisk.list(folder)? {
                logs.extend(FlumeLog::at(path)?);
            }
        }
        logs.sort_by_key(|log| log.number);
        // Records refer to each other by log number, so the numbers must be unique.
        if let Some([one, other]) = logs.windows(2).find(|pair| pair[0].number == pair[1].number) {
            return Err(io::Error::other(format!(
                "{:?} and {:?} belong to different channels of Flume's; \
                 give each channel its own folders",
                one.path, other.path
            )));
        }
        Ok(Self { logs, _locks })
    }

    /// Describes what a start would import from `folders`.
    pub(super) fn preview(folders: &[PathBuf]) -> Result<String, BoxError> {
        let logs = match Self::find(folders) {
            // Flume is expected to be running still when a config is checked before the switch.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                return Ok(error.to_string());
            }
            found => found?.logs,
        };
        if logs.is_empty() {
            return Ok("there is no backlog of Flume's to take over".to_owned());
        }
        let events = Replay::backlog(&logs)?.0.len();
        Ok(format!("{events} events would be taken over from Flume's logs"))
    }

    pub(super) fn import_into(self, log: &Log) -> Result<(), BoxError> {
        let earlier = log.marks(SOURCE).pop();
        if !self.logs.is_empty() {
            let listing: String = self.logs.iter().map(FlumeLog::identity).collect();
            let imported = earlier.as_ref().map_or(0, |mark| {
                let listed = String::from_utf8_lossy(&mark.note);
                // Once the import is complete, some of the logs may have been moved aside.
                let is_rest = self.logs.iter().all(|log| listed.contains(&log.identity()));
                let same = listed == listing || mark.offset == COMPLETE && is_rest;
                if same { mark.offset } else { 0 }
            });
            if imported != COMPLETE {
                self.import(log, imported, &Mark::new(STREAM, 0).with_note(listing))?;
            }
            for log in &self.logs {
                move_aside(&log.path)?;
            }
        } else if earlier.is_none() {
            return Ok(());
        }
        log.store(Batch::default(), MarkChange::Forget(SOURCE.into(), STREAM.into()))
    }

    fn import(&self, log: &Log, imported: u64, mark: &Mark) -> Result<(), BoxError> {
        let monitor = log.context.monitor();
        monitor.info(format_args!("reading {} logs that Flume left", self.logs.len()));
        let (backlog, mut damaged) = Replay::backlog(&self.logs)?;
        let change = |offset| MarkChange::Mark(SOURCE.into(), Mark { offset, ..mark.clone() });
        let mut batch = BatchBuilder::default();
        for (index, pointer) in backlog.iter().enumerate().skip(imported as usize) {
            let source = self.logs.iter().find(|log| log.number == pointer.log);
            match source.map(|source| source.event(pointer.offset)).transpose()?.flatten() {
                Some(event) => batch.push_event(&event),
                None => damaged += 1,
            }
            if batch.is_full() {
                log.store(batch.finish(), change(index as u64 + 1))?;
            }
        }
        log.store(batch.finish(), change(COMPLETE))?;
        log.report_loss(damaged, "their records in Flume's logs are damaged");
        let events = backlog.len();
        monitor
            .info(format_args!("took over {events} events from Flume, whose logs are kept aside"));
        Ok(())
    }
}

/// Moves a log and its `.meta` into a folder beside them that has no log of that name yet.
fn move_aside(log: &Path) -> io::Result<()> {
    let (Some(folder), Some(name)) = (log.parent(), log.file_name()) else { return Ok(()) };
    let mut aside = folder.join("flume-imported");
    let mut attempt = 1;
    while aside.join(name).exists() {
        attempt += 1;
        aside.set_file_name(format!("flume-imported-{attempt}"));
    }
    storage::create_dir(&aside)?;
    let meta = log.with_extension("meta");
    let target = aside.join(name);
    if meta.exists() {
        fs::rename(&meta, target.with_extension("meta")).cannot("move", &meta)?;
    }
    fs::rename(log, target).cannot("move", log)?;
    storage::sync_dir(&aside).and_then(|()| storage::sync_dir(folder))
}
