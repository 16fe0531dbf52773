//! `flumix state`.

use std::process::ExitCode;

use super::locator::AgentLocator;
use super::print;
use crate::BoxError;
use crate::agent::StateFolder;
use crate::lifecycle::ComponentKind;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Give a component's events and positions to one of another name
    Move {
        /// The kind of both
        kind: Kind,
        /// The name that it had
        old: String,
        /// The name that the config has now
        new: String,
        #[command(flatten)]
        agent: AgentLocator,
    },
    /// Delete a component's events, positions and dead letters from the state folder
    Discard {
        /// Its kind
        kind: Kind,
        /// Its name
        #[arg(id = "component", value_name = "NAME")]
        name: String,
        #[command(flatten)]
        agent: AgentLocator,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Kind {
    Source,
    Channel,
    Sink,
}

impl From<Kind> for ComponentKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Source => Self::Source,
            Kind::Channel => Self::Channel,
            Kind::Sink => Self::Sink,
        }
    }
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode, BoxError> {
        match self {
            Self::Move { kind, old, new, agent } => {
                StateFolder::open(&agent.state_dir()?)?.rename(kind.into(), &old, &new)?;
                print(format_args!("`{new}` has the state of `{old}`\n"))
            }
            Self::Discard { kind, name, agent } => {
                StateFolder::open(&agent.state_dir()?)?.discard(kind.into(), &name)?;
                print(format_args!("the state of `{name}` is discarded\n"))
            }
        }
    }
}
