//! A value that is overwritten in place, and so can be saved on a full disk.
//!
//! Saves go to two files in turn, so a torn one leaves the one before. Each file holds the value
//! twice, in different blocks, so damage does not bring an older value back.

use std::io;
use std::path::{Path, PathBuf};

use super::frame::{Frames, Kind, Label, Piece};
use crate::storage::{Disk, DiskFile};

const BLOCK: u64 = 4096;
const LEAST_RESERVED: u64 = 64 << 10;

/// What the files of a register hold.
pub(super) struct Saved {
    paths: [PathBuf; 2],
    generation: u64,
    /// The file that does not hold the value.
    spare: usize,
    pub(super) value: Option<Vec<u8>>,
}

impl Saved {
    pub(super) fn load(disk: &dyn Disk, folder: &Path, name: &str) -> io::Result<Self> {
        let paths = [0, 1].map(|index| folder.join(format!("{name}.{index}")));
        let (mut generation, mut spare, mut value) = (0, 0, None);
        for (index, path) in paths.iter().enumerate() {
            let file = match disk.open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => file?,
            };
            let mut rest = 0..file.length()?;
            let mut frames = Frames::new(file, 0);
            while let Some(piece) = frames.next(&mut rest)? {
                if let Piece::Frame(label, payload) = piece
                    && label.number > generation
                {
                    (generation, spare, value) = (label.number, 1 - index, Some(payload));
                }
            }
        }
        Ok(Self { paths, generation, spare, value })
    }

    pub(super) fn exists(&self) -> bool {
        self.generation > 0
    }

    /// Creates what is missing. The caller syncs the folder.
    pub(super) fn edit(self, disk: &dyn Disk) -> io::Result<Register> {
        let files = [disk.edit(&self.paths[0])?, disk.edit(&self.paths[1])?];
        for file in &files {
            reserve(&**file, LEAST_RESERVED)?;
            // A process that was killed may have left the value in the page cache alone.
            file.sync()?;
        }
        Ok(Register { files, generation: self.generation, spare: self.spare })
    }
}

pub(super) struct Register {
    files: [Box<dyn DiskFile>; 2],
    generation: u64,
    spare: usize,
}

impl Register {
    /// After an error, a restart sees either value. The next save writes every byte anew.
    pub(super) fn save(&mut self, encode: impl Fn(&mut Vec<u8>)) -> io::Result<()> {
        self.generation += 1;
        let label = Label::without_events(Kind::Snapshot, self.generation);
        let (file, mut frame, mut offset) = (&*self.files[self.spare], Vec::new(), 0);
        for _ in 0..2 {
            frame.clear();
            label.frame((0, offset), &mut frame, &encode);
            file.write(offset, &frame)?;
            offset += (frame.len() as u64).next_multiple_of(BLOCK);
        }
        // Space for growing on a full disk is welcome, but this save does not need it.
        let _ = reserve(file, offset + offset / 2);
        file.sync()?;
        self.spare = 1 - self.spare;
        Ok(())
    }
}

fn reserve(file: &dyn DiskFile, wanted: u64) -> io::Result<()> {
    let length = file.length()?;
    match wanted.saturating_sub(length) {
        0 => Ok(()),
        missing => file.write(length, &vec![0; missing as usize]),
    }
}
