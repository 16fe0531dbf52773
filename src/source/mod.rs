//! Sources produce events.
//!
//! A *pollable* source is asked for events, again and again, by a runner that backs off when there
//! are none: implement [`PollableSource`]. An *event-driven* source sends events when it has them:
//! wrap an actor in [`Source::actor`], or a stream in [`Source::stream`]. For events that your
//! application sends itself there is [`Input`].
//!
//! # Positions
//!
//! A source that can read its input again puts each batch with a [`Mark`], through
//! [`PollContext::put_marked`], and moves its saved position only in [`PollableSource::advance`].
//! Nothing is then lost, whatever crashes. Durable channels store the marks with the events, so a
//! source that also starts from [`PollContext::resume_points`] repeats nothing either.

mod actor;
mod context;
mod exec;
#[cfg(feature = "tail")]
mod files;
mod input;
#[cfg(feature = "kafka")]
mod kafka;
mod line_reader;
mod network;
mod positions;
mod progress;
mod seq;
#[cfg(feature = "tail")]
mod spooldir;
mod stdin;
mod stream;
mod stress;
#[cfg(feature = "tail")]
mod taildir;

use std::fmt;
use std::time::Duration;

use actix::ArbiterHandle;
use futures::future::LocalBoxFuture;

pub(crate) use self::actor::ActorSource;
pub use self::context::{PollContext, ResumePoint, SourceContext};
pub use self::exec::{CommandCursor, Exec, Journald};
pub use self::input::Input;
#[cfg(feature = "kafka")]
pub use self::kafka::Kafka;
#[cfg(feature = "avro")]
pub use self::network::Avro;
#[cfg(feature = "http")]
pub use self::network::{Http, HttpEndpoint, HttpHandler};
pub use self::network::{MultiportSyslogTcp, Netcat, NetcatUdp, SyslogTcp, SyslogUdp, Thrift};
pub use self::seq::Sequence;
#[cfg(feature = "tail")]
pub use self::spooldir::SpoolDir;
pub use self::stdin::Stdin;
pub use self::stress::Stress;
#[cfg(feature = "tail")]
pub use self::taildir::TailDir;
use crate::codec::Framing;
pub use crate::codec::{LineEnd, Multiline};
use crate::config::{Build, Validator};
use crate::event::{BoxError, Mark};
use crate::lifecycle::{Call, DeadlineExceeded, ShutdownSignal};
use crate::policy::{Backoff, RestartPolicy};

/// What a poll found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// There may be more, so poll again at once.
    Ready,
    /// There is nothing now, so poll again after a pause or a wake.
    Backoff,
    /// There will be no more.
    Done,
}

/// A source that its runner asks for events. Only [`process`](Self::process) is required.
///
/// In an agent each has a thread of its own, so it may block. No two calls overlap. After a panic the same
/// value is rewound and started again.
///
/// ```
/// use flumix::source::{PollContext, PollableSource, Status};
/// use flumix::{BoxError, Event};
///
/// struct LoadAverage;
///
/// impl PollableSource for LoadAverage {
///     async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
///         context.sender().send(Event::new(std::fs::read("/proc/loadavg")?)).await?;
///         Ok(Status::Backoff)
///     }
/// }
/// ```
pub trait PollableSource: Send + 'static {
    /// Sends what there is to send. After an error it is called again, after the longest
    /// [backoff](Self::backoff) or by the source's [own policy](Source::restart).
    ///
    /// A call that waits long for its input should end when [`SourceContext::stopping`] resolves.
    /// Otherwise it is dropped at the stop's deadline.
    fn process(
        &mut self,
        context: &mut PollContext,
    ) -> impl Future<Output = Result<Status, BoxError>>;

    /// Prepares a run. It is tried until it succeeds.
    fn start(&mut self, context: &mut PollContext) -> impl Future<Output = Result<(), BoxError>> {
        let _ = context;
        async { Ok(()) }
    }

    /// Runs before [`start`](Self::start), for as long as a reload has the source wait for the one
    /// that it replaces, and is then dropped. It may keep hold of input that could vanish meanwhile.
    fn stand_by(&mut self, context: &PollContext) -> impl Future<Output = ()> {
        let _ = context;
        async {}
    }

    /// Says that everything in the mark's stream is safe up to it. Earlier marks may be left out.
    fn advance(&mut self, mark: &Mark, context: &mut PollContext) -> Result<(), BoxError> {
        let _ = (mark, context);
        Ok(())
    }

    /// Says that some events did not become safe. Each stream goes back to where it last
    /// [advanced](Self::advance). No marked batch is under way by then.
    fn rewind(&mut self) {}

    /// Sends what the source still holds, when a run ends.
    fn flush(&mut self, context: &mut PollContext) -> impl Future<Output = Result<(), BoxError>> {
        let _ = context;
        async { Ok(()) }
    }

    /// Saves positions, as the very last step of a run.
    fn finish(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        let _ = context;
        Ok(())
    }

    /// The pauses after [`Status::Backoff`], unless the config gives others.
    fn backoff(&self) -> Backoff {
        Backoff::default()
    }
}

/// [`PollableSource`] in a form that can be boxed. `dynosaur` cannot derive this for a `'static` trait, and
/// `async-trait` would make every implementer use its attribute.
pub(crate) trait DynPollable: Send {
    fn process<'a>(&'a mut self, context: &'a mut PollContext) -> Call<'a, Status>;
    fn start<'a>(&'a mut self, context: &'a mut PollContext) -> Call<'a, ()>;
    fn stand_by<'a>(&'a mut self, context: &'a PollContext) -> LocalBoxFuture<'a, ()>;
    fn advance(&mut self, mark: &Mark, context: &mut PollContext) -> Result<(), BoxError>;
    fn rewind(&mut self);
    fn flush<'a>(&'a mut self, context: &'a mut PollContext) -> Call<'a, ()>;
    fn finish(&mut self, context: &mut PollContext) -> Result<(), BoxError>;
}

// Each call is made inside its future, where the runner catches panics.
impl<S: PollableSource> DynPollable for S {
    fn process<'a>(&'a mut self, context: &'a mut PollContext) -> Call<'a, Status> {
        Box::pin(async { PollableSource::process(self, context).await })
    }

    fn start<'a>(&'a mut self, context: &'a mut PollContext) -> Call<'a, ()> {
        Box::pin(async { PollableSource::start(self, context).await })
    }

    fn stand_by<'a>(&'a mut self, context: &'a PollContext) -> LocalBoxFuture<'a, ()> {
        Box::pin(async { PollableSource::stand_by(self, context).await })
    }

    fn advance(&mut self, mark: &Mark, context: &mut PollContext) -> Result<(), BoxError> {
        PollableSource::advance(self, mark, context)
    }

    fn rewind(&mut self) {
        PollableSource::rewind(self);
    }

    fn flush<'a>(&'a mut self, context: &'a mut PollContext) -> Call<'a, ()> {
        Box::pin(async { PollableSource::flush(self, context).await })
    }

    fn finish(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        PollableSource::finish(self, context)
    }
}

/// A source that sends events when it has them. It shares its thread, so it must not block.
pub(crate) trait EventDrivenSource: Send + 'static {
    /// Runs until the source ends, or until the context is stopping and the source has flushed.
    fn run(&mut self, context: SourceContext) -> Call<'_, ()>;

    /// When it is run again. By default that is after an error or a panic, with a growing pause.
    fn restart_policy(&self) -> RestartPolicy {
        RestartPolicy::after_crash()
    }

    /// Saves positions after the last run. It may wait for events to be safe, until the deadline of
    /// the shutdown's close.
    fn close<'a>(
        &'a mut self,
        _: &'a ShutdownSignal,
    ) -> LocalBoxFuture<'a, Result<(), DeadlineExceeded>> {
        Box::pin(async { Ok(()) })
    }
}

/// A source of either kind, ready for an agent.
pub struct Source {
    pub(crate) kind: SourceKind,
    /// Takes the place of the source's default.
    pub(crate) restart_policy: Option<RestartPolicy>,
    pub(crate) arbiter: Option<ArbiterHandle>,
    /// How long it may take to end once it is told to stop.
    pub(crate) stop_grace: Duration,
    /// Whether it may resume from marks, which hold only for the routing that stored them.
    pub(crate) has_positions: bool,
    /// How it cuts a stream into events, for a dry run to do the same.
    pub(crate) framing: Option<Box<Framing>>,
}

/// The kinds are a closed set, so every source has a runner.
pub(crate) enum SourceKind {
    Pollable(Box<dyn DynPollable>, Backoff),
    EventDriven(Box<dyn EventDrivenSource>),
}

impl Source {
    /// A source that is polled. A builder does this for any [`PollableSource`] that it is given.
    pub fn pollable(source: impl PollableSource) -> Self {
        let backoff = source.backoff();
        Self::of(SourceKind::Pollable(Box::new(source), backoff))
    }

    /// Sets when the source runs again after a run has ended.
    ///
    /// An [actor](Self::actor)'s run succeeds when it stops itself, and fails when it calls
    /// [`SourceContext::fail`]. A polled source's run succeeds at [`Status::Done`], and fails at an
    /// error, so this policy paces its errors while its [`Backoff`] paces its idle polls. A panic is
    /// always followed by another run, within the policy's limit.
    #[must_use]
    pub fn restart(self, policy: RestartPolicy) -> Self {
        Self { restart_policy: Some(policy), ..self }
    }

    /// Runs the source on an arbiter of yours, and not on one of the agent's. There
    /// `SystemService::from_registry` finds your application's services. If the arbiter stops
    /// first, the source gives up.
    #[must_use]
    pub fn on_arbiter(self, arbiter: ArbiterHandle) -> Self {
        Self { arbiter: Some(arbiter), ..self }
    }

    pub(crate) fn event_driven(source: impl EventDrivenSource) -> Self {
        Self::of(SourceKind::EventDriven(Box::new(source)))
    }

    pub(crate) fn framed_by(self, framing: Framing) -> Self {
        Self { framing: Some(Box::new(framing)), ..self }
    }

    pub(crate) fn is_polled(&self) -> bool {
        matches!(self.kind, SourceKind::Pollable(..))
    }

    fn of(kind: SourceKind) -> Self {
        let has_positions = matches!(kind, SourceKind::Pollable(..));
        Self {
            kind,
            restart_policy: None,
            arbiter: None,
            stop_grace: Duration::ZERO,
            has_positions,
            framing: None,
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind {
            SourceKind::Pollable(..) => "Source::Pollable",
            SourceKind::EventDriven(_) => "Source::EventDriven",
        })
    }
}

impl Build<Self> for Source {
    fn build(self, _: &mut Validator<'_>) -> Self {
        self
    }
}

impl<S: PollableSource> Build<Source> for S {
    fn build(self, _: &mut Validator<'_>) -> Source {
        Source::pollable(self)
    }
}
