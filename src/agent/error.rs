//! What can go wrong when an agent is started or given an order.

use std::fmt;

use crate::config::ConfigError;
use crate::event::BoxError;
use crate::lifecycle::ComponentKind;

/// Why an agent did not start, or did not carry out an order.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    /// The config or the wiring has mistakes. Nothing was started or changed.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The state folder is in use or cannot be created, or a thread cannot be started.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// A channel could not be opened.
    #[error("cannot open channel {name}: {cause}")]
    #[non_exhaustive]
    Channel {
        /// The channel's name.
        name: String,
        /// What it reported.
        cause: BoxError,
    },
    /// The state folder holds events or positions of a component that the config no longer has, and
    /// it is not clear whose they are now. [`StateFolder`](super::StateFolder) settles that.
    #[error("{0}")]
    OrphanedState(String),
    /// A step of a reload took longer than a stop may. Nothing has changed.
    #[error("{what} took more than {limit:?}; it goes on in the background, so reload again later")]
    #[non_exhaustive]
    TimedOut {
        /// The step.
        what: &'static str,
        /// The agent's stop timeout.
        limit: std::time::Duration,
    },
    /// A drain cannot end, since the sink of this name has given up and its channel has events.
    #[error("the sink `{0}` has given up, so its channel cannot be drained")]
    SinkGaveUp(String),
    /// There is no source of this name.
    #[error("there is no source called `{0}`; `Agent::status` lists those that there are")]
    UnknownSource(String),
    /// There is no channel of this name.
    #[error("there is no channel called `{0}`; `Agent::status` lists those that there are")]
    UnknownChannel(String),
    /// There is no sink of this name.
    #[error("there is no sink called `{0}`; `Agent::status` lists those that there are")]
    UnknownSink(String),
    /// A component cannot be added, since a running one of its kind has that name.
    #[error("there is already a {kind} called `{name}`")]
    #[non_exhaustive]
    DuplicateName {
        /// The kind of the component.
        kind: ComponentKind,
        /// The name.
        name: String,
    },
    /// A component cannot be removed, since another one needs it.
    #[error("{kind} {name} cannot be removed, since {user} needs it")]
    #[non_exhaustive]
    InUse {
        /// The kind of the component.
        kind: ComponentKind,
        /// Its name.
        name: String,
        /// What needs it, such as `sink files`.
        user: String,
    },
    /// The agent has stopped, or is stopping.
    #[error("the agent has stopped; start a new one")]
    Stopped,
}

impl AgentError {
    pub(super) fn in_use(kind: ComponentKind, name: &str, user: impl fmt::Display) -> Self {
        Self::InUse { kind, name: name.to_owned(), user: user.to_string() }
    }
}

/// The same as `Display`, so that `?` in `main` prints something that reads well.
impl fmt::Debug for AgentError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<actix::MailboxError> for AgentError {
    fn from(_: actix::MailboxError) -> Self {
        Self::Stopped
    }
}
