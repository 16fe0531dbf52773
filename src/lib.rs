//! Collects logs and events with Apache Flume's model, as actix actors.
//!
//! A [source] puts [`Event`]s into [channel]s, and a [sink] takes them out in transactions. An
//! [`Agent`] runs these, supervises them, and slows a source rather than drop its events.
//!
//! ```
//! use flumix::{Agent, Event, channel::Memory, sink::FileRoll, source::Input};
//!
//! # #[actix::main] async fn main() -> Result<(), flumix::BoxError> {
//! # let folder = tempfile::tempdir()?;
//! # let folder = folder.path();
//! let agent = Agent::builder()
//!     .source("app", Input::new(), "queue")
//!     .channel("queue", Memory::new())
//!     .sink("files", FileRoll::new(folder), "queue")
//!     .start()
//!     .await?;
//!
//! agent.sender("app")?.send(Event::new("hello")).await?;
//! assert_eq!(agent.shutdown().await.delivered, 1);
//! # Ok(()) }
//! ```
//!
//! | To | See |
//! |---|---|
//! | send events | [`EventSender`], [`ChannelProcessor`], [`Source::stream`] |
//! | receive events | [`sink`], [`sink::actor`], [`sink::typed`], [`sink::stream`] |
//! | run a command | [`source::Exec`] |
//! | write a component | [`PollableSource`], [`Source::actor`], [`Interceptor`], [`Sink`], [`channel::Channel`] |
//! | wire actors by hand | [`runner`] |
//! | use a config | [`Config`], [`AgentBuilder::config`], [`Types`] |
//! | watch and steer | [`Agent`], [`Director`], [`LifecycleEvent`], [`metrics`] |
//! | test | [`testkit`] |

#[cfg(feature = "http")]
pub mod admin;
pub mod agent;
pub mod channel;
#[cfg(feature = "cli")]
pub mod cli;
mod codec;
pub mod config;
pub mod dead_letter;
mod env;
pub mod event;
mod host;
#[cfg(feature = "kafka")]
mod kafka;
pub mod lifecycle;
#[cfg(feature = "tracing-layer")]
mod log_pipe;
pub mod metrics;
pub mod net;
mod pattern;
pub mod policy;
pub mod process;
pub mod processor;
pub mod runner;
mod setters;
pub mod sink;
pub mod source;
mod storage;
pub mod testkit;

pub use self::agent::{
    AddChannel, AddSink, AddSource, Agent, AgentBuilder, AgentError, ControlSource, Director,
    GetStatus, Reload, RemoveChannel, RemoveSink, RemoveSource, Subscribe, Types,
};
pub use self::config::Config;
pub use self::event::{Batch, BoxError, DeliveryError, Event, EventId, Receipt};
pub use self::lifecycle::{Change, Control, LifecycleEvent, Monitor};
#[cfg(feature = "tracing-layer")]
pub use self::log_pipe::LogPipe;
pub use self::policy::{Restart, RestartPolicy};
pub use self::processor::{ChannelProcessor, EventSender, Interceptor, Route, interceptor};
pub use self::sink::Sink;
pub use self::source::{PollableSource, Source};

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingGuide;
