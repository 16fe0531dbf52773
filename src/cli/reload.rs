//! Reloads the config on SIGHUP, on request, and when its files change.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::config_flags::ConfigFlags;
use super::systemd;
use crate::agent::{Changes, ConfigOrigin};
use crate::{Agent, BoxError};

/// Reads the agent's config again, and applies it.
#[derive(Clone)]
pub(super) struct Reloader {
    pub(super) agent: Agent,
    pub(super) config_flags: ConfigFlags,
    /// Held during a reload.
    pub(super) reload_lock: Arc<Mutex<()>>,
    /// Cancelled when a drain begins. Reloads are then refused, since one could remove a sink that the
    /// drain waits for.
    pub(super) draining: CancellationToken,
    /// The state folder, if it follows from the config's path.
    pub(super) default_state_dir: Option<PathBuf>,
}

impl Reloader {
    /// Reloads, logs the outcome, and returns the same text for `flumix reload` to print.
    pub(super) async fn reload(&self) -> Result<String, String> {
        let _guard = self.reload_lock.lock().await;
        systemd::reloading();
        let outcome = self.apply().await;
        systemd::ready();
        let outcome = outcome
            .map(|changes| format!("reloaded: {changes}"))
            .map_err(|error| format!("not reloaded, so the agent runs as before:\n{error}"));
        outcome
            .inspect(|text| tracing::info!("{text}"))
            .inspect_err(|text| tracing::error!("{text}"))
    }

    async fn apply(&self) -> Result<Changes, BoxError> {
        if self.draining.is_cancelled() {
            return Err("the agent is draining, so it takes no new config".into());
        }
        let changes = self.agent.reload(self.config_flags.config()?).await?;
        self.record_origin();
        Ok(changes)
    }

    /// Notes the running config in the default state folder, which can then follow it if it moves.
    pub(super) fn record_origin(&self) {
        let Some(state_dir) = &self.default_state_dir else { return };
        let record =
            || Ok::<_, BoxError>(ConfigOrigin::of(&self.config_flags.files()?)?.record(state_dir)?);
        if let Err(error) = record() {
            tracing::warn!("{error}; if the config moves, its state will not follow");
        }
    }

    pub(super) async fn on_signal(self, mut hangup: Signal) {
        while hangup.recv().await.is_some() {
            let _ = self.reload().await;
        }
    }

    /// Reloads once the files differ from `loaded` and have then stayed the same for one `interval`,
    /// so that a save which is under way is not taken for the new config.
    pub(super) async fn on_change(self, mut loaded: FileVersions, interval: Duration) {
        let mut seen = loaded.clone();
        loop {
            tokio::time::sleep(interval.max(Duration::from_millis(10))).await;
            let before = std::mem::replace(&mut seen, FileVersions::of(&self.config_flags));
            if seen == before && seen != loaded {
                loaded = before;
                let _ = self.reload().await;
            }
        }
    }
}

/// The path, inode, length and change time of each config file, to detect edits. Symlinks are followed.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct FileVersions(Vec<(PathBuf, Option<[i64; 4]>)>);

impl FileVersions {
    pub(super) fn of(config_flags: &ConfigFlags) -> Self {
        let version = |path: &Path| {
            let file = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
            Some([
                file.ino().cast_signed(),
                file.len().cast_signed(),
                file.ctime(),
                file.ctime_nsec(),
            ])
        };
        Self(
            config_flags
                .files()
                .iter()
                .flatten()
                .map(|path| (path.clone(), version(path)))
                .collect(),
        )
    }
}
