//! Feeds that write files.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use super::lines;
use crate::audit::Ledger;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rotation {
    Rename,
    /// To a name that the source's group does not match.
    RenameAway,
    Delete,
    CopyTruncate,
}

/// A log file for TAILDIR. Each generation is a part.
pub struct Log {
    pub path: PathBuf,
    file: File,
    /// Earlier parts, which are deleted once they have arrived.
    rotated: Vec<(usize, PathBuf)>,
}

impl Log {
    pub(super) fn new(ledger: &mut Ledger) -> Self {
        let path = ledger.stream.input().join("app.log");
        Self { file: begin_file(&path, ledger), path, rotated: Vec::new() }
    }

    pub(super) fn tick(&mut self, events: usize, ledger: &mut Ledger) {
        self.write(events, ledger);
        let has_arrived =
            |part| matches!(ledger.progress(part), (arrived, sent) if arrived == sent);
        for (_, path) in self.rotated.extract_if(.., |(part, _)| has_arrived(*part)) {
            fs::remove_file(path).unwrap();
        }
    }

    pub fn rotate(&mut self, rotation: Rotation, ledger: &mut Ledger) {
        let part = ledger.part();
        let away = if rotation == Rotation::RenameAway { ".old" } else { "" };
        let target = self.path.with_extension(format!("log.{part}{away}"));
        // So that each rotation meets lines that are still unread.
        self.write(5, ledger);
        match rotation {
            Rotation::Rename | Rotation::RenameAway => {
                fs::rename(&self.path, &target).unwrap();
                self.write(5, ledger);
            }
            Rotation::Delete => {
                fs::remove_file(&self.path).unwrap();
                ledger.delete_file();
            }
            Rotation::CopyTruncate => {
                fs::copy(&self.path, &target).unwrap();
                self.file.set_len(0).unwrap();
            }
        }
        self.rotated.extend((rotation != Rotation::Delete).then_some((part, target)));
        self.file = begin_file(&self.path, ledger);
    }

    fn write(&mut self, events: usize, ledger: &mut Ledger) {
        self.file.write_all(lines(events, ledger).as_bytes()).unwrap();
    }
}

fn begin_file(path: &PathBuf, ledger: &mut Ledger) -> File {
    ledger.begin_part();
    File::options().create(true).append(true).open(path).unwrap()
}

/// Puts files into a spool folder. Each is a part.
#[derive(Default)]
pub struct Spool {
    pending: usize,
}

impl Spool {
    const FILE_EVENTS: usize = 200;

    /// Has the next tick write a file.
    pub fn flush_at_next_tick(&mut self) {
        self.pending = Self::FILE_EVENTS;
    }

    pub(super) fn tick(&mut self, events: usize, ledger: &mut Ledger) {
        self.pending += events;
        if self.pending >= Self::FILE_EVENTS {
            ledger.begin_part();
            let folder = ledger.stream.input();
            let draft = folder.join(".draft");
            fs::write(&draft, lines(std::mem::take(&mut self.pending), ledger)).unwrap();
            fs::rename(draft, folder.join(format!("{}.log", ledger.part()))).unwrap();
        }
    }
}
