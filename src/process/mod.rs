//! Child processes that leave nothing behind.
//!
//! Each command leads a new session. On Linux it also carries a mark that its descendants inherit,
//! which finds those that start sessions of their own. Together they are its *process tree*.
//!
//! - A child is reaped only once its tree is gone. Until then its id cannot be given to another
//!   process, so the group and the session with that id are certain to be ours. (Without `/proc`
//!   the tree is just the group, whose members hold the id.)
//! - A child is known to the watcher before its program starts.
//! - Nothing here installs a signal handler.

mod child;
mod command;
mod coprocess;
mod exec;
mod handle;
mod output;
mod platform;
mod reap;
mod settings;
mod signal;
mod stderr_tail;
#[cfg(test)]
mod tests;
mod tree;
mod watcher;

pub(crate) use child::Child;
pub(crate) use command::{CURSOR_VARIABLE, Command, Spawned};
pub(crate) use coprocess::Coprocess;
pub use exec::raise_descriptor_limit;
pub use handle::CommandHandle;
pub(crate) use output::Output;
pub use reap::{keep_exit_statuses, reap_orphans};
pub(crate) use settings::{CommandSettings, RestartSettings, numbered_args};
pub use signal::Signal;
pub(crate) use stderr_tail::StderrTail;
pub(crate) use watcher::Watcher;
