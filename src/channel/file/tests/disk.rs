//! A disk in memory that fails, and loses power, when it is told to.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::storage::{Disk, DiskFile};

/// What happens at one step: a write, a sync, or a change to the folder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// This step and all after it fail.
    PowerCut,
    /// This step fails. If it is a sync, what it covered is never written, as on Linux.
    Io,
    /// No file can be created or grow, for some steps.
    Full,
}

#[derive(Clone)]
pub(super) struct FakeDisk(pub(super) Arc<Mutex<DiskState>>);

#[derive(Default)]
pub(super) struct DiskState {
    pub(super) steps: usize,
    pub(super) fault: Option<(usize, Fault)>,
    /// Syncs of paths that hold this text do nothing.
    pub(super) skip_syncs_of: Option<&'static str>,
    /// Reads that touch these bytes of a segment fail.
    pub(super) bad_bytes: Range<u64>,
    files: Vec<Content>,
    names: BTreeMap<PathBuf, usize>,
    durable_names: BTreeMap<PathBuf, usize>,
}

#[derive(Default)]
struct Content {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
}

fn write(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    file.resize(file.len().max(offset + bytes.len()), 0);
    file[offset..][..bytes.len()].copy_from_slice(bytes);
}

impl DiskState {
    pub(super) fn is_off(&self) -> bool {
        self.fault.is_some_and(|(at, fault)| fault == Fault::PowerCut && self.steps > at)
    }

    /// Simulates a restart after a power cut: a random part of each unsynced write survives.
    pub(super) fn reboot(&mut self, rng: &mut Rng) {
        for file in &mut self.files {
            for (offset, bytes) in file.unsynced.drain(..) {
                let length = bytes.len();
                let kept = match rng.u8(..4) {
                    0 => continue,
                    1 => 0..rng.usize(..=length),
                    2 => rng.usize(..=length)..length,
                    _ => 0..length,
                };
                write(&mut file.durable, offset + kept.start, &bytes[kept]);
            }
            file.cached = file.durable.clone();
        }
        self.durable_names.retain(|name, _| self.names.contains_key(name) || rng.bool());
        self.durable_names.extend(self.names.clone().into_iter().filter(|_| rng.bool()));
        self.names = self.durable_names.clone();
    }

    fn step(&mut self, needs_space: bool) -> io::Result<()> {
        let now = self.steps;
        self.steps += 1;
        match self.fault {
            _ if self.is_off() => Err(io::Error::other("the power is off")),
            Some((at, Fault::Io)) if now == at => Err(io::Error::from_raw_os_error(libc::EIO)),
            Some((at, Fault::Full)) if needs_space && (at..at + 25).contains(&now) => {
                Err(io::Error::from_raw_os_error(libc::ENOSPC))
            }
            _ => Ok(()),
        }
    }

    fn skips_sync(&self, path: &Path) -> bool {
        self.skip_syncs_of.is_some_and(|end| path.to_string_lossy().contains(end))
    }
}

struct FakeFile(FakeDisk, usize, PathBuf);

impl Disk for FakeDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let index = *self.0.lock().names.get(path).ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(FakeFile(self.clone(), index, path.to_owned())))
    }

    fn open_writable(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.open(path).or_else(|_| {
            let mut disk = self.0.lock();
            disk.step(true)?;
            let index = disk.files.len();
            disk.files.push(Content::default());
            disk.names.insert(path.to_owned(), index);
            Ok(Box::new(FakeFile(self.clone(), index, path.to_owned())))
        })
    }

    fn list(&self, _: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(self.0.lock().names.keys().cloned().collect())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut disk = self.0.lock();
        disk.step(false)?;
        Ok(disk.names.remove(path).map(drop).ok_or(io::ErrorKind::NotFound)?)
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        let mut disk = self.0.lock();
        disk.step(false)?;
        if !disk.skips_sync(Path::new("the folder")) {
            disk.durable_names = disk.names.clone();
        }
        Ok(())
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(u64::MAX)
    }
}

impl DiskFile for FakeFile {
    fn path(&self) -> &Path {
        &self.2
    }

    fn is_in_place(&self) -> bool {
        self.0.0.lock().names.get(&self.2) == Some(&self.1)
    }

    fn copy_back(&mut self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.0.0.lock().files[self.1].cached.len() as u64)
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let disk = self.0.0.lock();
        let is_bad = offset < disk.bad_bytes.end && disk.bad_bytes.start < offset + length as u64;
        if is_bad && self.2.extension().is_some_and(|extension| extension == "events") {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        Ok(disk.files[self.1].cached[offset as usize..][..length].to_vec())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let grows = offset + bytes.len() as u64 > self.length()?;
        let mut disk = self.0.0.lock();
        let was_off = disk.is_off();
        let outcome = disk.step(grows);
        if !was_off {
            let bytes = if outcome.is_ok() { bytes } else { &bytes[..bytes.len() / 2] };
            let file = &mut disk.files[self.1];
            write(&mut file.cached, offset as usize, bytes);
            // In pieces, so that a later frame of one write can survive without an earlier one.
            let size = bytes.len().div_ceil(3).max(1);
            let pieces = (offset as usize..).step_by(size).zip(bytes.chunks(size).map(Vec::from));
            file.unsynced.extend(pieces);
        }
        outcome
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        let mut disk = self.0.0.lock();
        disk.step(false)?;
        disk.files[self.1].cached.truncate(length as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut disk = self.0.0.lock();
        let outcome = disk.step(false);
        if !disk.is_off() && !disk.skips_sync(&self.2) {
            let file = &mut disk.files[self.1];
            for (offset, bytes) in file.unsynced.drain(..).filter(|_| outcome.is_ok()) {
                write(&mut file.durable, offset, &bytes);
            }
            if outcome.is_ok() {
                file.durable.resize(file.cached.len(), 0);
            }
        }
        outcome
    }
}
