//! Finds the puts that Flume committed and had not delivered.

use std::collections::{HashMap, HashSet};
use std::io;

use super::records::{Action, FlumeLog, Pointer, Record};

#[derive(Default)]
pub(super) struct Replay {
    transactions: HashMap<u64, Vec<Record>>,
    /// Each undelivered put, with the write order of its commit and then of the put itself.
    queued: HashMap<Pointer, (u64, u64)>,
    /// Takes whose puts are gone, or lie in a log of another folder that is still to come.
    early_takes: HashSet<Pointer>,
}

impl Replay {
    /// The backlog in Flume's order, and the number of records that are damaged.
    pub(super) fn backlog(logs: &[FlumeLog]) -> io::Result<(Vec<Pointer>, u64)> {
        let mut replay = Self::default();
        let mut damaged = 0;
        for log in logs {
            log.scan(|record| match record {
                Some(record) => replay.apply(record),
                None => damaged += 1,
            })?;
        }
        let mut backlog = Vec::from_iter(replay.queued);
        backlog.sort_unstable_by_key(|(_, order)| *order);
        Ok((backlog.into_iter().map(|(pointer, _)| pointer).collect(), damaged))
    }

    fn apply(&mut self, record: Record) {
        match record.action {
            Action::Commit => {
                for step in self.transactions.remove(&record.transaction).unwrap_or_default() {
                    self.commit(&step, record.order);
                }
            }
            Action::Rollback => {
                self.transactions.remove(&record.transaction);
            }
            _ => self.transactions.entry(record.transaction).or_default().push(record),
        }
    }

    fn commit(&mut self, step: &Record, order: u64) {
        match step.action {
            Action::Put(put) if !self.early_takes.remove(&put) => {
                self.queued.insert(put, (order, step.order));
            }
            Action::Take(put) if self.queued.remove(&put).is_none() => {
                self.early_takes.insert(put);
            }
            _ => {}
        }
    }
}
