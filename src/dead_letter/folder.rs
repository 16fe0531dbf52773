//! The files of one component's dead letters.
//!
//! `letters.jsonl` grows until an operator has it sent again, which moves it into `outbox`. A file
//! there is named `TIME-OFFSET`, and is renamed to a higher offset as its dead letters are
//! delivered. So every step is one rename, and a crash repeats one batch at most.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::record;
use crate::event::{Batch, BatchBuilder};
use crate::storage::{self, PathContext};

/// The most bytes that are read for one batch, apart from the rest of the last line.
const READ_LIMIT: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub(super) struct Folder(PathBuf);

/// The lines of a file in the outbox that one batch was read from.
#[derive(Clone)]
pub(super) struct OutboxChunk {
    path: PathBuf,
    /// The file's name once these lines are delivered, or `None` if they are its last.
    next_path: Option<PathBuf>,
    pub(super) events: usize,
    /// The interceptors that all of its letters have passed.
    pub(super) passed: Vec<String>,
    pub(super) unreadable: usize,
    unreadable_lines: Vec<u8>,
}

impl Folder {
    pub(super) fn of_component(state_dir: PathBuf) -> Self {
        Self(state_dir.join("dead-letters"))
    }

    pub(super) fn letters(&self) -> PathBuf {
        self.0.join("letters.jsonl")
    }

    pub(super) fn unreadable(&self) -> PathBuf {
        self.0.join("unreadable.txt")
    }

    pub(super) fn outbox(&self) -> PathBuf {
        self.0.join("outbox")
    }

    /// Appends all of the batches durably, each with its reason, or none of them.
    pub(super) fn append(
        &self,
        letters: &[(Batch, String)],
        passed: &[String],
        capacity: u64,
    ) -> io::Result<()> {
        storage::create_dir(&self.0)?;
        let _lock = self.lock()?;
        let path = self.letters();
        append_lines(&path, capacity, |out| {
            letters.iter().try_for_each(|(batch, reason)| record::write(out, batch, reason, passed))
        })
        .cannot("write to", &path)?;
        storage::sync_dir(&self.0)
    }

    pub(super) fn move_to_outbox(&self) -> io::Result<()> {
        let _lock = self.lock()?;
        let letters = self.letters();
        let outbox = self.outbox();
        File::open(&letters).and_then(|file| check_version(&file)).cannot("read", &letters)?;
        storage::create_dir(&outbox)?;
        // The outbox must belong to the agent's user, even if root asked for the resend.
        let owner = fs::metadata(&self.0)?;
        if owner.uid() != fs::metadata(&outbox)?.uid() {
            std::os::unix::fs::chown(&outbox, Some(owner.uid()), None)
                .cannot("hand over", &outbox)?;
        }
        let name = format!("{}-0", jiff::Timestamp::now().as_nanosecond());
        fs::rename(&letters, outbox.join(name)).cannot("move", &letters)?;
        storage::sync_dir(&outbox).and_then(|()| storage::sync_dir(&self.0))
    }

    pub(super) fn has_outbox(&self) -> bool {
        self.outbox().exists()
    }

    /// Up to `limit` of the oldest letters in the outbox.
    pub(super) fn read_outbox(&self, limit: usize) -> io::Result<Option<(Batch, OutboxChunk)>> {
        let _lock = self.lock()?;
        let outbox = self.outbox();
        let Some((time, offset, path)) = self.oldest_in_outbox()? else {
            // Removal fails, harmlessly, if the outbox holds other files.
            let _ = fs::remove_dir(&outbox);
            return Ok(None);
        };
        read_chunk(&path, time, offset, limit).cannot("read", &path).map(Some)
    }

    /// Whether letters wait in the outbox.
    pub(super) fn is_resending(&self) -> bool {
        matches!(self.oldest_in_outbox(), Ok(Some(_)))
    }

    /// The time, offset and path of the oldest file in the outbox.
    fn oldest_in_outbox(&self) -> io::Result<Option<(u128, u64, PathBuf)>> {
        let entries = fs::read_dir(self.outbox()).cannot("read", &self.outbox())?.flatten();
        let files = entries.filter_map(|entry| {
            let name = entry.file_name();
            let (time, offset) = name.to_str()?.split_once('-')?;
            Some((time.parse().ok()?, offset.parse().ok()?, entry.path()))
        });
        Ok(files.min())
    }

    /// Removes a chunk from the outbox, and saves its unreadable lines. After an error it can be
    /// called again.
    pub(super) fn advance(&self, chunk: &OutboxChunk) -> io::Result<()> {
        if !chunk.path.try_exists().cannot("inspect", &chunk.path)? {
            return Ok(());
        }
        let path = self.unreadable();
        if chunk.unreadable > 0 && !ends_with(&path, &chunk.unreadable_lines).unwrap_or(false) {
            append_lines(&path, u64::MAX, |out| out.write_all(&chunk.unreadable_lines))
                .cannot("write to", &path)?;
            storage::sync_dir(&self.0)?;
        }
        match &chunk.next_path {
            Some(next) => fs::rename(&chunk.path, next).cannot("rename", &chunk.path)?,
            None => fs::remove_file(&chunk.path).cannot("remove", &chunk.path)?,
        }
        storage::sync_dir(&self.outbox())
    }

    /// Keeps other threads and processes out until the result is dropped.
    fn lock(&self) -> io::Result<File> {
        File::open(&self.0)
            .and_then(|folder| folder.lock().map(|()| folder))
            .cannot("lock", &self.0)
    }
}

fn read_chunk(
    path: &Path,
    time: u128,
    start: u64,
    limit: usize,
) -> io::Result<(Batch, OutboxChunk)> {
    let mut file = BufReader::new(File::open(path)?);
    let mut end = file.seek(SeekFrom::Start(start))?;
    let mut batch = BatchBuilder::default();
    let mut line = Vec::new();
    let mut passed = Vec::new();
    let mut unreadable = 0;
    let mut unreadable_lines = Vec::new();
    while batch.len() < limit && end - start < READ_LIMIT && file.read_until(b'\n', &mut line)? > 0
    {
        record::check_version(&line)?;
        match record::read(&line) {
            Some(letter) if !batch.is_empty() && letter.passed != passed => break,
            Some(letter) => {
                letter.add_to(&mut batch);
                passed = letter.passed;
            }
            None if line.trim_ascii().is_empty() => {}
            None => {
                unreadable += 1;
                unreadable_lines.extend_from_slice(&line);
            }
        }
        end += line.len() as u64;
        line.clear();
    }
    let more = end < file.get_ref().metadata()?.len();
    let next_path = more.then(|| path.with_file_name(format!("{time}-{end}")));
    let path = path.to_owned();
    let events = batch.len();
    Ok((
        batch.finish(),
        OutboxChunk { path, next_path, events, passed, unreadable, unreadable_lines },
    ))
}

fn ends_with(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    let file = File::open(path)?;
    let mut end = vec![0; bytes.len()];
    file.read_exact_at(&mut end, file.metadata()?.len().saturating_sub(bytes.len() as u64))?;
    Ok(end == bytes)
}

fn check_version(file: &File) -> io::Result<()> {
    let mut start = [0; 32];
    file.read_at(&mut start, 0)?;
    record::check_version(&start)
}

fn append_lines(
    path: &Path,
    capacity: u64,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    check_version(&file)?;
    let length = file.metadata()?.len();
    let mut last = [b'\n'];
    file.read_at(&mut last, length.saturating_sub(1))?;
    let append = || {
        let mut out = BufWriter::with_capacity(64 << 10, &file);
        // A line that a crash cut short must not swallow the next.
        if last != *b"\n" {
            out.write_all(b"\n")?;
        }
        write(&mut out).and_then(|()| out.flush())?;
        if file.metadata()?.len() > capacity {
            return Err(io::Error::other(format!(
                "it would pass its limit of {capacity} bytes; \
                 run `flumix dead-letters resend`, or move the file away"
            )));
        }
        file.sync_data()
    };
    let appended = append();
    if appended.is_err() {
        let _ = file.set_len(length);
    }
    appended
}
