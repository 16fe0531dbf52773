//! What state a component is in, how it says so, and how it is told what to do.

mod arrivals;
mod exit;
mod failure;
mod flow;
mod monitor;
mod redactor;
mod shutdown;
mod status;
mod supervisor;
mod tap;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use actix::Message;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::Instant;

pub use self::exit::Exit;
pub(crate) use self::failure::{Call, Failure, RunEnded, call, catch_panic, guard};
pub(crate) use self::flow::Waiting;
pub use self::monitor::Monitor;
pub(crate) use self::monitor::{Outage, Subscribers, now};
pub(crate) use self::redactor::Redactor;
pub(crate) use self::shutdown::ShutdownSignal;
pub use self::shutdown::{DeadlineExceeded, Phase, Shutdown};
pub use self::status::{ComponentStatus, Health, LastError};
pub(crate) use self::supervisor::{Restartable, Supervision, supervised};
pub use self::tap::{Sample, Tap};

/// The three kinds of component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ComponentKind {
    /// Produces events.
    Source,
    /// Holds events.
    Channel,
    /// Delivers events.
    Sink,
}

impl fmt::Display for ComponentKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Source => "source",
            Self::Channel => "channel",
            Self::Sink => "sink",
        })
    }
}

/// Where a component is in its life, by Flume's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LifecycleState {
    /// Not started yet.
    #[default]
    Idle,
    /// Running, or retrying after a fault.
    Start,
    /// Stopped, or ended by itself.
    Stop,
    /// Gave up.
    Error,
}

/// Something that happened to a component, as a message to
/// [subscribers](crate::Agent::subscribe).
#[derive(Clone, Debug, Message)]
#[rtype(result = "()")]
#[non_exhaustive]
pub struct LifecycleEvent {
    /// The kind of the component.
    pub kind: ComponentKind,
    /// Its name.
    pub name: Arc<str>,
    /// The run that this is about, counted from 1. Each start or restart begins a run.
    pub run: u64,
    /// What happened.
    pub change: Change,
}

/// What a [`LifecycleEvent`] reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// A run began.
    Started,
    /// A command exited. Its last lines are in the channels, and may not have left them yet.
    Exited(Exit),
    /// A command exited, and every line of that run is now safe. Behind a memory channel this
    /// comes after the sinks have had the run's last line.
    Drained(Exit),
    /// The next run begins after this pause.
    Restarting(Duration),
    /// The restart limit is reached, and the component is in [`LifecycleState::Error`].
    GaveUp,
    /// The component ended by itself, or was stopped.
    Stopped,
    /// A source has stopped or given up, and the sinks are done with its events. This is the last
    /// event about it, unless you restart it or add another of its name.
    Finished(Finish),
}

/// How a source has [finished](Change::Finished).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finish {
    /// The last exit, if the source is a command.
    pub exit: Option<Exit>,
    /// Whether all its events reached its required channels, and the sinks there have delivered or
    /// rejected them. If not, the source dropped some or set them aside, or a channel was closed or
    /// spilled first. A `forward` sink has delivered what is safe in the next channels.
    pub is_delivered: bool,
}

/// What a running source can be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Message)]
#[rtype(result = "()")]
#[non_exhaustive]
pub enum Control {
    /// Admit no more events. The source waits as it does for a full channel.
    Pause,
    /// Undo a pause.
    Resume,
    /// Cut a backoff or a restart throttle short.
    Wake,
    /// Stop the source cleanly and start it again, even if it has ended or given up.
    Restart,
}

/// Cuts a runner's backoff short, from any thread. A wake during a poll ends the next backoff.
#[derive(Clone, Debug, Default)]
pub struct Wakeup(Arc<Notify>);

impl Wakeup {
    /// Says that there may be something to do.
    pub fn wake(&self) {
        self.0.notify_one();
    }

    /// Waits for a wake.
    pub async fn woken(&self) {
        self.0.notified().await;
    }

    /// Whether `other` is a clone of this one.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Sleeps until `deadline`, or for ever.
pub(crate) async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
