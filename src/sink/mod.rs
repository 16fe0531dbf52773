//! Sinks deliver events.
//!
//! Delivery has two steps, so that the slow one need not hold up the fast one. [`Sink::write`] makes
//! events visible, and [`Sink::sync`] makes all earlier writes durable. The runner goes on writing
//! while one sync is under way, and commits the takes when it ends. A sink that is done when its
//! write returns implements `write` alone.
//!
//! [`actor()`] makes a sink of an actor that is built by a factory and restarted, and the
//! `Recipient` of one that runs already is a sink too. [`typed()`] gives your code parsed values, and
//! [`stream()`] gives it the batches as a stream.

mod actor;
mod context;
mod exec;
mod file_roll;
mod forward;
mod group;
mod hdfs;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod logger;
mod null;
mod recipient;
mod rpc;
mod stdout;
mod stream;
mod typed;

use std::fmt;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use tokio::time::Instant;

pub use self::actor::{ActorSink, actor, event_actor, typed_actor};
pub use self::context::SinkContext;
pub use self::exec::Exec;
pub use self::file_roll::FileRoll;
pub use self::forward::Forward;
pub(crate) use self::group::{Alone, Rule};
pub use self::group::{Failover, LoadBalance, SinkProcessor};
pub use self::hdfs::Hdfs;
pub(crate) use self::hdfs::staged_files;
#[cfg(feature = "http")]
pub use self::http::{Http, HttpFormat};
#[cfg(feature = "kafka")]
pub use self::kafka::Kafka;
pub use self::logger::Logger;
pub use self::null::Null;
#[cfg(feature = "avro")]
pub use self::rpc::Avro;
pub use self::rpc::Thrift;
pub use self::stdout::Stdout;
pub use self::stream::{Deliveries, Delivery, StreamSink, stream};
pub use self::typed::{Record, Records, TypedSink, typed};
#[cfg(feature = "avro")]
pub use crate::codec::avro::container::AvroCodec;
pub use crate::codec::{Codec, Serializer};
use crate::config::{Build, Validator};
use crate::event::{Batch, BoxError, Cursor};
use crate::lifecycle::Call;
use crate::policy::RestartPolicy;

/// A sync that is under way. It gives the cursor that a durable channel is to store, if any.
pub type Syncing = LocalBoxFuture<'static, Result<Option<Cursor>, BoxError>>;

/// The error of a sync that has made only the first of its `events` durable. Those are committed.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct PartlySynced {
    pub(crate) events: usize,
    pub(crate) cause: BoxError,
}

/// Where events go. Only [`write`](Self::write) is required.
///
/// In an agent a sink has a thread of its own, so it may block, unless it says that it
/// [never does](SinkOptions::never_blocks). After an error or a panic, what was not delivered rolls
/// back, the sink is closed, and after a pause the same value is opened again.
///
/// ```
/// use flumix::{Batch, BoxError, Sink};
///
/// struct Count(usize);
///
/// impl Sink for Count {
///     async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
///         self.0 += batch.len();
///         Ok(())
///     }
/// }
/// ```
pub trait Sink: Send + 'static {
    /// Writes a batch. If that fails, it first removes what it wrote of the batch, where it can.
    ///
    /// The errors [`Rejected`](crate::DeliveryError::Rejected) and
    /// [`RejectedEvents`](crate::DeliveryError::RejectedEvents) are no failures: they make dead
    /// letters, and the sink stays open.
    fn write(&mut self, batch: &Batch) -> impl Future<Output = Result<(), BoxError>>;

    /// Prepares for writing. A sink that delivers exactly once cuts its output back to
    /// [`SinkContext::cursor`] here.
    fn open(&mut self, context: &SinkContext) -> impl Future<Output = Result<(), BoxError>> {
        let _ = context;
        async { Ok(()) }
    }

    /// Starts to make all earlier writes durable. More writes follow before the result is in.
    fn sync(&mut self) -> Syncing {
        Box::pin(async { Ok(None) })
    }

    /// How the runner is to feed this sink.
    fn options(&self) -> SinkOptions {
        SinkOptions::new()
    }

    /// The most events in the next write, for a sink that adapts to its peer. The
    /// [fixed limit](SinkOptions::batch_size) holds too.
    fn next_batch_size(&self) -> usize {
        usize::MAX
    }

    /// When [`roll`](Self::roll) is next to be called.
    fn roll_due(&self) -> Option<Instant> {
        None
    }

    /// Finishes the current output, such as a file. All that was written is committed by then.
    fn roll(&mut self) -> impl Future<Output = Result<(), BoxError>> {
        async { Ok(()) }
    }

    /// Hands on what is committed but not finished, such as files that wait for an upload, and says
    /// whether that is done. [`Agent::drain`](crate::Agent::drain) calls it until it is, whether or
    /// not the sink is open. Events may still come between two calls, so each should end soon.
    fn drain(&mut self, context: &SinkContext) -> impl Future<Output = Result<bool, BoxError>> {
        let _ = context;
        async { Ok(true) }
    }

    /// Says that a stop or a reload ends the sink by `deadline`, and that no write follows. It comes
    /// before the last syncs are awaited, so a sink whose peer waits for more input can end that here.
    /// It is called whether or not the sink is open.
    fn stop(&mut self, deadline: Instant) -> impl Future<Output = Result<(), BoxError>> {
        let _ = deadline;
        async { Ok(()) }
    }

    /// Ends the work that [`open`](Self::open) began. Every take is committed or rolled back by then.
    fn close(&mut self) -> impl Future<Output = Result<(), BoxError>> {
        async { Ok(()) }
    }
}

/// How a runner feeds its sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SinkOptions {
    pub(crate) batch_size: usize,
    pub(crate) sync_delay: Duration,
    pub(crate) acknowledged: bool,
    pub(crate) remote: bool,
    /// Whether it may stage files, of which an earlier run can have left some.
    pub(crate) stages: bool,
    pub(crate) never_blocks: bool,
    /// Whether opening it builds an actor. Such a sink stays open after an error that ends no run,
    /// so that the actor keeps its state.
    pub(crate) is_actor: bool,
}

impl SinkOptions {
    /// Batches of any size, each delivered by its write and synced at once.
    pub const fn new() -> Self {
        Self {
            batch_size: usize::MAX,
            sync_delay: Duration::ZERO,
            acknowledged: false,
            remote: false,
            stages: false,
            never_blocks: false,
            is_actor: false,
        }
    }

    /// The most events in one write.
    #[must_use]
    pub fn batch_size(self, events: usize) -> Self {
        Self { batch_size: events.max(1), ..self }
    }

    /// How long a write may wait for its sync to start, for a sink whose syncs are costly.
    #[must_use]
    pub const fn sync_delay(self, sync_delay: Duration) -> Self {
        Self { sync_delay, ..self }
    }

    /// Says that a write only sends, and that the sync waits for the peer to acknowledge. Until then
    /// even a memory channel keeps the events.
    #[must_use]
    pub const fn acknowledged(self) -> Self {
        Self { acknowledged: true, ..self }
    }

    /// Says that the sink waits on another machine, which may never answer. A reload then waits only
    /// briefly for it, and its successor sends again what was under way.
    #[must_use]
    pub const fn remote(self) -> Self {
        Self { remote: true, ..self }
    }

    /// Says that no call into the sink blocks its thread. In an agent it then shares a thread with
    /// other components, and needs none of its own.
    #[must_use]
    pub const fn never_blocks(self) -> Self {
        Self { never_blocks: true, ..self }
    }

    /// Applies a `batchSize` setting.
    fn limited_to(self, events: Option<std::num::NonZeroUsize>) -> Self {
        events.map_or(self, |events| self.batch_size(events.get()))
    }
}

impl Default for SinkOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// [`Sink`] in a form that can be boxed. `dynosaur` cannot derive this for a `'static` trait, and
/// `async-trait` would make every implementer use its attribute.
pub(crate) trait DynSink: Send {
    fn write<'a>(&'a mut self, batch: &'a Batch) -> Call<'a, ()>;
    fn open<'a>(&'a mut self, context: &'a SinkContext) -> Call<'a, ()>;
    fn sync(&mut self) -> Syncing;
    fn next_batch_size(&self) -> usize;
    fn roll_due(&self) -> Option<Instant>;
    fn roll(&mut self) -> Call<'_, ()>;
    fn drain<'a>(&'a mut self, context: &'a SinkContext) -> Call<'a, bool>;
    fn stop(&mut self, deadline: Instant) -> Call<'_, ()>;
    fn close(&mut self) -> Call<'_, ()>;
}

// Each call is made inside its future, where the runner catches panics.
impl<S: Sink> DynSink for S {
    fn write<'a>(&'a mut self, batch: &'a Batch) -> Call<'a, ()> {
        Box::pin(async { Sink::write(self, batch).await })
    }

    fn open<'a>(&'a mut self, context: &'a SinkContext) -> Call<'a, ()> {
        Box::pin(async { Sink::open(self, context).await })
    }

    fn sync(&mut self) -> Syncing {
        Sink::sync(self)
    }

    fn next_batch_size(&self) -> usize {
        Sink::next_batch_size(self)
    }

    fn roll_due(&self) -> Option<Instant> {
        Sink::roll_due(self)
    }

    fn roll(&mut self) -> Call<'_, ()> {
        Box::pin(async { Sink::roll(self).await })
    }

    fn drain<'a>(&'a mut self, context: &'a SinkContext) -> Call<'a, bool> {
        Box::pin(async { Sink::drain(self, context).await })
    }

    fn stop(&mut self, deadline: Instant) -> Call<'_, ()> {
        Box::pin(async move { Sink::stop(self, deadline).await })
    }

    fn close(&mut self) -> Call<'_, ()> {
        Box::pin(async { Sink::close(self).await })
    }
}

/// A sink of any type, ready for an agent.
pub struct BoxSink {
    pub(crate) sink: Box<dyn DynSink>,
    pub(crate) options: SinkOptions,
    /// Without one, a sink is restarted only after a panic.
    pub(crate) restart_policy: Option<RestartPolicy>,
    /// The source of its own agent that it forwards to.
    pub(crate) input: Option<String>,
}

impl BoxSink {
    /// Boxes a sink. A builder does this for any [`Sink`] that it is given.
    pub fn new(sink: impl Sink) -> Self {
        Self { options: sink.options(), sink: Box::new(sink), restart_policy: None, input: None }
    }
}

impl fmt::Debug for BoxSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoxSink").field("options", &self.options).finish_non_exhaustive()
    }
}

impl Build<Self> for BoxSink {
    fn build(self, _: &mut Validator<'_>) -> Self {
        self
    }
}

impl<S: Sink> Build<BoxSink> for S {
    fn build(self, _: &mut Validator<'_>) -> BoxSink {
        BoxSink::new(self)
    }
}
