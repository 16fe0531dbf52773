//! Collects the producer's reports, which come for each event, into one for each batch.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use tokio::sync::{Notify, oneshot};

use super::log::ClientLog;

/// A sender that waits for room in the client's queue is woken after this many reports.
const WAKE_INTERVAL: usize = 1024;

/// Why an event did not arrive.
#[derive(Clone, Copy)]
pub(super) enum Miss {
    /// It makes no record.
    Unfit(&'static str),
    Failed(Code),
}

/// Gives the index of each event of a batch that did not arrive, once all are accounted for.
pub(super) type Landing = oneshot::Receiver<Vec<(usize, Miss)>>;

pub(super) fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

pub(super) struct Reports {
    pub(super) log: ClientLog,
    /// By the number of the batch's first event.
    open: Mutex<BTreeMap<usize, Open>>,
    /// Says that the client's queue has room again.
    pub(super) progress: Notify,
}

struct Open {
    left: usize,
    missed: Vec<(usize, Miss)>,
    done: oneshot::Sender<Vec<(usize, Miss)>>,
}

impl Reports {
    pub(super) fn new(log: ClientLog) -> Self {
        Self { log, open: Mutex::default(), progress: Notify::new() }
    }

    /// Awaits a report for each of `count` numbers from `first`.
    pub(super) fn expect(&self, first: usize, count: usize) -> Landing {
        let (done, landing) = oneshot::channel();
        self.open.lock().insert(first, Open { left: count, missed: Vec::new(), done });
        landing
    }

    pub(super) fn note(&self, number: usize, miss: Option<Miss>) {
        let mut open = self.open.lock();
        let Some((&first, batch)) = open.range_mut(..=number).next_back() else { return };
        batch.missed.extend(miss.map(|miss| (number - first, miss)));
        batch.left -= 1;
        if batch.left.is_multiple_of(WAKE_INTERVAL) {
            self.progress.notify_one();
        }
        if batch.left == 0
            && let Some(Open { missed, done, .. }) = open.remove(&first)
        {
            let _ = done.send(missed);
        }
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.log.line(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // That all brokers are down says less than the error before it.
        if code_of(&error) != Code::AllBrokersDown {
            self.log.error(reason);
        }
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        self.note(number, result.as_ref().err().map(|(error, _)| Miss::Failed(code_of(error))));
    }
}
