//! One component's state, health and counters, and the log lines that go with them.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use actix::Recipient;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tracing::Span;

use super::flow::{Flow, LONG_WAIT};
use super::{
    Change, ComponentKind, ComponentStatus, Exit, Failure, Finish, Health, LastError,
    LifecycleEvent, LifecycleState, Redactor,
};
use crate::event::BoxError;
use crate::metrics::{Counter, CounterGroup, DELIVERY_ERRORS, ERRORS, Metric, PANICS, RESTARTS};

/// A topic may be logged this often in each [`LOG_WINDOW`].
const LOG_BURST: u32 = 5;
const LOG_WINDOW: Duration = Duration::from_secs(60);

/// Logs a line about a monitor's component, with the fields `kind`, `name` and `run`.
///
/// The message also begins with the kind and the name, so that it is complete under a subscriber
/// that shows no fields. This is a macro because `tracing` needs a constant level at each call site.
macro_rules! log {
    ($level:ident, $monitor:expr, $message:expr) => {{
        let _entered = $monitor.0.span.get().map(Span::enter);
        tracing::$level!(
            kind = %$monitor.0.kind,
            name = &*$monitor.0.name,
            run = $monitor.logged_run(),
            "{}: {}",
            $monitor,
            $monitor.redact($message)
        );
    }};
}

/// Those who follow the lifecycle events of one agent.
#[derive(Clone, Debug, Default)]
pub(crate) struct Subscribers {
    actors: Arc<Mutex<Vec<Recipient<LifecycleEvent>>>>,
    changed: watch::Sender<()>,
    /// The tasks that are yet to announce that a source has finished.
    pub(crate) finishing: TaskTracker,
}

impl Subscribers {
    pub(crate) fn add(&self, actor: Recipient<LifecycleEvent>) {
        self.actors.lock().push(actor);
    }

    /// A receiver that is told of every event, without its content.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    fn publish(&self, event: &LifecycleEvent) {
        let mut actors = self.actors.lock();
        actors.retain(Recipient::connected);
        for actor in &*actors {
            actor.do_send(event.clone());
        }
        self.changed.send_replace(());
    }
}

/// Where a component counts what it does and reports what is wrong. Clones share one state.
#[derive(Clone, Debug)]
pub struct Monitor(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    kind: ComponentKind,
    name: Arc<str>,
    /// Set if its state lies under another name, which it had before.
    stored_name: OnceLock<Arc<str>>,
    type_name: String,
    counters: CounterGroup,
    subscribers: Subscribers,
    health: Mutex<Condition>,
    flow: Flow,
    /// Set while a source is finished.
    finish: watch::Sender<Option<Finish>>,
    /// The span that its log lines are in, whichever thread logs them.
    span: OnceLock<Span>,
    redactor: Mutex<Redactor>,
}

#[derive(Debug, Default)]
struct Condition {
    state: LifecycleState,
    paused: bool,
    fault: Option<String>,
    /// A fault of one part, which lasts while the rest works.
    standing_fault: Option<String>,
    /// The fault of each [`Outage`] that is under way.
    outages: Vec<Arc<str>>,
    /// Whether the log has told of those, and so should tell of their end.
    outage_logged: bool,
    /// Whether the log has told of the present fault, and so should tell of its end.
    fault_logged: bool,
    run: u64,
    last_exit: Option<Exit>,
    last_error: Option<LastError>,
    started_at: Option<u64>,
    stopped_at: Option<u64>,
    /// For each topic, when its window began and how often it has come up since.
    topics: HashMap<&'static str, (Instant, u32)>,
}

impl Monitor {
    pub(crate) fn new(
        kind: ComponentKind,
        name: &str,
        type_name: &str,
        subscribers: Subscribers,
    ) -> Self {
        let (name, type_name) = (name.into(), type_name.to_owned());
        let (stored_name, counters, health, flow, finish, span) = Default::default();
        Self(Arc::new(Shared {
            kind,
            name,
            stored_name,
            type_name,
            counters,
            subscribers,
            health,
            flow,
            finish,
            span,
            redactor: Mutex::default(),
        }))
    }

    /// Puts the component's log lines inside `span`.
    pub(crate) fn within(self, span: &Span) -> Self {
        self.0.span.get_or_init(|| span.clone());
        self
    }

    pub(crate) fn stored_as(self, name: &str) -> Self {
        self.0.stored_name.get_or_init(|| name.into());
        self
    }

    /// The name under which the component's folder, marks and cursors lie. A rename keeps it.
    pub(crate) fn stored_name(&self) -> &Arc<str> {
        self.0.stored_name.get().unwrap_or(&self.0.name)
    }

    /// Keeps more secrets out of the component's log lines and status.
    pub(crate) fn hide(&self, secrets: &Redactor) {
        let mut redactor = self.0.redactor.lock();
        *redactor = redactor.and(secrets);
    }

    /// The message without the component's secrets.
    pub(crate) fn redact(&self, message: impl Display) -> String {
        let redactor = self.0.redactor.lock().clone();
        redactor.redact(message)
    }

    /// The error as it is or, if its text holds a secret, that text without it.
    pub(crate) fn redact_error(&self, error: BoxError) -> BoxError {
        let redacted = self.redact(&error);
        if redacted == error.to_string() { error } else { redacted.into() }
    }

    /// The component's name.
    pub fn name(&self) -> &Arc<str> {
        &self.0.name
    }

    pub(crate) fn subscribers(&self) -> &Subscribers {
        &self.0.subscribers
    }

    /// The number of the latest run, counted from 1.
    pub(crate) fn run(&self) -> u64 {
        self.0.health.lock().run
    }

    /// The counter of a [`Metric`] or a name. Keep it: the look-up takes a lock.
    pub fn counter(&self, metric: impl Into<Metric>) -> Counter {
        self.0.counters.counter(metric.into())
    }

    /// Marks the component unhealthy. The same fault is logged once, not for each attempt.
    pub fn fault(&self, fault: impl Display) {
        let fault = fault.to_string();
        self.remember(&fault);
        let previous = self.0.health.lock().fault.replace(fault.clone());
        if previous.as_ref() != Some(&fault) && self.may_log("fault") {
            self.0.health.lock().fault_logged = true;
            self.error(fault);
        }
    }

    /// Marks the component healthy.
    pub fn recover(&self) {
        let mut health = self.0.health.lock();
        health.fault = None;
        if std::mem::take(&mut health.fault_logged) {
            drop(health);
            self.info("works again");
        }
    }

    /// Marks the component unhealthy until this is called with `None`, even if it goes on working.
    pub fn set_standing_fault(&self, fault: Option<String>) {
        self.0.health.lock().standing_fault = fault;
    }

    /// Marks the component unhealthy for as long as the result is kept. Outages that overlap are
    /// logged as one, and [`recover`](Self::recover) ends none of them.
    pub(crate) fn outage(&self, fault: String) -> Outage {
        let fault = Arc::<str>::from(fault);
        self.remember(&fault);
        let mut health = self.0.health.lock();
        let is_first = health.outages.is_empty();
        health.outages.push(fault.clone());
        drop(health);
        if is_first && self.may_log("outage") {
            self.0.health.lock().outage_logged = true;
            self.error(&fault);
        }
        Outage { monitor: self.clone(), fault }
    }

    /// Adds `amount` to a counter and logs a warning, at most a few times a minute for each counter.
    pub fn report(&self, metric: impl Into<Metric>, amount: usize, message: impl Display) {
        let metric = metric.into();
        let total = self.counter(metric);
        total.add(amount);
        if self.may_log(metric.name()) {
            self.remember(&message);
            self.warn(format_args!("{message} ({metric} = {})", total.get()));
        }
    }

    /// Logs something that is no fault, at most a few times a minute for each topic.
    pub(crate) fn inform(&self, topic: &'static str, message: impl Display) {
        if self.may_log(topic) {
            self.info(message);
        }
    }

    /// Logs an error about the component. Like the three methods below, it has no rate limit.
    pub(crate) fn error(&self, message: impl Display) {
        log!(error, self, message);
    }

    pub(crate) fn warn(&self, message: impl Display) {
        log!(warn, self, message);
    }

    pub(crate) fn info(&self, message: impl Display) {
        log!(info, self, message);
    }

    #[cfg(feature = "kafka")]
    pub(crate) fn debug(&self, message: impl Display) {
        log!(debug, self, message);
    }

    /// Counts a failed call into the component, and marks it unhealthy.
    pub(crate) fn fail(&self, failure: &Failure) {
        let counter = match failure {
            Failure::Delivery(_) => DELIVERY_ERRORS,
            Failure::Error(_) | Failure::Panic(_) => ERRORS,
        };
        self.counter(counter).increment();
        if matches!(failure, Failure::Panic(_)) {
            self.counter(PANICS).increment();
        }
        self.fault(failure);
    }

    /// Puts the component into [`LifecycleState::Error`], which is always logged.
    pub(crate) fn give_up(&self, reason: &str) {
        self.error(format_args!("gave up: {reason}"));
        self.remember(reason);
        self.0.health.lock().fault = Some(reason.to_owned());
        self.announce(Change::GaveUp);
    }

    /// Announces that the component has stopped, and says whether that is news.
    pub(crate) fn stop(&self) -> bool {
        let mut health = self.0.health.lock();
        if matches!(health.state, LifecycleState::Stop | LifecycleState::Error) {
            return false;
        }
        health.state = LifecycleState::Stop;
        drop(health);
        self.announce(Change::Stopped);
        true
    }

    /// Resolves when the source has finished.
    pub(crate) async fn finished(&self) -> Option<Finish> {
        *self.0.finish.subscribe().wait_for(Option::is_some).await.ok()?
    }

    /// Records a change in the current run, or the start of the next, and tells the subscribers.
    pub(crate) fn announce(&self, change: Change) {
        let mut health = self.0.health.lock();
        match change {
            Change::Started => {
                health.state = LifecycleState::Start;
                health.started_at.get_or_insert_with(now);
                health.stopped_at = None;
                health.run += 1;
                self.counter(RESTARTS).set(health.run - 1);
            }
            Change::Exited(exit) => health.last_exit = Some(exit),
            Change::GaveUp => health.state = LifecycleState::Error,
            Change::Stopped | Change::Drained(_) | Change::Restarting(_) | Change::Finished(_) => {}
        }
        if matches!(change, Change::GaveUp | Change::Stopped) {
            health.stopped_at = Some(now());
        }
        let run = health.run;
        drop(health);
        let finish = if let Change::Finished(finish) = change { Some(finish) } else { None };
        self.announce_for(run, change);
        self.0.finish.send_replace(finish);
    }

    /// Tells the subscribers about a run that may no longer be the current one.
    pub(crate) fn announce_for(&self, run: u64, change: Change) {
        let (kind, name) = (self.0.kind, self.0.name.clone());
        self.0.subscribers.publish(&LifecycleEvent { kind, name, run, change });
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        self.0.health.lock().paused = paused;
    }

    pub(crate) fn state(&self) -> LifecycleState {
        self.0.health.lock().state
    }

    /// The component's state, health and counters now.
    pub fn status(&self) -> ComponentStatus {
        let held_up = self.has_waited(LONG_WAIT);
        let inflow = self.0.flow.arrivals.lock().by_source();
        let health = self.0.health.lock();
        let fault = health.fault.clone().or_else(|| health.standing_fault.clone());
        let fault = fault.or_else(|| health.outages.last().map(|fault| fault.to_string()));
        let mut status = ComponentStatus {
            kind: self.0.kind,
            name: self.0.name.to_string(),
            type_name: self.0.type_name.clone(),
            channels: Vec::new(),
            state: health.state,
            health: match health.state {
                LifecycleState::Error => Health::GaveUp,
                _ if fault.is_some() => Health::Failing,
                LifecycleState::Idle => Health::Starting,
                LifecycleState::Stop => Health::Ended,
                _ if health.paused => Health::Paused,
                _ if held_up && self.0.kind == ComponentKind::Source => Health::Blocked,
                _ if held_up => Health::Stalled,
                LifecycleState::Start => Health::Ok,
            },
            paused: health.paused,
            fault: fault.map(|fault| self.redact(fault)),
            run: health.run,
            last_exit: health.last_exit,
            last_error: health.last_error.clone(),
            started_at: health.started_at,
            stopped_at: health.stopped_at,
            inflow,
            counters: BTreeMap::new(),
            declarations: BTreeMap::new(),
        };
        status.record(self.0.counters.snapshot());
        status
    }

    pub(super) fn flow(&self) -> &Flow {
        &self.0.flow
    }

    /// The `run` field of a log line. A channel has none, nor has a component before its first run.
    fn logged_run(&self) -> Option<u64> {
        let run = self.0.health.lock().run;
        (run > 0 && self.0.kind != ComponentKind::Channel).then_some(run)
    }

    fn remember(&self, error: impl Display) {
        let error = LastError { message: self.redact(error), at: now() };
        self.0.health.lock().last_error = Some(error);
    }

    fn may_log(&self, topic: &'static str) -> bool {
        let now = Instant::now();
        let mut health = self.0.health.lock();
        let (since, count) = health.topics.entry(topic).or_insert((now, 0));
        if now - *since >= LOG_WINDOW {
            (*since, *count) = (now, 0);
        }
        *count = count.saturating_add(1);
        *count <= LOG_BURST
    }
}

/// A fault that lasts until this is dropped. From [`Monitor::outage`].
#[must_use]
pub(crate) struct Outage {
    monitor: Monitor,
    fault: Arc<str>,
}

impl Outage {
    /// Says that what had failed works again, which is logged if no other outage is left.
    pub(crate) fn end(self) {
        let mut health = self.monitor.0.health.lock();
        if health.outages.len() == 1 && std::mem::take(&mut health.outage_logged) {
            drop(health);
            self.monitor.info("works again");
        }
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        self.monitor.0.health.lock().outages.retain(|fault| !Arc::ptr_eq(fault, &self.fault));
    }
}

/// Milliseconds since 1970.
pub(crate) fn now() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// Shows the kind and the name, as in `source web`.
impl Display for Monitor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.0.kind, self.0.name.escape_debug())
    }
}
