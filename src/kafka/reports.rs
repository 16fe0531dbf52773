//! Collects librdkafka's delivery reports, which come for each record, into one result for each
//! batch.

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

/// Why an event was not delivered.
#[derive(Clone, Copy)]
pub(super) enum DeliveryFailure {
    /// The event cannot be encoded as a record, for this reason.
    Unencodable(&'static str),
    Failed(Code),
}

/// Resolves once every event of a batch has a report, with the index of each that failed.
pub(super) type BatchReport = oneshot::Receiver<Vec<(usize, DeliveryFailure)>>;

pub(super) fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

pub(super) struct DeliveryReports {
    pub(super) log: ClientLog,
    /// The batches that still await reports, by the sequence number of their first event.
    open: Mutex<BTreeMap<usize, OpenBatch>>,
    /// Says that the client's queue has room again.
    pub(super) progress: Notify,
}

struct OpenBatch {
    left: usize,
    failures: Vec<(usize, DeliveryFailure)>,
    done: oneshot::Sender<Vec<(usize, DeliveryFailure)>>,
}

impl DeliveryReports {
    pub(super) fn new(log: ClientLog) -> Self {
        Self { log, open: Mutex::default(), progress: Notify::new() }
    }

    /// Registers a batch of `count` events, whose sequence numbers start at `first`.
    pub(super) fn expect(&self, first: usize, count: usize) -> BatchReport {
        let (done, report) = oneshot::channel();
        self.open.lock().insert(first, OpenBatch { left: count, failures: Vec::new(), done });
        report
    }

    pub(super) fn record_report(&self, number: usize, failure: Option<DeliveryFailure>) {
        let mut open = self.open.lock();
        let Some((&first, batch)) = open.range_mut(..=number).next_back() else { return };
        if let Some(failure) = failure {
            batch.failures.push((number - first, failure));
        }
        batch.left -= 1;
        if batch.left.is_multiple_of(WAKE_INTERVAL) {
            self.progress.notify_one();
        }
        if batch.left == 0
            && let Some(OpenBatch { failures, done, .. }) = open.remove(&first)
        {
            let _ = done.send(failures);
        }
    }
}

impl ClientContext for DeliveryReports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.log.line(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // "All brokers down" is not logged, so that the more specific error before it stays the
        // latest.
        if code_of(&error) != Code::AllBrokersDown {
            self.log.error(reason);
        }
    }
}

impl ProducerContext for DeliveryReports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        self.record_report(
            number,
            result.as_ref().err().map(|(error, _)| DeliveryFailure::Failed(code_of(error))),
        );
    }
}
