//! Sends batches to Kafka, and collects the outcome of each event.
//!
//! A broker refuses a whole request if one of its records is invalid. If it names the invalid ones,
//! they become dead letters and the others are sent again. If not, the events are sent again in halves,
//! until the culprit is refused alone.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use rdkafka::Timestamp;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseRecord, Producer as _, ThreadedProducer};
use tokio::time::timeout;

use super::bulk::{self, PlainRecord};
use super::log::ClientLog;
use super::record::Envelope;
use super::reports::{BatchReport, DeliveryFailure, DeliveryReports, Outcome, code_of};
use super::{ClientSettings, Encoding, client};
use crate::event::{Batch, BoxError, EventRef};
use crate::lifecycle::Monitor;
use crate::metrics::{Counter, KAFKA_SEND_TIME};

/// The component is reported as failing once an acknowledgement takes longer than this.
const SLOW_ACK_THRESHOLD: Duration = Duration::from_secs(3);
/// How often a full queue is tried when no report says that it has room.
const QUEUE_RETRY: Duration = Duration::from_millis(2);
/// The most records that are handed to the client in one call.
const MAX_BULK_RECORDS: usize = 512;
/// The timeout of each metadata request that a new producer makes before its first send.
const METADATA_TIMEOUT: Duration = Duration::from_millis(150);

pub(crate) struct Producer {
    client: ThreadedProducer<DeliveryReports>,
    encoding: Encoding,
    /// The sequence number of the next event. A delivery report finds its batch by that number.
    next_number: AtomicUsize,
    metadata_fetched: Once,
    /// Held while refused events are sent again, so that two culprits do not keep sharing a request.
    retrying: tokio::sync::Mutex<()>,
    send_timer: Counter,
}

/// A batch that has been queued, and whose delivery reports are awaited.
pub(crate) struct InFlightBatch {
    batch: Batch,
    begun: Instant,
    report: BatchReport,
}

/// Consecutive records for the same topic and partition, which are queued in one call.
#[derive(Default)]
struct RecordGroup<'a> {
    topic: String,
    partition: Option<i32>,
    records: Vec<PlainRecord<'a>>,
}

impl Producer {
    pub(crate) fn new(
        settings: &ClientSettings,
        encoding: Encoding,
        monitor: &Monitor,
    ) -> Result<Self, BoxError> {
        let reports = DeliveryReports::new(ClientLog::new(settings, monitor.clone()));
        let client = client::create(settings, reports, ThreadedProducer::client)?;
        let send_timer = monitor.counter(KAFKA_SEND_TIME);
        Ok(Self {
            client,
            encoding,
            next_number: AtomicUsize::new(0),
            metadata_fetched: Once::new(),
            retrying: Default::default(),
            send_timer,
        })
    }

    /// Queues a batch of at least one event. It waits while the client's queue is full.
    pub(crate) async fn send(&self, batch: Batch) -> InFlightBatch {
        let reports = self.client.context();
        let first = self.next_number.fetch_add(batch.len(), Ordering::Relaxed);
        let begun = Instant::now();
        let now_ms = now_ms();
        let mut encoding = self.encoding.clone();
        let mut group = RecordGroup::default();
        let values = Arc::new(encoding.values(&batch));
        let report = reports.expect(first, values.clone());
        for ((number, event), value) in (first..).zip(batch.iter()).zip(values.iter()) {
            match encoding.envelope(event, now_ms) {
                Ok(Envelope { topic, partition, key, timestamp: None, headers: None }) => {
                    if group.records.len() == MAX_BULK_RECORDS
                        || (topic, partition) != (&group.topic, group.partition)
                    {
                        self.queue_group(&mut group).await;
                        topic.clone_into(&mut group.topic);
                        group.partition = partition;
                    }
                    group.records.push(PlainRecord { number, key, value: value.body() });
                }
                Ok(envelope) => {
                    self.queue_group(&mut group).await;
                    self.queue_one(number, envelope, value.body()).await;
                }
                Err(reason) => {
                    reports.record_report(number, Some(DeliveryFailure::Unencodable(reason)))
                }
            }
        }
        self.queue_group(&mut group).await;
        // The group borrows from `batch`, which is moved next.
        drop(group);
        InFlightBatch { batch, begun, report }
    }

    /// Queues the group's records and empties it. It waits while the client's queue is full.
    async fn queue_group(&self, RecordGroup { topic, partition, records }: &mut RecordGroup<'_>) {
        while !records.is_empty() {
            self.prefetch_metadata(topic);
            let mut handled = records.len();
            // SAFETY: `send` has given the values to the client's context, which keeps them until
            // each has a report.
            let refused = unsafe { bulk::queue(self.client.client(), topic, *partition, records) };
            for (index, code) in refused {
                if code == Code::QueueFull {
                    handled = index;
                    self.wait_for_room().await;
                    break;
                }
                self.client
                    .context()
                    .record_report(records[index].number, Some(DeliveryFailure::at_queueing(code)));
            }
            records.drain(..handled);
        }
    }

    async fn queue_one(&self, number: usize, envelope: Envelope<'_, '_>, value: &[u8]) {
        let Envelope { topic, partition, key, timestamp, headers } = envelope;
        self.prefetch_metadata(topic);
        let key = key.as_deref();
        let payload = Some(value);
        let mut record = BaseRecord {
            topic,
            partition,
            payload,
            key,
            timestamp,
            headers,
            delivery_opaque: number,
        };
        while let Err((error, refused)) = self.client.send(record) {
            match code_of(&error) {
                Code::QueueFull => self.wait_for_room().await,
                code => {
                    return self
                        .client
                        .context()
                        .record_report(number, Some(DeliveryFailure::at_queueing(code)));
                }
            }
            record = refused;
        }
    }

    async fn wait_for_room(&self) {
        let _ = timeout(QUEUE_RETRY, self.client.context().progress.notified()).await;
    }

    /// An idempotent producer asks for its id when metadata arrives while a broker is connected, or
    /// else half a second later. The first answer only names the brokers, so this asks twice.
    fn prefetch_metadata(&self, topic: &str) {
        self.metadata_fetched.call_once(|| {
            let _ = (0..2).try_for_each(|_| {
                self.client.client().fetch_metadata(Some(topic), METADATA_TIMEOUT).map(drop)
            });
        });
    }

    /// Resolves when each event is acknowledged or set aside. After an error, any of them may have
    /// arrived, and the producer is to be replaced.
    pub(crate) async fn await_delivery(
        &self,
        in_flight: InFlightBatch,
        set_aside: impl AsyncFn(Batch, &str) -> Result<(), BoxError>,
    ) -> Result<(), BoxError> {
        let begun = in_flight.begun;
        let mut to_retry = self.await_reports(in_flight, &set_aside).await?;
        if !to_retry.is_empty() {
            let _turn = self.retrying.lock().await;
            while let Some(batch) = to_retry.pop() {
                to_retry.extend(self.await_reports(self.send(batch).await, &set_aside).await?);
            }
        }
        self.send_timer.add(begun.elapsed().as_millis() as usize);
        Ok(())
    }

    /// Waits for a batch's reports, and makes dead letters of the events that can never be
    /// delivered. Gives the batches to send again, in reverse order.
    async fn await_reports(
        &self,
        InFlightBatch { batch, mut report, .. }: InFlightBatch,
        set_aside: &impl AsyncFn(Batch, &str) -> Result<(), BoxError>,
    ) -> Result<Vec<Batch>, BoxError> {
        let Outcome { mut failures, was_alone } =
            match timeout(SLOW_ACK_THRESHOLD, &mut report).await {
                Ok(outcome) => outcome?,
                Err(_) => {
                    self.client.context().log.fault("Kafka does not acknowledge events");
                    report.await?
                }
            };
        failures.sort_unstable_by_key(|(index, _)| *index);
        let mut to_retry = Vec::new();
        let mut has_culprit = false;
        let mut undeliverable = BTreeMap::<_, Vec<_>>::new();
        for (index, failure) in failures {
            let reason = match failure {
                DeliveryFailure::Unencodable(reason) => reason.to_owned(),
                DeliveryFailure::Refused(code) => refusal(code),
                DeliveryFailure::RequestRefused(code) if was_alone && batch.len() == 1 => {
                    refusal(code)
                }
                DeliveryFailure::RequestRefused(_) | DeliveryFailure::BesideInvalid => {
                    has_culprit |= matches!(failure, DeliveryFailure::RequestRefused(_));
                    to_retry.push(index);
                    continue;
                }
                DeliveryFailure::Failed(code) => {
                    if !batch.get(index).is_some_and(|it| self.has_bad_destination(it, code)) {
                        return Err(format!("cannot send to Kafka: {code}").into());
                    }
                    refusal(code)
                }
            };
            undeliverable.entry(reason).or_default().push(index);
        }
        for (reason, indexes) in undeliverable {
            set_aside(batch.select(&indexes), &reason).await?;
        }
        let parts = if has_culprit { 2 } else { 1 };
        let parts = to_retry.chunks(to_retry.len().div_ceil(parts).max(1));
        Ok(parts.rev().map(|part| batch.select(part)).collect())
    }

    /// Whether the error is about a topic or partition that the event's own headers chose. One that
    /// the config chose would fail every event, so then the events wait for it to be fixed.
    fn has_bad_destination(&self, event: EventRef<'_>, code: Code) -> bool {
        match code {
            Code::UnknownPartition => self.encoding.partition_named_by(event).is_some(),
            Code::UnknownTopic
            | Code::UnknownTopicOrPartition
            | Code::InvalidTopic
            | Code::TopicAuthorizationFailed => self.encoding.topic.is_chosen_by(event, now_ms()),
            _ => false,
        }
    }
}

fn now_ms() -> i64 {
    Timestamp::now().to_millis().unwrap_or(0)
}

fn refusal(code: Code) -> String {
    match code {
        // librdkafka reports several invalid records of a request with this code, whatever the cause.
        Code::InvalidRecord => format!(
            "Kafka refuses it: {code}, such as for no key on a compacted topic, or a time out of range"
        ),
        _ => format!("Kafka refuses it: {code}"),
    }
}
