//! Polls the client, and gathers the records of each partition into a batch.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Message, TopicPartitionList};

use super::callbacks::{Callbacks, Fault};
use super::{PartitionBatch, Subscription};
use crate::event::{Batch, BatchBuilder, BoxError, Mark};
use crate::kafka::client;
use crate::kafka::log::ClientLog;
use crate::kafka::record::PartitionEvents;
use crate::lifecycle::Monitor;
use crate::metrics::KAFKA_FETCH_TIME;

/// What a record adds to a batch beside its value, roughly.
const RECORD_OVERHEAD: usize = 64;
/// The owner counts as stalled after this many ticks without a fetch.
pub(super) const STALL_TICKS: u32 = 3;
/// The pause before records that could not be read are fetched again.
const UNREADABLE_RETRY: Duration = Duration::from_secs(2);
/// Records count as readable again once fetching has gone on for this long without that error.
const UNREADABLE_CLEARED: Duration = Duration::from_secs(5);

pub(super) struct Fetched {
    pub(super) batches: Vec<PartitionBatch>,
    /// Records that must be set aside before the marks are handed out.
    pub(super) invalid: Batch,
}

pub(super) struct Reader {
    client: BaseConsumer<Callbacks>,
    subscription: Arc<Subscription>,
    partitions: Vec<Partition>,
    invalid: BatchBuilder,
    ticks_since_fetch: u32,
    /// When the client last met records that it could not read.
    unreadable_at: Option<Instant>,
    resumed_at: Instant,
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

impl Reader {
    pub(super) fn new(
        subscription: Arc<Subscription>,
        monitor: &Monitor,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, BoxError> {
        let settings = &subscription.settings;
        let callbacks = Callbacks::new(ClientLog::new(settings, monitor.clone()));
        let mut client: BaseConsumer<_> = client::create(settings, callbacks, Consumer::client)?;
        client.set_nonempty_callback(wake);
        client.subscribe(&Vec::from_iter(subscription.topics.iter().map(String::as_str)))?;
        Ok(Self {
            client,
            subscription,
            partitions: Vec::new(),
            invalid: BatchBuilder::default(),
            ticks_since_fetch: 0,
            unreadable_at: None,
            resumed_at: Instant::now(),
            is_broken: false,
        })
    }

    pub(super) fn is_broken(&self) -> bool {
        self.is_broken
    }

    pub(super) fn fetch(&mut self) -> KafkaResult<Fetched> {
        self.ticks_since_fetch = 0;
        self.poll().inspect_err(|_| self.is_broken = true)?;
        let decoding = &self.subscription.decoding;
        let advanced = self.partitions.iter_mut().filter(|it| it.read > it.handed_out);
        let batches = Vec::from_iter(advanced.map(|it| {
            it.handed_out = it.read;
            let batch = decoding.finish(&mut it.events, &it.topic, it.number);
            PartitionBatch { batch, mark: Mark::new(it.stream.clone(), it.read.unsigned_abs()) }
        }));
        Ok(Fetched { batches, invalid: self.invalid.finish() })
    }

    /// Serves the group, with the partitions paused, if the owner has stopped fetching.
    pub(super) fn tick(&mut self) {
        self.ticks_since_fetch = self.ticks_since_fetch.saturating_add(1);
        if self.is_stalled() && !self.is_broken {
            self.is_broken = self.poll().is_err();
        }
    }

    pub(super) fn commit(&self, mark: &Mark) {
        if let Some(partition) = self.partitions.iter().find(|it| it.stream == mark.stream) {
            partition.store(&self.client, mark.offset.cast_signed());
        }
    }

    pub(super) fn is_reading(&self, stream: &str) -> bool {
        self.partitions.iter().any(|partition| *partition.stream == *stream)
    }

    fn is_stalled(&self) -> bool {
        self.ticks_since_fetch >= STALL_TICKS
    }

    fn poll(&mut self) -> KafkaResult<()> {
        self.pause_or_resume()?;
        self.read()?;
        // librdkafka skips what it cannot read, so the pause must come before the next record.
        self.pause_or_resume()
    }

    /// A pause discards what the client has fetched ahead. It resumes after the last record polled.
    fn pause_or_resume(&mut self) -> KafkaResult<()> {
        let callbacks = self.client.context();
        let must_pause = self.is_stalled()
            || self.unreadable_at.is_some_and(|at| at.elapsed() < UNREADABLE_RETRY);
        match (callbacks.is_paused.swap(must_pause, Relaxed), must_pause) {
            (false, true) => self.client.pause(&self.client.assignment()?)?,
            (true, false) => {
                self.client.resume(&self.client.assignment()?)?;
                self.resumed_at = Instant::now();
            }
            (false, false)
                if self.unreadable_at.is_some()
                    && self.resumed_at.elapsed() > UNREADABLE_CLEARED =>
            {
                self.unreadable_at = None;
                callbacks.clear(Fault::Unreadable);
            }
            _ => {}
        }
        Ok(())
    }

    fn read(&mut self) -> KafkaResult<()> {
        let Self { client, subscription, partitions, invalid, .. } = self;
        let callbacks = client.context();
        let begun = Instant::now();
        let mut bytes = 0;
        let mut at = 0;
        while bytes < BatchBuilder::TARGET_SIZE {
            let record = match client.poll(Duration::ZERO) {
                Some(Ok(record)) => record,
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => return Err(error),
                Some(Err(error)) if Fault::of(&error) == Some(Fault::Unreadable) => {
                    self.unreadable_at = Some(Instant::now());
                    break;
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
                subscription.decoding.add_raw(&record, invalid);
            }
            bytes += record.payload_len() + record.key_len() + RECORD_OVERHEAD;
        }
        callbacks.log.monitor.counter(KAFKA_FETCH_TIME).add(begun.elapsed().as_millis() as usize);
        Ok(())
    }
}
