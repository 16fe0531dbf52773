//! The actors that drive sources and sinks. They run on any arbiter, with no [`Agent`](crate::Agent).
//!
//! ```
//! use std::time::Duration;
//! use actix::Actor;
//! use flumix::runner::{Shutdown, SinkRunner, SourceRunner};
//! use flumix::{ChannelProcessor, Event, channel::Memory, source::Exec, testkit::CollectingSink};
//!
//! # #[actix::main] async fn main() -> Result<(), flumix::BoxError> {
//! let queue = Memory::new().open()?;
//! let processor = ChannelProcessor::new(queue.clone()).start();
//! processor.send(Event::new("hello")).await??;
//!
//! let collected = CollectingSink::new();
//! let source = SourceRunner::for_source(Exec::shell("echo world"), processor)?.start();
//! let sink = SinkRunner::new(collected.clone(), queue)?.start();
//! collected.wait_for(2).await;
//!
//! source.send(Shutdown::within(Duration::from_secs(5))).await??;
//! sink.send(Shutdown::within(Duration::from_secs(5))).await??;
//! assert_eq!(collected.bodies(), ["hello", "world"]);
//! # Ok(()) }
//! ```
//!
//! `start` and `start_in_arbiter` put each runner under an `actix::Supervisor`, which restarts its
//! component by a [`RestartPolicy`](crate::RestartPolicy). A runner goes on until it is sent
//! [`Shutdown`], even if its address is dropped. It also handles [`Control`](crate::Control).
//!
//! A sink or a pollable source may block its thread. Give such a one an `Arbiter` of its own, as an
//! agent does.

mod delivery;
mod event_driven;
mod finish;
mod group;
mod poison;
mod poll_loop;
mod pollable;
mod polled_source;
mod rejection;
mod sink;
mod source;

pub use self::event_driven::EventDrivenSourceRunner;
pub(crate) use self::finish::{announce_abandoned, announce_stop};
pub(crate) use self::group::GroupMember;
pub use self::pollable::PollableSourceRunner;
pub(crate) use self::sink::DrainSink;
pub use self::sink::SinkRunner;
pub use self::source::SourceRunner;
pub use crate::env::Env;
pub use crate::lifecycle::{DeadlineExceeded, Phase, Shutdown};
