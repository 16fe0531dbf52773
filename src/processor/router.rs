//! Takes each batch through interceptors, selector, admission and put.

use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::gather::{Senders, Shipment};
use super::intake::{INTAKE_BYTES, Intake};
use super::interceptor::Interceptor;
use super::queue::Queue;
use super::request::Outcome;
use super::selector::{Selector, Share};
use crate::channel::{ChannelHandle, Load, Parcel, Reservation, Room};
use crate::counters::{ACCEPTED, Counter, RECEIVED};
use crate::event::{Batch, DeliveryError, Mark, Token};
use crate::lifecycle::{Failure, call};

/// How far a stopping source may go over its channels' limits: enough for all that it can hold.
const OVERDRAFT_BYTES: u64 = 2 * INTAKE_BYTES as u64;

/// Where one source's events go, and what is done to them on the way.
pub(crate) struct Routing {
    pub(crate) interceptors: Vec<Box<dyn Interceptor>>,
    pub(crate) selector: Box<dyn Selector>,
    /// In the order of their names. Reserving in one order keeps two sources from deadlock.
    pub(crate) channels: Arc<[ChannelHandle]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gate {
    Open,
    Paused,
    /// The source is stopping, and is admitted over capacity.
    Flushing,
    /// The stop's deadline has passed.
    Closed,
}

pub(super) struct Router {
    routing: Routing,
    gate: watch::Receiver<Gate>,
    overdraft: u64,
    intake: Arc<Intake>,
    commits: TaskTracker,
    counters: Rc<Counters>,
}

struct Counters {
    received: Counter,
    accepted: Counter,
    batches_received: Counter,
    batches_accepted: Counter,
    filtered: Counter,
    write_failures: Counter,
}

impl Router {
    pub(super) fn new(
        routing: Routing,
        gate: watch::Receiver<Gate>,
        intake: Arc<Intake>,
        commits: TaskTracker,
    ) -> Self {
        let counters = Rc::new(Counters {
            received: intake.monitor.counter(RECEIVED),
            accepted: intake.monitor.counter(ACCEPTED),
            batches_received: intake.monitor.counter("AppendBatchReceivedCount"),
            batches_accepted: intake.monitor.counter("AppendBatchAcceptedCount"),
            filtered: intake.monitor.counter("events.filtered"),
            write_failures: intake.monitor.counter("ChannelWriteFail"),
        });
        Self { routing, gate, overdraft: OVERDRAFT_BYTES, intake, commits, counters }
    }

    pub(super) async fn run(mut self, queue: Rc<Queue>) {
        while let Some(requests) = queue.take().await {
            let mut requests = requests.into_iter().peekable();
            while let Some(shipment) = Shipment::gather(&mut requests) {
                self.ship(shipment).await;
            }
        }
    }

    async fn ship(&mut self, Shipment { batch, token, mark, mut senders }: Shipment) {
        let events = batch.len();
        self.counters.received.add(events);
        self.counters.batches_received.increment();
        let channels = self.routing.channels.clone();
        let (admitted, filtered) = match self.admit(batch, mark.as_ref(), &channels).await {
            Ok(admission) => admission,
            Err(cause) => return self.refuse(senders, cause),
        };
        if !senders.admit(&self.intake) {
            return self.counters.write_failures.increment();
        }
        let commits: Vec<_> = (admitted.into_iter())
            .map(|(share, room)| self.put(share, room, &token, mark.as_ref()))
            .collect();
        token.release();

        let (intake, counters) = (self.intake.clone(), self.counters.clone());
        let mut answer = Box::pin(async move {
            let outcome: Outcome = join_all(commits).await.into_iter().collect();
            if outcome.is_ok() {
                counters.accepted.add(events);
                counters.filtered.add(filtered);
                counters.batches_accepted.increment();
            } else {
                counters.write_failures.increment();
            }
            senders.answer(outcome, &intake);
        });
        if (&mut answer).now_or_never().is_none() {
            self.commits.spawn_local(answer);
        }
    }

    fn refuse(&self, senders: Senders, cause: DeliveryError) {
        self.counters.write_failures.increment();
        senders.answer(Err(cause), &self.intake);
    }

    /// Gives each channel's share with its room, and the number of events filtered out. Nothing is
    /// stored yet, so a refusal leaves no trace.
    async fn admit<'c>(
        &mut self,
        mut batch: Batch,
        mark: Option<&Mark>,
        channels: &'c [ChannelHandle],
    ) -> Result<(Vec<(Share, Reservation<'c>)>, usize), DeliveryError> {
        if *self.gate.borrow() == Gate::Paused {
            let resumed = self.gate.wait_for(|gate| *gate != Gate::Paused);
            drop(stall(&self.intake, resumed).await);
        }
        let events = batch.len();
        self.intercept(&mut batch).map_err(|failure| {
            self.intake.monitor.fail(&failure);
            DeliveryError::failed(format_args!("an interceptor failed: {failure}"))
        })?;
        let filtered = events.saturating_sub(batch.len());

        let (required, optional): (Vec<_>, Vec<_>) =
            self.shares(batch, mark).into_iter().partition(|share| share.required);
        let mut admitted = Vec::with_capacity(required.len() + optional.len());
        for share in required {
            let room = self.reserve(channels[share.channel].room(), Load::of(&share.batch)).await?;
            admitted.push((share, room));
        }
        for share in optional {
            let channel = &channels[share.channel];
            match channel.room().try_reserve(Load::of(&share.batch)) {
                Some(room) => admitted.push((share, room)),
                None => self.intake.monitor.report(
                    "events.optionalDropped",
                    share.batch.len(),
                    format_args!("the optional {} is full and misses events", channel.monitor()),
                ),
            }
        }
        Ok((admitted, filtered))
    }

    fn intercept(&mut self, batch: &mut Batch) -> Result<(), Failure> {
        let mut interceptors = self.routing.interceptors.iter_mut();
        call(|| interceptors.try_for_each(|interceptor| interceptor.intercept(batch)))
    }

    /// The shares that are to be put, in the order of their channels.
    fn shares(&mut self, batch: Batch, mark: Option<&Mark>) -> Vec<Share> {
        let mut selected = self.routing.selector.select(batch).into_iter().peekable();
        let source = self.intake.monitor.name();
        let share_of = |(index, channel): (usize, &ChannelHandle)| {
            let share = selected.next_if(|share| share.channel == index);
            let share = share.filter(|share| !share.batch.is_empty());
            let Some((mark, ledger)) = mark.zip(channel.ledger()) else { return share };
            if ledger.offset(source, &mark.stream).is_some_and(|stored| stored >= mark.offset) {
                return None;
            }
            // A durable channel needs the mark even when it gets none of the events.
            let required = !self.routing.selector.is_optional(index);
            share.or(required.then(|| Share { channel: index, batch: Batch::default(), required }))
        };
        self.routing.channels.iter().enumerate().filter_map(share_of).collect()
    }

    async fn reserve<'c>(
        &mut self,
        room: &'c Room,
        load: Load,
    ) -> Result<Reservation<'c>, DeliveryError> {
        let gate = *self.gate.borrow();
        if let Some(reservation) = room.try_reserve(load).filter(|_| gate != Gate::Closed) {
            return Ok(reservation);
        }
        let may_overdraw = self.overdraft > 0;
        let opened = self.gate.wait_for(|gate| match gate {
            Gate::Open | Gate::Paused => false,
            Gate::Flushing => may_overdraw,
            Gate::Closed => true,
        });
        let waited = async {
            tokio::select! {
                biased;
                gate = opened => Err(gate.map_or(Gate::Closed, |gate| *gate)),
                reservation = room.reserve(load) => Ok(reservation),
            }
        };
        match stall(&self.intake, waited).await {
            Ok(reservation) => Ok(reservation),
            Err(Gate::Flushing) => {
                // Channels share one copy of a batch.
                let cost = load.bytes.div_ceil(self.routing.channels.len() as u64);
                self.overdraft = self.overdraft.saturating_sub(cost);
                Ok(room.overdraw(load))
            }
            Err(_) => Err(DeliveryError::Closed),
        }
    }

    fn put(
        &self,
        Share { channel, batch, required }: Share,
        room: Reservation<'_>,
        token: &Token,
        mark: Option<&Mark>,
    ) -> impl Future<Output = Outcome> + use<> {
        let channel = &self.routing.channels[channel];
        let commit = channel.put(Parcel {
            batch,
            token: if required { token.share() } else { Token::default() },
            source: self.intake.monitor.name().clone(),
            mark: mark.cloned(),
            load: room.keep(),
        });
        commit.map(move |outcome| match outcome {
            Err(failure) if required => Err(DeliveryError::failed(failure)),
            _ => Ok(()),
        })
    }
}

/// Waits, and meanwhile lets senders that cannot wait know that the way is blocked.
async fn stall<T>(intake: &Intake, wait: impl Future<Output = T>) -> T {
    intake.set_stalled(true);
    let result = wait.await;
    intake.set_stalled(false);
    result
}
