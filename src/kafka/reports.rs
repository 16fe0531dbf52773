//! Collects librdkafka's delivery reports, which come for each record, into one result for each
//! batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::bindings::rd_kafka_message_produce_errstr;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use tokio::sync::{Notify, oneshot};

use super::log::ClientLog;
use super::session::Session;
use crate::event::Batch;

/// A sender that waits for room in the client's queue is woken after this many reports.
const WAKE_INTERVAL: usize = 1024;

/// Why an event was not delivered.
#[derive(Clone, Copy)]
pub(super) enum DeliveryFailure {
    /// The event cannot be encoded as a record, for this reason.
    Unencodable(&'static str),
    /// This very record is too large or invalid.
    Refused(Code),
    /// The request was too large or invalid, and the broker did not say which record made it so.
    RequestRefused(Code),
    /// The broker named other records of the request as invalid.
    BesideInvalid,
    Failed(Code),
}

impl DeliveryFailure {
    /// For a record that the client would not queue.
    pub(super) fn at_queueing(code: Code) -> Self {
        if code == Code::MessageSizeTooLarge { Self::Refused(code) } else { Self::Failed(code) }
    }

    fn at_delivery(code: Code, record: &BorrowedMessage<'_>) -> Self {
        // SAFETY: the record is a producer's. Only the pointer is looked at, since librdkafka has
        // already freed the broker's words.
        let is_named = || unsafe { !rd_kafka_message_produce_errstr(record.ptr()).is_null() };
        match code {
            Code::InvalidDifferentRecord => Self::BesideInvalid,
            Code::InvalidRecord | Code::InvalidTimestamp if is_named() => Self::Refused(code),
            Code::InvalidRecord
            | Code::InvalidTimestamp
            | Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge => Self::RequestRefused(code),
            _ => Self::Failed(code),
        }
    }
}

/// What became of a batch.
pub(super) struct Outcome {
    /// The index of each event that was not delivered, and why.
    pub(super) failures: Vec<(usize, DeliveryFailure)>,
    /// Whether no other batch was in flight meanwhile, so that its requests held only its records.
    pub(super) was_alone: bool,
}

/// Resolves once every event of a batch has a report.
pub(super) type BatchReport = oneshot::Receiver<Outcome>;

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
    /// The records' values, which the client reads in place until it has reported on them.
    _values: Arc<Batch>,
    outcome: Outcome,
    done: oneshot::Sender<Outcome>,
}

impl DeliveryReports {
    pub(super) fn new(log: ClientLog) -> Self {
        Self { log, open: Mutex::default(), progress: Notify::new() }
    }

    /// Registers the values of a batch, whose sequence numbers start at `first`.
    pub(super) fn expect(&self, first: usize, values: Arc<Batch>) -> BatchReport {
        let (done, report) = oneshot::channel();
        let mut open = self.open.lock();
        // Only the oldest can still have been alone.
        if let Some(mut oldest) = open.first_entry() {
            oldest.get_mut().outcome.was_alone = false;
        }
        let outcome = Outcome { failures: Vec::new(), was_alone: open.is_empty() };
        open.insert(first, OpenBatch { left: values.len(), _values: values, outcome, done });
        report
    }

    pub(super) fn record_report(&self, number: usize, failure: Option<DeliveryFailure>) {
        let mut open = self.open.lock();
        let Some((&first, batch)) = open.range_mut(..=number).next_back() else { return };
        if let Some(failure) = failure {
            batch.outcome.failures.push((number - first, failure));
        }
        batch.left -= 1;
        if batch.left.is_multiple_of(WAKE_INTERVAL) {
            self.progress.notify_one();
        }
        if batch.left == 0
            && let Some(OpenBatch { outcome, done, .. }) = open.remove(&first)
        {
            let _ = done.send(outcome);
        }
    }
}

impl AsRef<Session> for DeliveryReports {
    fn as_ref(&self) -> &Session {
        &self.log.session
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
        let failure = result.as_ref().err();
        let failure = failure.map(|(error, it)| DeliveryFailure::at_delivery(code_of(error), it));
        self.record_report(number, failure);
    }
}
