//! The signals that a command can be sent.

use rustix::process::Signal as Raw;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A signal to send to a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Signal {
    /// The usual request to end.
    #[serde(alias = "SIGTERM")]
    Term,
    /// What Ctrl-C sends.
    #[serde(alias = "SIGINT")]
    Int,
    /// What a closing terminal sends.
    #[serde(alias = "SIGHUP")]
    Hup,
    /// A request to end, by default with a core dump.
    #[serde(alias = "SIGQUIT")]
    Quit,
    /// The first signal whose meaning is up to the program.
    #[serde(alias = "SIGUSR1")]
    Usr1,
    /// The second signal whose meaning is up to the program.
    #[serde(alias = "SIGUSR2")]
    Usr2,
    /// Ends the program at once, with no chance to clean up.
    #[serde(alias = "SIGKILL")]
    Kill,
}

impl Signal {
    pub(super) fn raw(self) -> Raw {
        match self {
            Self::Term => Raw::TERM,
            Self::Int => Raw::INT,
            Self::Hup => Raw::HUP,
            Self::Quit => Raw::QUIT,
            Self::Usr1 => Raw::USR1,
            Self::Usr2 => Raw::USR2,
            Self::Kill => Raw::KILL,
        }
    }
}
