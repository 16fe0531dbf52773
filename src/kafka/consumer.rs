//! Reads the partitions that the consumer group assigns, and commits the offsets of events that are
//! durable or delivered.
//!
//! Marks name a *stream*, and a partition becomes a new stream each time that it is assigned or its
//! offsets go backwards. A stream starts at the group's committed offset, so events of the previous
//! one that were not yet committed are read again. A new stream name also keeps a durable channel
//! from discarding a replayed or recreated topic as duplicates.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, Message, Statistics, TopicPartitionList};

use super::log::ClientLog;
use super::record::PartitionEvents;
use super::{ClientSettings, Decoding};
use crate::dead_letter::DeadLetters;
use crate::event::{Batch, BatchBuilder, BoxError, Mark};
use crate::lifecycle::Monitor;
use crate::metrics::{KAFKA_FETCH_TIME, KAFKA_REBALANCES};

/// What a record adds to a batch beside its value, roughly.
const RECORD_OVERHEAD: usize = 64;
/// How long a close may take to commit and leave the group. Without brokers it takes far longer.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// What to read, and how.
pub(crate) struct Subscription {
    pub(crate) settings: ClientSettings,
    /// Names, or patterns that start with `^`.
    pub(crate) topics: Vec<String>,
    pub(crate) decoding: Decoding,
    pub(crate) batch_size: usize,
}

/// Consecutive events of one partition. There may be none, if all its records were set aside.
pub(crate) struct PartitionBatch {
    pub(crate) batch: Batch,
    pub(crate) mark: Mark,
}

pub(crate) struct Consumer {
    client: BaseConsumer<Callbacks>,
    subscription: Arc<Subscription>,
    partitions: Vec<Partition>,
    /// Records that must be set aside before their offsets are handed out.
    invalid: Batch,
    dead_letters: DeadLetters,
    is_broken: bool,
}

struct Partition {
    topic: String,
    number: i32,
    stream: Arc<str>,
    /// The offset after the last record read, and after the last that was handed out.
    read: i64,
    handed_out: i64,
    events: PartitionEvents,
}

impl Partition {
    fn starting_at(record: &impl Message) -> Self {
        let topic = record.topic().to_owned();
        let number = record.partition();
        let offset = record.offset();
        let stream = format!("{topic}/{number}/{:016x}", fastrand::u64(..)).into();
        Self {
            topic,
            number,
            stream,
            read: offset,
            handed_out: offset,
            events: PartitionEvents::default(),
        }
    }

    fn is(&self, topic: &str, number: i32) -> bool {
        self.number == number && self.topic == topic
    }

    fn store(&self, client: &BaseConsumer<Callbacks>, offset: i64) {
        let mut offsets = TopicPartitionList::new();
        let _ =
            offsets.add_partition_offset(&self.topic, self.number, rdkafka::Offset::Offset(offset));
        // This fails for a partition that has been revoked, whose new owner reads these events
        // again.
        let _ = client.store_offsets(&offsets);
    }
}

impl Consumer {
    /// Joins the group in the background. `wake` is called when there is something to fetch.
    pub(crate) fn new(
        subscription: Arc<Subscription>,
        monitor: &Monitor,
        dead_letters: DeadLetters,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, BoxError> {
        let log = ClientLog::new(&subscription.settings, monitor.clone());
        let callbacks = Callbacks {
            log,
            revoked: Mutex::default(),
            callback_ran: AtomicBool::new(false),
            is_disconnected: AtomicBool::new(false),
            is_refused: AtomicBool::new(false),
        };
        let mut client: BaseConsumer<_> =
            subscription.settings.config()?.create_with_context(callbacks)?;
        client.set_nonempty_callback(wake);
        client.subscribe(&Vec::from_iter(subscription.topics.iter().map(String::as_str)))?;
        Ok(Self {
            client,
            subscription,
            partitions: Vec::new(),
            invalid: Batch::default(),
            dead_letters,
            is_broken: false,
        })
    }

    /// Whether the client has failed for good, and is to be replaced.
    pub(crate) fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// Gives what has arrived, without waiting for more. An error loses nothing.
    pub(crate) async fn fetch(&mut self) -> Result<Vec<PartitionBatch>, BoxError> {
        if self.invalid.is_empty() {
            self.read()?;
        }
        self.dead_letters
            .set_aside(self.invalid.clone(), "the record is not a Flume event")
            .await?;
        self.invalid = Batch::default();
        let decoding = &self.subscription.decoding;
        let advanced = self.partitions.iter_mut().filter(|it| it.read > it.handed_out);
        Ok(Vec::from_iter(advanced.map(|it| {
            it.handed_out = it.read;
            let batch = decoding.finish(&mut it.events, &it.topic, it.number);
            PartitionBatch { batch, mark: Mark::new(it.stream.clone(), it.read.unsigned_abs()) }
        })))
    }

    /// Stores the mark's offset for the client's next commit, unless its stream has ended.
    pub(crate) fn commit(&self, mark: &Mark) {
        if let Some(partition) = self.partitions.iter().find(|it| it.stream == mark.stream) {
            partition.store(&self.client, mark.offset.cast_signed());
        }
    }

    pub(crate) fn is_reading(&self, stream: &str) -> bool {
        self.partitions.iter().any(|partition| *partition.stream == *stream)
    }

    /// Commits and leaves the group. It blocks for a short time at most.
    pub(crate) fn close(self) {
        let monitor = self.client.context().log.monitor.clone();
        let (closed, is_closed) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            // Dropping the client commits and leaves the group, which can block for long.
            drop(self);
            closed.send(())
        });
        if is_closed.recv_timeout(CLOSE_TIMEOUT).is_err() {
            monitor.warn("Kafka does not answer, so the last events may be read again");
        }
    }

    fn read(&mut self) -> Result<(), BoxError> {
        let Self { client, subscription, partitions, .. } = self;
        let callbacks = client.context();
        let begun = Instant::now();
        let mut invalid = BatchBuilder::default();
        let mut events = 0;
        let mut bytes = 0;
        let mut at = 0;
        while events < subscription.batch_size && bytes < BatchBuilder::TARGET_SIZE {
            let record = match client.poll(Duration::ZERO) {
                Some(Ok(record)) => record,
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                    self.is_broken = true;
                    return Err(error.into());
                }
                // The `error` callback has logged this error.
                Some(Err(_)) => continue,
                None if callbacks.callback_ran.swap(false, Relaxed) => {
                    for (topic, number) in callbacks.revoked.lock().drain(..) {
                        partitions.retain(|partition| !partition.is(&topic, number));
                    }
                    continue;
                }
                None => break,
            };
            let topic = record.topic();
            let number = record.partition();
            let is_next = |it: &Partition| it.is(topic, number) && it.read <= record.offset();
            if !partitions.get(at).is_some_and(is_next) {
                at = partitions.iter().position(is_next).unwrap_or_else(|| {
                    partitions.retain(|partition| !partition.is(topic, number));
                    // The starting offset is stored at once, or a new group that starts at `latest`
                    // would skip these records after a crash.
                    partitions
                        .push_mut(Partition::starting_at(&record))
                        .store(client, record.offset());
                    partitions.len() - 1
                });
            }
            partitions[at].read = record.offset() + 1;
            if subscription.decoding.add(&record, &mut partitions[at].events).is_err() {
                subscription.decoding.add_raw(&record, &mut invalid);
            }
            events += 1;
            bytes += record.payload_len() + record.key_len() + RECORD_OVERHEAD;
        }
        self.invalid = invalid.finish();
        callbacks.log.monitor.counter(KAFKA_FETCH_TIME).add(begun.elapsed().as_millis() as usize);
        Ok(())
    }
}

/// Receives the client's callbacks, which run inside a poll.
struct Callbacks {
    log: ClientLog,
    revoked: Mutex<Vec<(String, i32)>>,
    /// Whether a callback has run. A poll that ran one returns no record, even if records are
    /// waiting.
    callback_ran: AtomicBool,
    is_disconnected: AtomicBool,
    /// Whether a topic or the group has been refused since partitions were last assigned.
    is_refused: AtomicBool,
}

impl ClientContext for Callbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.callback_ran.store(true, Relaxed);
        self.log.line(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => {
                if !self.is_disconnected.swap(true, Relaxed) {
                    self.log.fault("cannot reach Kafka");
                }
            }
            Some(
                Code::UnknownTopicOrPartition
                | Code::TopicAuthorizationFailed
                | Code::GroupAuthorizationFailed,
            ) => {
                self.log.error(reason);
                self.is_refused.store(true, Relaxed);
                self.log.fault("Kafka refuses the subscription");
            }
            _ => self.log.error(reason),
        }
    }

    /// Statistics are read only to notice that a broker is back, which no other callback tells.
    fn stats_raw(&self, json: &[u8]) {
        self.callback_ran.store(true, Relaxed);
        if self.is_disconnected.load(Relaxed)
            && let Ok(Statistics { brokers, .. }) = serde_json::from_slice(json)
            && brokers.values().any(|broker| broker.state == "UP" && broker.source != "internal")
        {
            self.is_disconnected.store(false, Relaxed);
            self.log.monitor.recover();
        }
    }
}

impl ConsumerContext for Callbacks {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.callback_ran.store(true, Relaxed);
        match rebalance {
            Rebalance::Assign(partitions) => {
                let message = format_args!("was assigned {} partition(s)", partitions.count());
                self.log.monitor.inform("kafka.assigned", message);
                self.log.monitor.counter(KAFKA_REBALANCES).increment();
                if partitions.count() > 0 && self.is_refused.swap(false, Relaxed) {
                    self.log.monitor.recover();
                }
            }
            Rebalance::Revoke(partitions) => self.revoked.lock().extend(
                partitions.elements().iter().map(|it| (it.topic().to_owned(), it.partition())),
            ),
            Rebalance::Error(error) => self.log.error(&error.to_string()),
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        self.callback_ran.store(true, Relaxed);
        match result {
            Ok(()) | Err(KafkaError::ConsumerCommit(Code::NoOffset)) => {}
            Err(error) => self.log.error(&format!("{error}; some events may be read again")),
        }
    }
}
