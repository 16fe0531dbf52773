//! The files of one component's dead letters.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::record;
use crate::event::Batch;
use crate::storage::{self, PathContext};

#[derive(Clone, Debug)]
pub(super) struct Folder(PathBuf);

impl Folder {
    pub(super) fn of_component(state_dir: PathBuf) -> Self {
        Self(state_dir.join("dead-letters"))
    }

    pub(super) fn letters(&self) -> PathBuf {
        self.0.join("letters.jsonl")
    }

    /// Appends all of `batch` durably, or none of it.
    pub(super) fn append(&self, batch: &Batch, reason: &str, capacity: u64) -> io::Result<()> {
        let (time, mut lines) = (format!("{:.3}", jiff::Timestamp::now()), Vec::new());
        batch.iter().try_for_each(|event| record::write(&mut lines, event, &time, reason))?;
        storage::create_dir(&self.0)?;
        let (_lock, path) = (self.lock()?, self.letters());
        append_lines(&path, &lines, capacity).cannot("write to", &path)?;
        storage::sync_dir(&self.0)
    }

    /// Keeps other threads and processes out until the result is dropped.
    fn lock(&self) -> io::Result<File> {
        File::open(&self.0)
            .and_then(|folder| folder.lock().map(|()| folder))
            .cannot("lock", &self.0)
    }
}

fn append_lines(path: &Path, lines: &[u8], capacity: u64) -> io::Result<()> {
    let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    let (length, mut start, mut last) = (file.metadata()?.len(), [0; 32], [b'\n']);
    file.read_at(&mut start, 0)?;
    record::check_version(&start)?;
    if length + lines.len() as u64 > capacity {
        return Err(io::Error::other(format!(
            "it would pass its limit of {capacity} bytes; \
             run `flumix dead-letters resend`, or move the file away"
        )));
    }
    file.read_at(&mut last, length.saturating_sub(1))?;
    // A line that a crash cut short must not swallow the next.
    let ending: &[u8] = if last == *b"\n" { b"" } else { b"\n" };
    let written = file.write_all(ending).and_then(|()| file.write_all(lines));
    written.and_then(|()| file.sync_data()).inspect_err(|_| drop(file.set_len(length)))
}
