//! Reloads the config on SIGHUP, on request, and when its files change.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::service;
use super::target::Target;
use crate::{Agent, BoxError, Changes};

/// Reads the agent's config again, and applies it.
#[derive(Clone)]
pub(super) struct Reloader {
    pub(super) agent: Agent,
    pub(super) target: Target,
    /// Held during a reload.
    pub(super) busy: Arc<Mutex<()>>,
    /// Cancelled by a drain, which a reload could rob of the sink that it waits for.
    pub(super) draining: CancellationToken,
}

impl Reloader {
    /// Logs the outcome, and gives it as text for whoever asked.
    pub(super) async fn reload(&self) -> Result<String, String> {
        let _busy = self.busy.lock().await;
        service::reloading();
        let outcome = self.apply().await;
        service::ready();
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
        Ok(self.agent.reload(self.target.config()?).await?)
    }

    pub(super) async fn on_signal(self, mut hangup: Signal) {
        while hangup.recv().await.is_some() {
            let _ = self.reload().await;
        }
    }

    /// Reloads once the files differ from `loaded` and have then stayed the same for one `interval`,
    /// so that a save which is under way is not taken for the new config.
    pub(super) async fn on_change(self, mut loaded: Versions, interval: Duration) {
        let mut seen = loaded.clone();
        loop {
            tokio::time::sleep(interval.max(Duration::from_millis(10))).await;
            let before = std::mem::replace(&mut seen, Versions::of(&self.target));
            if seen == before && seen != loaded {
                loaded = before;
                let _ = self.reload().await;
            }
        }
    }
}

/// Tells one state of the config's files from another. Symlinks are followed.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Versions(Vec<Option<[i64; 4]>>);

impl Versions {
    pub(super) fn of(target: &Target) -> Self {
        let version = |path: &Path| {
            let file = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
            Some([
                file.ino().cast_signed(),
                file.len().cast_signed(),
                file.ctime(),
                file.ctime_nsec(),
            ])
        };
        Self(target.files().iter().flatten().map(|path| version(path)).collect())
    }
}
