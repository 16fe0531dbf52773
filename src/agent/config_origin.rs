//! Keeps a default state folder with a config that has moved.
//!
//! That folder's name follows from the config's path, so each one records the config that it
//! belongs to. Before an agent begins a new folder, it looks at the others of its name.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::AgentError;
use crate::channel::stored_events;
use crate::storage::{Manifest, PathContext, atomic, quoted};

const RECORD_FILE: &str = "config.json";
const OTHER_AGENT: &str = "an agent of this name with another config path";

/// The config that a state folder belongs to, for a program whose state folders lie side by side
/// under names that follow from their configs' paths, as the command line's do.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ConfigOrigin {
    files: Vec<PathBuf>,
    /// The CRC-32 of the files' contents.
    checksum: u32,
}

/// The state folder of a stopped agent of the same name.
struct Sibling {
    folder: PathBuf,
    /// Release 0.1.0 recorded none.
    origin: Option<ConfigOrigin>,
}

impl ConfigOrigin {
    /// Reads the files of a config.
    pub fn of(files: &[PathBuf]) -> io::Result<Self> {
        let mut checksum = crc32fast::Hasher::new();
        // A pipe has been read already, and opening it again could wait for ever.
        for file in files.iter().filter(|file| file.is_file()) {
            checksum.update(&std::fs::read(file).cannot("read", file)?);
        }
        let files = files.iter().map(std::path::absolute).collect::<io::Result<_>>()?;
        Ok(Self { files, checksum: checksum.finalize() })
    }

    /// Notes in `state_dir` that it belongs to this config.
    pub fn record(&self, state_dir: &Path) -> io::Result<()> {
        atomic::write(&state_dir.join(RECORD_FILE), &serde_json::to_vec(self)?)
    }

    /// Renames the folder that this config had under another path to `state_dir`, if that is new.
    /// Fails if a folder with events or positions may be this config's, and that is not certain.
    pub fn adopt_state(&self, state_dir: &Path) -> Result<(), AgentError> {
        let mut siblings = Sibling::all(state_dir);
        if !state_dir.exists() {
            let is_same = |it: &ConfigOrigin| it.checksum == self.checksum;
            let moved = siblings
                .extract_if(.., |it| it.origin.as_ref().is_some_and(is_same) && it.is_orphan());
            let moved = Vec::from_iter(moved);
            if let [Sibling { folder, .. }] = &*moved {
                tracing::info!("the config has moved, so its state follows from {folder:?}");
                return Ok(std::fs::rename(folder, state_dir).cannot("rename", folder)?);
            }
            let may_be_ours = |it: &&Sibling| match &it.origin {
                Some(origin) => {
                    let is_related = is_same(origin) || self.shares_a_file(origin, it.is_orphan());
                    is_related && it.content().is_some() || it.is_orphan() && it.events() > 0
                }
                None => it.events() > 0,
            };
            if let Some(sibling) = moved.iter().chain(&siblings).find(may_be_ours) {
                return Err(AgentError::OrphanedState(sibling.refusal(state_dir)));
            }
        }
        for sibling in siblings
            .iter()
            .filter(|it| it.events() > 0 || it.origin.is_none() && !state_dir.exists())
        {
            if let Some(content) = sibling.content() {
                tracing::warn!(
                    "{OTHER_AGENT} left {content}; to go on from there, run with --state-dir {:?}",
                    sibling.folder
                );
            }
        }
        Ok(())
    }

    /// Warns if `default`, which the agent would use without its `state_dir`, has events or positions.
    pub fn warn_of_default(default: PathBuf, state_dir: &Path) {
        let is_new = !Manifest::exists(state_dir) && !is_in_use(&default);
        let default = Sibling { folder: default, origin: None };
        if let Some(content) = default.content().filter(|_| is_new) {
            tracing::warn!(
                "this config left {content} in {:?}, its default state folder",
                default.folder
            );
        }
    }

    /// If the other config `has_moved`, only the names of its files count.
    fn shares_a_file(&self, other: &Self, has_moved: bool) -> bool {
        let is_same =
            |a: &PathBuf, b: &PathBuf| a == b || has_moved && a.file_name() == b.file_name();
        self.files.iter().any(|ours| other.files.iter().any(|theirs| is_same(ours, theirs)))
    }
}

impl Sibling {
    fn all(state_dir: &Path) -> Vec<Self> {
        let folders = state_dir.parent().into_iter().flat_map(children);
        let stopped = folders.filter(|folder| folder != state_dir && !is_in_use(folder));
        let read = |folder: PathBuf| {
            let record = std::fs::read(folder.join(RECORD_FILE)).unwrap_or_default();
            Self { origin: serde_json::from_slice(&record).ok(), folder }
        };
        stopped.map(read).collect()
    }

    /// Whether its config is no longer where it was.
    fn is_orphan(&self) -> bool {
        self.origin.as_ref().is_some_and(|origin| !origin.files.iter().any(|file| file.exists()))
    }

    fn events(&self) -> u64 {
        children(&self.folder.join("channels")).map(|channel| stored_events(&channel, &[])).sum()
    }

    /// What it holds that an agent would miss.
    fn content(&self) -> Option<String> {
        let mut of_sources = children(&self.folder.join("sources")).flat_map(|it| children(&it));
        Some(match self.events() {
            0 => of_sources.find(|path| path.is_file()).map(|_| "its sources' positions".into())?,
            events => format!("{events} undelivered events"),
        })
    }

    fn refusal(&self, state_dir: &Path) -> String {
        let (theirs, ours) = (quoted(&self.folder), quoted(state_dir));
        format!(
            "{OTHER_AGENT} left {}. If this is the same agent, run\n  mv {theirs} {ours}\n\
             If it is another, which is to start afresh, run\n  mkdir -m 700 {ours}",
            self.content().unwrap_or_default()
        )
    }
}

fn is_in_use(state_dir: &Path) -> bool {
    std::fs::File::open(state_dir.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
