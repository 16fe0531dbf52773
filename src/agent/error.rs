//! What can go wrong when an agent is started or given an order.

use std::fmt;

use crate::config::ConfigError;
use crate::event::BoxError;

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
    /// A step of a reload took longer than a stop may. Nothing has changed.
    #[error("{what} took more than {limit:?}; it goes on in the background, so reload again later")]
    #[non_exhaustive]
    TimedOut {
        /// The step.
        what: &'static str,
        /// The agent's stop timeout.
        limit: std::time::Duration,
    },
    /// There is no source of this name.
    #[error("there is no source called `{0}`; `Agent::status` lists those that there are")]
    UnknownSource(String),
    /// The agent has stopped, or is stopping.
    #[error("the agent has stopped; start a new one")]
    Stopped,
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
