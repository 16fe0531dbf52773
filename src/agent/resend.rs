//! Passes sources' dead letters through their processors again, when an operator asks for that.

use std::collections::HashSet;
use std::time::Duration;

use super::components::Running;
use super::stage::Stage;
use crate::lifecycle::ComponentKind;
use crate::runner::SourceRunner;

pub(super) const CHECK_INTERVAL: Duration = Duration::from_secs(2);

impl Stage {
    /// Lists one folder, so a source that has never stored anything costs no call and no wake.
    pub(super) fn resend_dead_letters(&self) {
        let _ = self.with_launcher(|launcher| {
            let Some(state_dir) = &launcher.state_dir else { return Ok(()) };
            let folders: HashSet<_> = state_dir.components(ComponentKind::Source).collect();
            if !folders.is_empty() {
                let has_state =
                    |name| folders.contains(&state_dir.component(ComponentKind::Source, name));
                let running = self.board.components.read();
                let sources = running.sources.iter().filter(|(name, _)| has_state(name));
                sources.for_each(|(_, source)| source.resend());
            }
            Ok(())
        });
    }
}

impl Running<SourceRunner> {
    /// Empties the source's outbox, unless that is under way.
    fn resend(&self) {
        let Some(Ok(mut letters)) = self.letters.clone().map(|it| it.try_lock_owned()) else {
            return;
        };
        let sender = self.runner.sender().clone();
        self.seat.arbiter.spawn(async move {
            while let Some(batch) = letters.next(usize::MAX).await
                && (batch.is_empty() || sender.send_safe(batch).await.is_ok())
            {
                letters.confirm().await;
            }
        });
    }
}
