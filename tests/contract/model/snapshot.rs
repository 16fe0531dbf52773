//! A folder's files as a crash would leave them.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::files_in;

#[derive(PartialEq)]
pub(super) struct Snapshot(Vec<(PathBuf, Vec<u8>)>);

impl Snapshot {
    /// Reads the folder until two readings agree, since an agent may be writing to it.
    pub(super) fn take(folder: &Path) -> Self {
        let mut last = Self::read(folder);
        loop {
            let next = Self::read(folder);
            if next == last {
                return next;
            }
            last = next;
        }
    }

    /// Puts the files back, and no others. They keep their paths, because state may refer to them.
    pub(super) fn restore(self, folder: &Path) {
        fs::remove_dir_all(folder).unwrap();
        for (path, content) in self.0 {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
    }

    fn read(folder: &Path) -> Self {
        let read = |path| fs::read(&path).ok().map(|content| (path, content));
        Self(files_in(folder).into_iter().filter_map(read).collect())
    }
}
