//! Takes each batch through interceptors, selector, admission and put.
//!
//! Every event that is received ends in one counter: it is accepted (put into its channels, or
//! filtered out), set aside, or refused.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{LocalBoxFuture, join_all};
use futures::{FutureExt, TryFutureExt};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::admission::Admission;
use super::chain::{Chain, Passage, Reject};
use super::gate::Gate;
use super::gather::{Senders, Shipment};
use super::intake::Intake;
use super::queue::Queue;
use super::request::Outcome;
use super::selector::Share;
use super::throttle::Throttle;
use crate::channel::{Arrival, ChannelHandle, Parcel, Reservation};
use crate::dead_letter::DeadLetters;
use crate::event::{Batch, DeliveryError, Mark, Token};
use crate::metrics::{
    ACCEPTED, BATCHES_ACCEPTED, BATCHES_RECEIVED, CHANNEL_WRITE_FAILURES, Counter, FILTERED,
    RECEIVED, REFUSED, UNMAPPED,
};

/// How long the router waits before it tries again to set events aside.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A batch of this weight shows that its source has more waiting.
const LARGE_PUT: usize = 64 << 10;

/// Where one source's events go, and what is done to them on the way.
pub(crate) struct Routing {
    pub(crate) chain: Chain,
    /// In the order of their names. Reserving in one order keeps two sources from deadlock.
    pub(crate) channels: Arc<[ChannelHandle]>,
}

pub(super) struct Router {
    chain: Chain,
    channels: Arc<[ChannelHandle]>,
    admission: Admission,
    throttle: Throttle,
    dead_letters: DeadLetters,
    /// Whether there is a state folder, without which no attempt to set events aside can succeed.
    has_state: bool,
    intake: Arc<Intake>,
    commits: TaskTracker,
    counters: Rc<Counters>,
}

struct Counters {
    received: Counter,
    accepted: Counter,
    refused: Counter,
    batches_received: Counter,
    batches_accepted: Counter,
    filtered: Counter,
    unmapped: Counter,
    write_failures: Counter,
}

/// The outcome of one put.
type Committed = Result<Option<Arrival>, DeliveryError>;

/// A shipment that is under way.
struct Dispatch {
    senders: Senders,
    token: Token,
    mark: Option<Mark>,
    /// The events that are neither set aside nor turned away.
    events: usize,
    filtered: usize,
    commits: Vec<LocalBoxFuture<'static, Committed>>,
}

impl Router {
    pub(super) fn new(
        Routing { chain, channels }: Routing,
        state_dir: Option<PathBuf>,
        gate: watch::Receiver<Gate>,
        intake: Arc<Intake>,
        commits: TaskTracker,
    ) -> Self {
        let counters = Rc::new(Counters {
            received: intake.monitor.counter(RECEIVED),
            accepted: intake.monitor.counter(ACCEPTED),
            refused: intake.monitor.counter(REFUSED),
            batches_received: intake.monitor.counter(BATCHES_RECEIVED),
            batches_accepted: intake.monitor.counter(BATCHES_ACCEPTED),
            filtered: intake.monitor.counter(FILTERED),
            unmapped: intake.monitor.counter(UNMAPPED),
            write_failures: intake.monitor.counter(CHANNEL_WRITE_FAILURES),
        });
        Self {
            chain,
            channels,
            admission: Admission::new(gate, intake.clone()),
            throttle: Throttle::default(),
            has_state: state_dir.is_some(),
            dead_letters: DeadLetters::new(intake.monitor.clone(), state_dir),
            intake,
            commits,
            counters,
        }
    }

    pub(super) async fn run(mut self, queue: Rc<Queue>) {
        while let Some(requests) = queue.take().await {
            let mut requests = requests.into_iter().peekable();
            loop {
                if let Some(Routing { chain, channels }) = queue.take_routing() {
                    (self.chain, self.channels, self.throttle) =
                        (chain, channels, Throttle::default());
                    self.admission.renew_overdraft();
                }
                let Some(shipment) = Shipment::gather(&mut requests) else { break };
                self.ship(shipment).await;
            }
        }
    }

    async fn ship(&mut self, Shipment { batch, token, mark, senders }: Shipment) {
        let (events, more_follows) = (batch.len(), batch.has_sequel() || senders.include_singles());
        self.counters.received.add(events);
        self.intake.monitor.passed(&batch);
        self.counters.batches_received.increment();
        let mut dispatch =
            Dispatch { senders, token, mark, events, filtered: 0, commits: Vec::new() };
        let stored = self.store(batch, &mut dispatch).await;
        let Dispatch { senders, token, events, filtered, commits, .. } = dispatch;
        if stored.is_ok() {
            token.release();
        }

        let (intake, counters) = (self.intake.clone(), self.counters.clone());
        let mut answer = Box::pin(async move {
            let arrivals = join_all(commits).await;
            let failure = arrivals.iter().find_map(|arrival| arrival.as_ref().err().cloned());
            let outcome = stored.and(failure.map_or(Ok(()), Err));
            if outcome.is_ok() {
                counters.accepted.add(events);
                counters.filtered.add(filtered);
                counters.batches_accepted.increment();
            } else {
                counters.refused.add(events);
                counters.write_failures.increment();
            }
            senders.answer(outcome, events, &intake);
            let wake_sinks = if more_follows { Arrival::pace } else { drop };
            arrivals.into_iter().flatten().flatten().for_each(wake_sinks);
        });
        if (&mut answer).now_or_never().is_none() {
            self.commits.spawn_local(answer);
        }
    }

    /// Starts the commits of a batch.
    async fn store(&mut self, batch: Batch, dispatch: &mut Dispatch) -> Outcome {
        let channels = self.channels.clone();
        let replayable =
            dispatch.mark.is_some() && channels.iter().any(|channel| channel.ledger().is_some());
        self.admission.resumed().await;
        let mut passage = Passage::new(batch, dispatch.senders.include_singles());
        self.chain.intercept(&mut passage);
        let mut shares = self.chain.select(&mut passage, replayable);
        let (events, Passage { mut rejects, filtered, unmapped, pace, .. }) =
            (passage.batch.len(), passage);
        self.counters.unmapped.add(unmapped);
        dispatch.filtered = filtered;

        // A rate limit spreads a batch over several puts, unless it has to be stored at one stroke.
        let whole = replayable || dispatch.senders.want_all_or_none();
        let steps = if whole { 1 } else { Throttle::steps(pace, events) };
        for left in (1..=steps as usize).rev() {
            if let Some(time) = self.throttle.closed_until().filter(|_| !pace.is_zero()) {
                self.admission.wait_until(time).await;
                self.admission.resumed().await;
            }
            let part = |share: &mut Share| Share {
                batch: share.batch.split_to(share.batch.len().div_ceil(left)),
                ..*share
            };
            let due = self.due(shares.iter_mut().map(part), dispatch.mark.as_ref());
            if dispatch.senders.read_a_stream() {
                keep_pace(&due, &channels).await;
            }
            let admitted = self.admission.admit(due, &channels).await?;
            if !dispatch.senders.admit(&self.intake) {
                return Err(DeliveryError::Full);
            }
            // Before the put, which may store a mark that is past these events.
            for reject in std::mem::take(&mut rejects) {
                self.settle(reject, dispatch).await?;
            }
            self.throttle.charge(pace / steps);
            for (share, room) in admitted {
                let commit = self.put(share, room, &dispatch.token, dispatch.mark.as_ref());
                dispatch.commits.push(if left == 1 {
                    commit.boxed_local()
                } else {
                    // The sinks must hear of this step before the last one is put.
                    let commit = self.commits.spawn_local(commit.map_ok(|_arrival| None));
                    commit.unwrap_or_else(|_| Err(DeliveryError::Closed)).boxed_local()
                });
            }
        }
        Ok(())
    }

    /// Sets events aside or, where that cannot be done, refuses them.
    async fn settle(&mut self, reject: Reject, dispatch: &mut Dispatch) -> Outcome {
        if let Err(cause) = self.set_aside(&reject).await {
            if dispatch.senders.want_all_or_none() {
                return Err(cause);
            }
            self.counters.refused.add(reject.batch.len());
            dispatch.senders.turn_away(&reject, &cause, &self.intake);
        }
        dispatch.events = dispatch.events.saturating_sub(reject.batch.len());
        Ok(())
    }

    /// A folder that cannot be written holds the source up, as a full channel does, until a stop.
    async fn set_aside(&mut self, Reject { batch, reason, .. }: &Reject) -> Outcome {
        let mut faulted = false;
        while let Err(error) = self.dead_letters.set_aside(batch.clone(), reason).await {
            if self.has_state {
                self.intake.monitor.fault(&error);
                faulted = true;
            }
            if !faulted || !self.admission.wait_until(Instant::now() + RETRY_PAUSE).await {
                return Err(DeliveryError::failed(error));
            }
        }
        if faulted {
            self.intake.monitor.recover();
        }
        Ok(())
    }

    /// The shares that are to be put.
    fn due(&self, shares: impl Iterator<Item = Share>, mark: Option<&Mark>) -> Vec<Share> {
        let mut due: Vec<_> = shares.filter(|share| !share.batch.is_empty()).collect();
        let source = self.intake.monitor.name();
        for (index, channel) in self.channels.iter().enumerate() {
            let Some((mark, ledger)) = mark.zip(channel.ledger()) else { continue };
            if ledger.offset(source, &mark.stream).is_some_and(|stored| stored >= mark.offset) {
                due.retain(|share| share.channel != index);
            } else if !self.chain.selector.is_optional(index)
                && !due.iter().any(|share| share.channel == index && share.required)
            {
                // A durable channel needs the mark even when it gets none of the events.
                due.push(Share { channel: index, batch: Batch::default(), required: true });
            }
        }
        due
    }

    fn put(
        &self,
        Share { channel, batch, required }: Share,
        room: Reservation<'_>,
        token: &Token,
        mark: Option<&Mark>,
    ) -> impl Future<Output = Committed> + use<> {
        let channel = &self.channels[channel];
        let commit = channel.put(Parcel {
            batch,
            token: if required { token.share() } else { Token::default() },
            source: self.intake.monitor.name().clone(),
            mark: mark.cloned(),
            load: room.keep(),
        });
        commit.map(move |outcome| match outcome {
            Err(failure) if required => Err(DeliveryError::failed(failure)),
            outcome => Ok(outcome.ok()),
        })
    }
}

/// Running far ahead would cost memory and gain nothing, unless the channel is on disk.
async fn keep_pace(shares: &[Share], channels: &[ChannelHandle]) {
    for share in shares.iter().filter(|it| it.required && it.batch.weight() >= LARGE_PUT) {
        let channel = &channels[share.channel];
        if channel.ledger().is_none() {
            channel.room().let_sinks_catch_up().await;
        }
    }
}
