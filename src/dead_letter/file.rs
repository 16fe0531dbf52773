//! Dead letters as an operator sees them, from outside the agent.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::folder::Folder;
use crate::storage::{Manifest, PathContext};

/// The file of one source's or sink's dead letters. It can be used while the agent runs.
#[derive(Clone, Debug)]
pub struct DeadLetterFile {
    component: String,
    folder: Folder,
}

impl DeadLetterFile {
    /// Finds the dead-letter files in an agent's state folder.
    pub fn find(state_dir: impl AsRef<Path>) -> io::Result<Vec<Self>> {
        Self::find_where(state_dir.as_ref(), |folder| {
            folder.letters().try_exists().cannot("read", &folder.letters())
        })
    }

    /// The components whose dead letters wait to be sent after a [`resend`](Self::resend), each
    /// with the folder that holds them.
    pub fn outboxes(state_dir: impl AsRef<Path>) -> io::Result<Vec<(String, PathBuf)>> {
        let found = Self::find_where(state_dir.as_ref(), |folder| Ok(folder.is_resending()))?;
        Ok(found.into_iter().map(|it| (it.component, it.folder.outbox())).collect())
    }

    fn find_where(
        state_dir: &Path,
        wanted: fn(&Folder) -> io::Result<bool>,
    ) -> io::Result<Vec<Self>> {
        fs::metadata(state_dir).cannot("read the state folder", state_dir)?;
        let manifest = Manifest::load(state_dir)?;
        let mut files = Vec::new();
        for kind in ["sources", "channels", "sinks"].map(|kind| state_dir.join(kind)) {
            if !kind.try_exists().cannot("read", &kind)? {
                continue;
            }
            for entry in fs::read_dir(&kind).cannot("read", &kind)? {
                let path = entry?.path();
                let component = kind.strip_prefix(state_dir).unwrap_or(&kind);
                let component = format!("{}/{}", component.display(), manifest.name(&path));
                let folder = Folder::of_component(path);
                if wanted(&folder)? {
                    files.push(Self { component, folder });
                }
            }
        }
        files.sort_by(|a, b| a.component.cmp(&b.component));
        Ok(files)
    }

    /// The component that the dead letters belong to, such as `sinks/archive`.
    pub fn component(&self) -> &str {
        &self.component
    }

    /// Where the file is.
    pub fn path(&self) -> PathBuf {
        self.folder.letters()
    }

    /// Counts the dead letters in the file.
    pub fn count(&self) -> io::Result<u64> {
        let path = self.path();
        let mut lines = BufReader::new(File::open(&path).cannot("read", &path)?).split(b'\n');
        lines.try_fold(0, |count, line| Ok(count + u64::from(!line?.trim_ascii().is_empty())))
    }

    /// Has the component send the dead letters again: within seconds if the agent runs, or else at
    /// its start.
    pub fn resend(self) -> io::Result<()> {
        self.folder.move_to_outbox()
    }
}
