//! Puts components together and runs them.
//!
//! An [`AgentBuilder`] and the config that it is given become one checked `Plan`. A start applies
//! that plan to an empty agent, on a thread of the agent's own, where the [`Director`] then takes
//! orders until the stop. [`Agent`] is the handle on all this.

mod apply;
mod builder;
mod builtin;
mod components;
mod difference;
mod director;
mod drain;
mod dry_run;
mod error;
mod groups;
mod handle;
mod launcher;
mod leftovers;
mod load;
mod outline;
mod plan;
mod report;
mod resend;
mod route;
mod stage;
mod stop;
mod succession;
mod tap;
mod threads;
mod types;

pub use self::builder::AgentBuilder;
pub use self::difference::Changes;
pub use self::director::{
    AddSource, ControlSource, Director, GetStatus, Reload, RemoveSource, Subscribe,
};
pub use self::dry_run::{DryRun, Fate};
pub use self::error::AgentError;
pub use self::handle::Agent;
pub use self::outline::Outline;
pub use self::report::{AgentStatus, ShutdownReport};
pub use self::route::Route;
#[cfg(feature = "tracing-layer")]
pub(crate) use self::threads::is_agent_thread;
pub use self::types::Types;
