//! The agent's state folder, which holds all state for which Flume has no path setting.

use std::io;
use std::path::{Path, PathBuf};

use super::{Lock, create_private_dir};
use crate::lifecycle::ComponentKind;

/// A state folder, locked against other agents for as long as this value lives.
#[derive(Debug)]
pub(crate) struct StateDir {
    path: PathBuf,
    _lock: Lock,
}

impl StateDir {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        create_private_dir(path)?;
        let refusal = format_args!(
            "another agent is using the state folder {path:?}; \
             stop that one, or give this one a folder of its own"
        );
        let _lock = Lock::on_file(&path.join("lock"), refusal)?;
        Ok(Self { path: std::path::absolute(path)?, _lock })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The folder of the component with this [stored name](super::manifest), which it creates when it has something to keep.
    pub(crate) fn component(&self, kind: ComponentKind, name: &str) -> PathBuf {
        self.path.join(format!("{kind}s")).join(Self::escape(name))
    }

    /// The folders that components of one kind have created.
    pub(crate) fn components(&self, kind: ComponentKind) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = std::fs::read_dir(self.component(kind, "")).into_iter().flatten();
        entries.flatten().map(|entry| entry.path())
    }

    /// Turns any name into one harmless path segment. Different names stay different.
    pub(crate) fn escape(name: &str) -> String {
        let mut segment = String::new();
        for byte in name.bytes() {
            match byte {
                b'-' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => segment.push(byte.into()),
                _ => segment += &format!("%{byte:02X}"),
            }
        }
        segment
    }

    /// The inverse of [`escape`](Self::escape).
    pub(crate) fn unescape(segment: &str) -> String {
        let mut parts = segment.split('%');
        let mut name = Vec::from(parts.next().unwrap_or_default());
        for (digits, rest) in parts.filter_map(|part| part.split_at_checked(2)) {
            name.extend(u8::from_str_radix(digits, 16));
            name.extend(rest.as_bytes());
        }
        String::from_utf8_lossy(&name).into_owned()
    }
}
