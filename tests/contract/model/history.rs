//! What a run sent, was answered and delivered, and the checks of that against the contract.
//!
//! A *life* is the time from one agent's start to its stop or crash. Events are numbered as they
//! are sent.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use flumix::DeliveryError;
use flumix::agent::ShutdownReport;

use super::Violation;
use super::components::Delivery;
use super::topology::{Route, Store, Topology};

#[derive(Default)]
pub(super) struct History {
    events: Vec<Sent>,
    /// The lives that have ended.
    lives: Vec<Life>,
    /// Every topology that was started or reloaded to, in order.
    topologies: Vec<Topology>,
    /// The first of the topologies that may be in force. During a reload there are two.
    in_force: usize,
}

#[derive(Debug)]
struct Sent {
    source: usize,
    life: usize,
    is_poison: bool,
    /// The topologies between the send and its answer, any of which may have routed the event.
    topologies: Range<usize>,
    answer: Answer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Answer {
    /// The event may be stored or not.
    Unknown,
    Acknowledged,
    /// With an error which says that nothing is stored.
    Refused,
}

struct Life {
    deliveries: Vec<Delivery>,
    /// `None` after a crash.
    report: Option<ShutdownReport>,
}

impl History {
    /// Notes a topology that may take effect from now on.
    pub(super) fn begin_change(&mut self, topology: &Topology) {
        self.topologies.push(topology.clone());
    }

    /// Notes that only the latest topology is in force.
    pub(super) fn end_change(&mut self) {
        self.in_force = self.topologies.len() - 1;
    }

    /// Gives the number of a new event.
    pub(super) fn send(&mut self, source: usize, is_poison: bool) -> usize {
        let (life, topologies) = (self.lives.len(), self.in_force..usize::MAX);
        self.events.push(Sent { source, life, is_poison, topologies, answer: Answer::Unknown });
        self.events.len() - 1
    }

    /// An answer that comes after its agent's crash is ignored.
    pub(super) fn answer(&mut self, event: usize, outcome: &Result<(), DeliveryError>) {
        let sent = &mut self.events[event];
        sent.topologies.end = self.topologies.len();
        sent.answer = match outcome {
            _ if sent.life < self.lives.len() => Answer::Unknown,
            Ok(()) => Answer::Acknowledged,
            Err(DeliveryError::Closed | DeliveryError::Full) => Answer::Refused,
            Err(_) => Answer::Unknown,
        };
    }

    /// The number of the latest event of `source`, if that was acknowledged.
    pub(super) fn latest_if_acknowledged(&self, source: usize) -> Option<usize> {
        let latest = self.events.iter().rposition(|sent| sent.source == source);
        latest.filter(|&event| self.events[event].answer == Answer::Acknowledged)
    }

    /// Ends a life: with the report of its stop, or with none for a crash.
    pub(super) fn end_life(&mut self, deliveries: Vec<Delivery>, report: Option<ShutdownReport>) {
        self.lives.push(Life { deliveries, report });
    }

    /// Checks a run whose last life has drained its channels.
    pub(super) fn check(&self) -> Result<(), Violation> {
        self.check_nothing_is_lost()?;
        self.check_nothing_is_stray()?;
        self.check_duplicates()?;
        self.check_order()?;
        (0..self.lives.len()).try_for_each(|life| self.check_report(life))
    }

    /// Each delivery, with its life.
    fn deliveries(&self) -> impl Iterator<Item = (usize, Delivery)> {
        let lives = self.lives.iter().enumerate();
        lives.flat_map(|(index, life)| life.deliveries.iter().map(move |it| (index, *it)))
    }

    fn crashed(&self, life: usize) -> bool {
        self.lives[life].report.is_none()
    }

    fn routes(&self, sent: &Sent) -> impl Iterator<Item = &Route> {
        let topologies = self.topologies[sent.topologies.clone()].iter();
        topologies.filter_map(|topology| topology.sources.get(&sent.source))
    }

    /// An acknowledged event reaches every required channel of one of its routes. A crash excuses
    /// only what a memory channel may have held.
    fn check_nothing_is_lost(&self) -> Result<(), Violation> {
        let delivered =
            BTreeSet::from_iter(self.deliveries().map(|(_, it)| (it.channel, it.event)));
        for (event, sent) in self.events.iter().enumerate() {
            if sent.answer != Answer::Acknowledged || sent.is_poison {
                continue;
            }
            let was_in_memory = |channel: usize| {
                let mut topologies = self.topologies[sent.topologies.clone()].iter();
                topologies.any(|topology| topology.channels[channel].store == Store::Memory)
            };
            let is_missing = |channel: &usize| {
                let is_excused = self.crashed(sent.life) && was_in_memory(*channel);
                !is_excused && !delivered.contains(&(*channel, event))
            };
            let missing = |route: &Route| route.required.iter().copied().find(is_missing);
            let missing: Option<BTreeSet<_>> = self.routes(sent).map(missing).collect();
            if let Some(channels) = missing {
                return Err(format!("event {event} is lost from channels {channels:?}: {sent:?}"));
            }
        }
        Ok(())
    }

    /// Nothing arrives that was refused, or set aside, or never routed to that channel.
    fn check_nothing_is_stray(&self) -> Result<(), Violation> {
        for (_, Delivery { channel, event }) in self.deliveries() {
            let sent = &self.events[event];
            let is_routed = self.routes(sent).flat_map(Route::channels).any(|it| it == channel);
            if sent.answer == Answer::Refused || sent.is_poison || !is_routed {
                return Err(format!(
                    "event {event} must not come from channel {channel}: {sent:?}"
                ));
            }
        }
        Ok(())
    }

    /// Only a crash after a delivery explains another.
    fn check_duplicates(&self) -> Result<(), Violation> {
        let mut latest = BTreeMap::new();
        for (life, Delivery { channel, event }) in self.deliveries() {
            if let Some(earlier) = latest.insert((channel, event), life)
                && (earlier == life || !self.crashed(earlier))
            {
                return Err(format!(
                    "event {event} came twice from channel {channel}, in lives {earlier} and {life}"
                ));
            }
        }
        Ok(())
    }

    /// In a channel with one sink, the events of one source first arrive in the order of sending.
    fn check_order(&self) -> Result<(), Violation> {
        let (mut seen, mut latest) = (BTreeSet::new(), BTreeMap::new());
        for (life, Delivery { channel, event }) in self.deliveries() {
            if self.topologies[0].channels[channel].max_sinks == 1
                && seen.insert((channel, event))
                && let Some(earlier) = latest.insert((channel, self.events[event].source), event)
                && earlier > event
            {
                return Err(format!(
                    "event {earlier} overtook event {event} in channel {channel}, in life {life}"
                ));
            }
        }
        Ok(())
    }

    /// A report counts what its life delivered and set aside, and as kept what later lives found.
    fn check_report(&self, life: usize) -> Result<(), Violation> {
        let Life { deliveries, report: Some(report) } = &self.lives[life] else { return Ok(()) };
        let inherited = (self.deliveries())
            .filter(|(later, it)| *later > life && self.events[it.event].life <= life)
            .map(|(_, it)| (it.channel, it.event));
        let (delivered, kept) = (deliveries.len(), BTreeSet::from_iter(inherited).len());
        let poison = self.events.iter().filter(|sent| sent.life == life && sent.is_poison);
        let acknowledged = poison.clone().filter(|sent| sent.answer == Answer::Acknowledged);
        let set_aside = acknowledged.count() as u64..=poison.count() as u64;
        let is_true = report.is_lossless()
            && (report.delivered, report.kept) == (delivered as u64, kept as u64)
            && set_aside.contains(&report.set_aside);
        if is_true {
            return Ok(());
        }
        Err(format!(
            "life {life} delivered {delivered}, kept {kept} and set aside {set_aside:?}, \
             but its report is: {report}"
        ))
    }
}
