//! The paths that a source cannot use at present. Each is reported once, and shows in its health.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use crate::lifecycle::Monitor;
use crate::metrics::READ_FAILURES;

pub(crate) struct PathErrors {
    monitor: Monitor,
    /// The error for each path. An error in saving positions is kept under the empty path, so
    /// that it is not pruned when the position file is missing.
    paths: BTreeMap<PathBuf, String>,
}

impl PathErrors {
    pub(crate) fn new(monitor: &Monitor) -> Self {
        Self { monitor: monitor.clone(), paths: BTreeMap::new() }
    }

    /// Records the error in `outcome` for `path`, or clears that path's error and returns the value.
    pub(crate) fn check<T>(&mut self, path: &Path, outcome: Result<T, impl Display>) -> Option<T> {
        match &outcome {
            Ok(_) if self.paths.remove(path).is_some() => self.update_health(),
            Ok(_) => {}
            Err(error) => {
                if self.paths.insert(path.to_owned(), error.to_string()).is_none() {
                    self.monitor.counter(READ_FAILURES).increment();
                    self.monitor.fault(error);
                }
            }
        }
        outcome.ok()
    }

    /// Like [`check`](Self::check), for a write of the positions. Tells whether it worked.
    pub(crate) fn check_save(&mut self, outcome: io::Result<()>) -> bool {
        self.check(Path::new(""), outcome).is_some()
    }

    /// Drops the errors of paths that no longer exist.
    pub(crate) fn prune(&mut self) {
        let before = self.paths.len();
        self.paths
            .retain(|path, _| path.as_os_str().is_empty() || path.try_exists().unwrap_or(true));
        if self.paths.len() < before {
            self.update_health();
        }
    }

    fn update_health(&self) {
        match self.paths.values().next() {
            Some(error) => self.monitor.fault(error),
            None => self.monitor.recover(),
        }
    }
}
