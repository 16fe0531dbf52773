//! Sends batches, and finds out what became of each event.
//!
//! A broker refuses a whole request for the sake of one record. So the events of a refused request
//! are sent again in halves, until the one that is refused alone is found and set aside.

use std::collections::BTreeMap;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rdkafka::Timestamp;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseRecord, Producer as _, ThreadedProducer};
use tokio::time::timeout;

use super::bulk::{self, Plain};
use super::log::ClientLog;
use super::record::Envelope;
use super::reports::{Landing, Miss, Reports, code_of};
use super::{ClientSettings, Encoding};
use crate::event::{Batch, BoxError, EventRef};
use crate::lifecycle::Monitor;
use crate::metrics::{Counter, KAFKA_SEND_TIME};

/// Waiting longer than this for an acknowledgement is a fault.
const PATIENCE: Duration = Duration::from_secs(3);
/// How often a full queue is tried when no report says that it has room.
const QUEUE_RETRY: Duration = Duration::from_millis(2);
/// The most records that are handed to the client in one call.
const BULK: usize = 512;
/// How long each of a new producer's requests for metadata may hold it up.
const GREETING: Duration = Duration::from_millis(150);

pub(crate) struct Producer {
    client: ThreadedProducer<Reports>,
    encoding: Encoding,
    /// Events are numbered, so that a report finds its batch.
    next_number: AtomicUsize,
    greeted: Once,
    send_timer: Counter,
}

/// A batch that is on its way.
pub(crate) struct Flight {
    batch: Batch,
    begun: Instant,
    landed: Landing,
}

/// Consecutive records that go to one place.
#[derive(Default)]
struct Group<'a> {
    topic: String,
    partition: Option<i32>,
    records: Vec<Plain<'a>>,
}

impl Producer {
    pub(crate) fn new(
        settings: &ClientSettings,
        encoding: Encoding,
        monitor: &Monitor,
    ) -> Result<Self, BoxError> {
        let reports = Reports::new(ClientLog::new(settings, monitor.clone()));
        let client = settings.config()?.create_with_context(reports)?;
        let send_timer = monitor.counter(KAFKA_SEND_TIME);
        Ok(Self {
            client,
            encoding,
            next_number: AtomicUsize::new(0),
            greeted: Once::new(),
            send_timer,
        })
    }

    /// Queues a batch of at least one event. It waits while the client's queue is full.
    pub(crate) async fn send(&self, batch: Batch) -> Flight {
        let reports = self.client.context();
        let first = self.next_number.fetch_add(batch.len(), Ordering::Relaxed);
        let (landed, begun) = (reports.expect(first, batch.len()), Instant::now());
        let now_ms = Timestamp::now().to_millis().unwrap_or(0);
        let (mut encoding, mut group) = (self.encoding.clone(), Group::default());
        let values = encoding.values(&batch);
        for ((number, event), value) in (first..).zip(batch.iter()).zip(values.iter()) {
            match encoding.envelope(event, now_ms) {
                Ok(Envelope { topic, partition, key, timestamp: None, headers: None }) => {
                    if group.records.len() == BULK
                        || (topic, partition) != (&group.topic, group.partition)
                    {
                        self.queue_group(&mut group).await;
                        topic.clone_into(&mut group.topic);
                        group.partition = partition;
                    }
                    group.records.push(Plain { number, key, value: value.body() });
                }
                Ok(envelope) => {
                    self.queue_group(&mut group).await;
                    self.queue_one(number, envelope, value.body()).await;
                }
                Err(reason) => reports.note(number, Some(Miss::Unfit(reason))),
            }
        }
        self.queue_group(&mut group).await;
        drop(group);
        Flight { batch, begun, landed }
    }

    /// Leaves the group empty.
    async fn queue_group(&self, Group { topic, partition, records }: &mut Group<'_>) {
        while !records.is_empty() {
            self.greet(topic);
            let mut settled = records.len();
            for (index, code) in bulk::queue(self.client.client(), topic, *partition, records) {
                if code == Code::QueueFull {
                    settled = index;
                    self.wait_for_room().await;
                    break;
                }
                self.client.context().note(records[index].number, Some(Miss::Failed(code)));
            }
            records.drain(..settled);
        }
    }

    async fn queue_one(&self, number: usize, envelope: Envelope<'_, '_>, value: &[u8]) {
        let Envelope { topic, partition, key, timestamp, headers } = envelope;
        self.greet(topic);
        let (key, payload) = (key.as_deref(), Some(value));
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
                code => return self.client.context().note(number, Some(Miss::Failed(code))),
            }
            record = refused;
        }
    }

    async fn wait_for_room(&self) {
        drop(timeout(QUEUE_RETRY, self.client.context().progress.notified()).await);
    }

    /// An idempotent producer asks for its id when metadata arrives while a broker is connected, or
    /// else half a second later. The first answer only names the brokers, so this asks twice.
    fn greet(&self, topic: &str) {
        self.greeted.call_once(|| {
            let _ = (0..2).try_for_each(|_| {
                self.client.client().fetch_metadata(Some(topic), GREETING).map(drop)
            });
        });
    }

    /// Resolves when each event is acknowledged or set aside. After an error, any of them may have
    /// arrived, and the producer is to be replaced.
    pub(crate) async fn settle(
        &self,
        flight: Flight,
        set_aside: impl AsyncFn(Batch, &str) -> Result<(), BoxError>,
    ) -> Result<(), BoxError> {
        let begun = flight.begun;
        let mut suspects = self.land(flight, &set_aside).await?;
        while let Some(batch) = suspects.pop() {
            suspects.extend(self.land(self.send(batch).await, &set_aside).await?);
        }
        self.send_timer.add(begun.elapsed().as_millis() as usize);
        Ok(())
    }

    /// Gives what is to be sent again, the last part first.
    async fn land(
        &self,
        Flight { batch, mut landed, .. }: Flight,
        set_aside: &impl AsyncFn(Batch, &str) -> Result<(), BoxError>,
    ) -> Result<Vec<Batch>, BoxError> {
        let mut missed = match timeout(PATIENCE, &mut landed).await {
            Ok(missed) => missed?,
            Err(_) => {
                self.client.context().log.fault("Kafka does not acknowledge events");
                landed.await?
            }
        };
        missed.sort_unstable_by_key(|(index, _)| *index);
        let (mut suspects, mut hopeless) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (index, miss) in missed {
            let reason = match miss {
                Miss::Unfit(reason) => reason.to_owned(),
                Miss::Failed(code) if is_about_content(code) && batch.len() > 1 => {
                    suspects.push(index);
                    continue;
                }
                Miss::Failed(code)
                    if is_about_content(code)
                        || batch.get(index).is_some_and(|it| self.is_misdirected(it, code)) =>
                {
                    format!("Kafka refuses it: {code}")
                }
                Miss::Failed(code) => return Err(format!("cannot send to Kafka: {code}").into()),
            };
            hopeless.entry(reason).or_default().push(index);
        }
        for (reason, indexes) in hopeless {
            set_aside(batch.select(&indexes), &reason).await?;
        }
        let halves = suspects.chunks(suspects.len().div_ceil(2).max(1));
        Ok(halves.rev().map(|half| batch.select(half)).collect())
    }

    /// Whether the event itself names a place that does not take it. When the config does, every
    /// event would fail, and they wait for the remedy instead.
    fn is_misdirected(&self, event: EventRef<'_>, code: Code) -> bool {
        match code {
            Code::UnknownPartition => self.encoding.partition_named_by(event).is_some(),
            Code::UnknownTopic
            | Code::UnknownTopicOrPartition
            | Code::InvalidTopic
            | Code::TopicAuthorizationFailed => self.encoding.topic.is_chosen_by(event),
            _ => false,
        }
    }
}

fn is_about_content(code: Code) -> bool {
    matches!(
        code,
        Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidRecord
            | Code::InvalidTimestamp
    )
}
