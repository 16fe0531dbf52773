//! The filesystem as a trait, so that a test can cut the power.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{PathContext, Presence, atomic, sync_dir};

/// A file's content is durable once the file is synced, and its name once its folder is.
pub(crate) trait Disk: Send + Sync {
    /// Opens a file for reading.
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    /// Opens a file for writing too. If it is missing, it is created for the owner alone.
    fn open_writable(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    /// The files in a folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    fn free_bytes(&self, folder: &Path) -> io::Result<u64>;
}

pub(crate) trait DiskFile: Send {
    fn length(&self) -> io::Result<u64>;
    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>>;
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, length: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn path(&self) -> &Path;
    /// Whether its path still leads to it. If not, the next start would not find what it holds.
    fn is_in_place(&self) -> bool;
    /// Durably puts a copy of the file at its path, and goes on with that copy.
    fn copy_back(&mut self) -> io::Result<()>;
}

pub(crate) struct RealDisk;

struct RealFile(File, PathBuf);

fn open_writable(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600).open(path).cannot("open", path)
}

impl Disk for RealDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(RealFile(File::open(path).cannot("open", path)?, path.to_owned())))
    }

    fn open_writable(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(RealFile(open_writable(path)?, path.to_owned())))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let entries = fs::read_dir(folder).cannot("list", folder)?;
        entries.map(|entry| Ok(entry.cannot("list", folder)?.path())).collect()
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path).cannot("remove", path)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        sync_dir(folder)
    }

    fn free_bytes(&self, folder: &Path) -> io::Result<u64> {
        let volume = rustix::fs::statvfs(folder).map_err(io::Error::from);
        volume
            .map(|volume| volume.f_bavail.saturating_mul(volume.f_frsize))
            .cannot("inspect", folder)
    }
}

impl DiskFile for RealFile {
    fn length(&self) -> io::Result<u64> {
        Ok(self.0.metadata().cannot("inspect", &self.1)?.len())
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, offset).cannot("read", &self.1)?;
        Ok(bytes)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, offset).cannot("write to", &self.1)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.0.set_len(length).cannot("cut back", &self.1)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data().cannot("sync", &self.1)
    }

    fn path(&self) -> &Path {
        &self.1
    }

    fn is_in_place(&self) -> bool {
        matches!(Presence::of(&self.0, &self.1), Ok(Presence::InPlace))
    }

    fn copy_back(&mut self) -> io::Result<()> {
        let mut file = &self.0;
        atomic::write_with(&self.1, |out| {
            out.get_ref().set_permissions(file.metadata()?.permissions())?;
            file.rewind()?;
            io::copy(&mut file, out).map(drop)
        })?;
        self.0 = File::options().read(true).write(true).open(&self.1).cannot("open", &self.1)?;
        Ok(())
    }
}
