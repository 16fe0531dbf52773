//! Stores a checkpoint by overwriting it in place, so that it can be saved on a full disk.
//!
//! Saves alternate between `NAME.0` and `NAME.1`, so a torn save leaves the previous one intact.
//! Each file holds the value twice, in different blocks, so one bad block does not bring an older
//! value back.

use std::io;
use std::path::{Path, PathBuf};

use super::frame::{FrameHeader, FrameKind, FrameRead, FrameReader};
use super::log::Log;
use crate::storage::{Disk, DiskFile, if_exists};

const BLOCK_BYTES: u64 = 4096;
const MIN_RESERVED_BYTES: u64 = 64 << 10;

/// A checkpoint as it was read from its two files, which are not yet open for writing.
pub(super) struct LoadedCheckpoint {
    paths: [PathBuf; 2],
    generation: u64,
    /// The index of the file that does not hold the latest value. The next save goes there.
    spare: usize,
    pub(super) value: Option<Vec<u8>>,
}

impl LoadedCheckpoint {
    pub(super) fn load(disk: &dyn Disk, folder: &Path, name: &str) -> io::Result<Self> {
        let paths = [0, 1].map(|index| folder.join(format!("{name}.{index}")));
        let mut loaded = Self { paths, generation: 0, spare: 0, value: None };
        for (index, path) in loaded.paths.iter().enumerate() {
            let Some(file) = if_exists(disk.open(path))? else { continue };
            let mut rest = 0..file.length()?;
            let mut frames = FrameReader::new(file, 0);
            while let Some(read) = frames.next(&mut rest)? {
                if let FrameRead::Frame(header, payload) = read
                    && header.number > loaded.generation
                {
                    loaded.generation = header.number;
                    loaded.spare = 1 - index;
                    loaded.value = Some(payload);
                }
            }
        }
        Ok(loaded)
    }

    pub(super) fn exists(&self) -> bool {
        self.generation > 0
    }

    /// Opens both files, and creates them if they are missing. The caller syncs the folder.
    pub(super) fn open_writable(self, disk: &dyn Disk) -> io::Result<CheckpointFile> {
        let files = [disk.open_writable(&self.paths[0])?, disk.open_writable(&self.paths[1])?];
        for file in &files {
            reserve(&**file, MIN_RESERVED_BYTES)?;
            // A process that was killed may have written the value without syncing it.
            file.sync()?;
        }
        Ok(CheckpointFile { files, generation: self.generation, spare: self.spare })
    }
}

pub(super) struct CheckpointFile {
    files: [Box<dyn DiskFile>; 2],
    generation: u64,
    spare: usize,
}

impl CheckpointFile {
    /// Saves a value durably. After an error, a restart may see either the old value or the new.
    /// It is safe to try again, because each save rewrites every byte.
    pub(super) fn save(&mut self, encode: impl Fn(&mut Vec<u8>)) -> io::Result<()> {
        self.generation += 1;
        let header = FrameHeader::without_events(FrameKind::Snapshot, self.generation);
        let file = &*self.files[self.spare];
        let mut frame = Vec::new();
        let mut offset = 0;
        for _ in 0..2 {
            frame.clear();
            header.write_frame((0, offset), &mut frame, &encode);
            file.write(offset, &frame)?;
            offset += (frame.len() as u64).next_multiple_of(BLOCK_BYTES);
        }
        // Reserves space for a later, larger value. This save does not depend on it.
        let _ = reserve(file, offset + offset / 2);
        file.sync()?;
        self.spare = 1 - self.spare;
        Ok(())
    }

    /// Puts back either file if it has lost its path. A save counts only after this.
    pub(super) fn restore(&mut self, log: &Log) -> io::Result<()> {
        self.files.iter_mut().try_for_each(|file| log.restore(&mut **file).map(drop))
    }
}

fn reserve(file: &dyn DiskFile, wanted: u64) -> io::Result<()> {
    let length = file.length()?;
    match wanted.saturating_sub(length) {
        0 => Ok(()),
        missing => file.write(length, &vec![0; missing as usize]),
    }
}
