//! Puts components together and runs them.
//!
//! An [`AgentBuilder`] and the config that it is given become one checked plan. The [`Director`]
//! applies that plan to an empty topology, with the same [runners](crate::runner) that you can start
//! yourself, and then takes orders until the shutdown. [`Agent`] is the handle on all this.

mod actor;
mod builder;
mod chains;
mod components;
mod config_origin;
mod drain;
mod dry_run;
mod error;
mod handle;
mod membership;
mod orphaned_state;
mod plan;
mod prometheus;
mod registry;
mod reload;
mod renames;
mod shutdown;
mod state_folder;
mod status;
mod threads;
mod topology;

pub use self::actor::{ControlSource, Director, GetStatus, Reload, Subscribe};
pub use self::builder::AgentBuilder;
pub use self::config_origin::ConfigOrigin;
pub use self::dry_run::{DryRun, DryRunOutcome};
pub use self::error::AgentError;
pub use self::handle::Agent;
pub use self::membership::{
    AddChannel, AddSink, AddSource, RemoveChannel, RemoveSink, RemoveSource,
};
pub use self::plan::{Changes, CheckReport};
pub use self::registry::Types;
pub use self::state_folder::StateFolder;
pub use self::status::{AgentStatus, ShutdownReport};
#[cfg(feature = "tracing-layer")]
pub(crate) use self::threads::is_agent_thread;
