//! The end of a source, and the last lifecycle event about it.

use actix::{ArbiterHandle, System};
use tokio::sync::oneshot;

use crate::lifecycle::{Change, Finish, LifecycleState, Monitor};
use crate::metrics::{DROPPED, SET_ASIDE};
use crate::policy::RestartDecision;
use crate::processor::{EventSender, WhenIdle};

/// Announces that the source behind `sender` has stopped, unless it had ended already.
pub(crate) fn announce_stop(sender: &EventSender) {
    if sender.env().monitor.stop() {
        finish_when_delivered(sender.clone());
    }
}

/// Announces the source's end, if `decision` is for no further run.
pub(super) fn announce_decision(sender: &EventSender, decision: RestartDecision) {
    match decision {
        RestartDecision::RunAfter(_) => {}
        RestartDecision::Finish => announce_stop(sender),
        RestartDecision::GiveUp => {
            give_up(sender, "it was restarted as often as `restartLimit` allows")
        }
    }
}

/// Has the source give up if `arbiter`, on which it runs, stops before it has finished.
pub(super) fn watch_arbiter(sender: EventSender, arbiter: &ArbiterHandle) {
    let (mut alive, stopped) = oneshot::channel::<()>();
    arbiter.spawn(async move { alive.closed().await });
    actix_rt::spawn(async move {
        let monitor = &sender.env().monitor;
        tokio::select! {
            _ = monitor.finished() => {}
            _ = stopped => {
                if matches!(monitor.state(), LifecycleState::Idle | LifecycleState::Start) {
                    give_up(&sender, "the arbiter that it ran on has stopped");
                }
            }
        }
    });
}

fn give_up(sender: &EventSender, reason: &str) {
    sender.env().monitor.give_up(reason);
    finish_when_delivered(sender.clone());
}

/// Announces the end of a source that has not answered its shutdown, and so cannot do that itself.
pub(crate) fn announce_abandoned(monitor: &Monitor) {
    if monitor.stop() {
        announce_finish(monitor, false);
    }
}

/// The wait is on the system's own arbiter, since a removed source's thread ends before it does.
fn finish_when_delivered(sender: EventSender) {
    let env = sender.env().clone();
    let (run, finishing) = (env.monitor.run(), env.monitor.subscribers().finishing.clone());
    System::current().arbiter().spawn(finishing.track_future(async move {
        // A processor that is gone has nothing left either.
        let _ = sender.processor().send(WhenIdle).await;
        let targets = sender.targets();
        drop(sender);
        let channels = futures::future::join_all(targets.required().map(|it| it.until_delivered()));
        let is_delivered = !channels.await.contains(&false);
        env.announcements.close();
        env.announcements.wait().await;
        if env.monitor.run() == run {
            let status = env.monitor.status();
            let turned_away = status.counter(DROPPED) + status.counter(SET_ASIDE);
            announce_finish(&env.monitor, is_delivered && turned_away == 0);
        }
    }));
}

fn announce_finish(monitor: &Monitor, is_delivered: bool) {
    monitor.announce(Change::Finished(Finish { exit: monitor.status().last_exit, is_delivered }));
}
