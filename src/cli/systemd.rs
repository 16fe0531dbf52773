//! Notifies systemd of the agent's state. Without systemd, these functions do nothing.

use sd_notify::NotifyState;

pub(super) fn ready() {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
}

pub(super) fn reloading() {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        let _ = sd_notify::notify(&[NotifyState::Reloading, now]);
    }
}

pub(super) fn stopping() {
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
}

/// Pings systemd's watchdog, if it is enabled, whenever `is_alive` returns true.
pub(super) async fn ping_watchdog(is_alive: impl AsyncFn() -> bool) {
    while let Some(timeout) = sd_notify::watchdog_enabled() {
        if is_alive().await {
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        }
        tokio::time::sleep(timeout / 3).await;
    }
}
