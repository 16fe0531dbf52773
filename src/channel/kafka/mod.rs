//! The `kafka` channel.
//!
//! It has a writer thread and a reader thread, which share only the topic. The writer keeps each
//! put until Kafka has acknowledged it. The reader joins the consumer group at the first take, so
//! an agent with no sink holds no partitions. It fills a small memory channel that the sinks take
//! from, and commits offsets as they commit.

mod reader;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::writer::QueuedPut;
use super::{Capacity, Channel, ChannelContext, Commit, Memory, Put, Take, TakeId, Usage};
use crate::config::{self, Build, Millis, Validator};
use crate::dead_letter::DeadLetters;
use crate::event::{BoxError, Cursor};
use crate::kafka::{
    self, ClientKeys, ClientSettings, Decoding, Encoding, Role, Subscription, Topic,
};

/// The most bytes that the writer holds in memory, and the same for the reader.
const BUFFER_BYTES: u64 = 3 << 20;
/// The pause before a client that has failed is replaced.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Keeps events in a Kafka topic, which other agents can put into and take from too.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Kafka {
    /// The brokers to start from, as `host:port`, with commas between them. Required.
    #[serde(rename = "kafka.bootstrap.servers", alias = "brokerList")]
    servers: Option<String>,
    /// The topic.
    #[serde(rename = "kafka.topic", alias = "topic")]
    #[serde_inline_default("flume-channel".into())]
    topic: String,
    /// Whether a record's value is the whole event in Flume's Avro format. If not, it is the body,
    /// and of the headers only `key` is kept.
    #[serde(rename = "parseAsFlumeEvent")]
    #[serde_inline_default(true)]
    pub(crate) flume_event_format: bool,
    /// The partition of events whose header names none. If unset, the header `key` picks it.
    default_partition_id: Option<u16>,
    /// The header that picks the partition.
    partition_id_header: Option<String>,
    /// Settings of the producer, by the Java client's names.
    #[serde(rename = "kafka.producer", default)]
    pub(crate) producer: ClientKeys,
    /// Settings of the consumer, by the Java client's names. `group.id` is `flume` if unset.
    #[serde(rename = "kafka.consumer", default)]
    pub(crate) consumer: ClientKeys,
    /// The old name of `kafka.consumer.group.id`.
    group_id: Option<String>,
    /// The old form of `kafka.consumer.auto.offset.reset`: true is `earliest`, and false `latest`.
    read_smallest_offset: Option<bool>,
    /// No effect: records wake the sinks.
    #[serde(rename = "kafka.pollTimeout", alias = "pollTimeout")]
    _poll_timeout: Option<Millis>,
    /// No effect: brokers and offsets are not looked up in ZooKeeper.
    zookeeper_connect: Option<String>,
}

impl Kafka {
    /// Keeps events in `topic`, through the brokers that `servers` lists with commas.
    pub fn new(servers: impl Into<String>, topic: impl Into<String>) -> Self {
        Self {
            servers: Some(servers.into()),
            topic: topic.into(),
            ..config::defaults(&[("kafka.bootstrap.servers", "-")])
        }
    }
}

impl Build<Box<dyn Channel>> for Kafka {
    fn build(mut self, validator: &mut Validator<'_>) -> Box<dyn Channel> {
        let topic = self.topic.trim().to_owned();
        kafka::check_topic(&topic, "kafka.topic", validator);
        let brokers = kafka::brokers(self.servers, self.zookeeper_connect, validator);
        let reset = self.read_smallest_offset.map(|it| if it { "earliest" } else { "latest" });
        self.consumer.fall_back("auto.offset.reset", reset);
        self.consumer.fall_back("group.id", self.group_id);
        // The producer retries for ever, since it repeats no record while a replacement for it
        // might.
        self.producer.fall_back("delivery.timeout.ms", Some("0"));
        let flume_format = self.flume_event_format;
        let (puts, arriving) = mpsc::unbounded_channel();
        let shared = Shared {
            producer: ClientSettings::new(Role::Producer, &brokers, self.producer, validator),
            encoding: Encoding {
                topic: Topic::fixed(topic.clone()),
                flume_format,
                default_partition: self.default_partition_id,
                partition_header: self.partition_id_header,
                timestamp_header: None,
                header_mapping: Default::default(),
            },
            subscription: Arc::new(Subscription {
                settings: ClientSettings::new(Role::Consumer, &brokers, self.consumer, validator),
                topics: vec![topic],
                decoding: Decoding { flume_format, ..Decoding::default() },
            }),
            capacity: Capacity::new(Usage { events: 1_000_000, bytes: BUFFER_BYTES }),
            puts,
            unsent: AtomicU64::new(0),
            fetched: Memory::new().build(validator),
            has_takers: CancellationToken::new(),
            closing: CancellationToken::new(),
        };
        Box::new(KafkaChannel {
            shared: Arc::new(shared),
            arriving: Some(arriving),
            threads: Mutex::default(),
        })
    }
}

struct Shared {
    producer: ClientSettings,
    encoding: Encoding,
    subscription: Arc<Subscription>,
    /// For puts that Kafka has not acknowledged.
    capacity: Capacity,
    puts: mpsc::UnboundedSender<QueuedPut>,
    unsent: AtomicU64,
    fetched: Box<dyn Channel>,
    has_takers: CancellationToken,
    closing: CancellationToken,
}

struct KafkaChannel {
    shared: Arc<Shared>,
    arriving: Option<mpsc::UnboundedReceiver<QueuedPut>>,
    threads: Mutex<Vec<JoinHandle<Result<(), BoxError>>>>,
}

impl KafkaChannel {
    fn spawn(
        &mut self,
        name: &str,
        context: &ChannelContext,
        worker: impl AsyncFnOnce(&Shared, &ChannelContext) -> Result<(), BoxError> + Send + 'static,
    ) -> Result<(), BoxError> {
        let shared = self.shared.clone();
        let context = context.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let thread = std::thread::Builder::new().name(name.into());
        self.threads
            .get_mut()
            .push(thread.spawn(move || runtime.block_on(worker(&shared, &context)))?);
        Ok(())
    }
}

fn dead_letters(context: &ChannelContext) -> DeadLetters {
    DeadLetters::new(context.monitor.clone(), context.state_dir.clone())
}

impl Channel for KafkaChannel {
    fn open(&mut self, context: ChannelContext) -> Result<(), BoxError> {
        let arriving = self.arriving.take().ok_or("the channel is open already")?;
        self.spawn("kafka-writer", &context, async |shared, context| {
            writer::run(shared, context, arriving).await
        })?;
        self.spawn("kafka-reader", &context, reader::run)
    }

    fn capacity(&self) -> &Capacity {
        &self.shared.capacity
    }

    fn put(&self, put: Put) -> Commit {
        writer::put(&self.shared, put.batch, put.token, put.permit)
    }

    fn take(&self, limit: usize) -> Result<Option<Take>, BoxError> {
        self.shared.has_takers.cancel();
        self.shared.fetched.take(limit)
    }

    fn commit(&self, sink: &str, takes: Vec<TakeId>, cursor: Option<Cursor>) -> Commit {
        self.shared.fetched.commit(sink, takes, cursor)
    }

    fn roll_back(&self, takes: Vec<TakeId>) {
        self.shared.fetched.roll_back(takes);
    }

    /// Counts only the events in this agent's memory, and not those in the topic.
    fn backlog(&self) -> u64 {
        self.shared.unsent.load(Relaxed) + self.shared.fetched.backlog()
    }

    fn survives_stop(&self) -> bool {
        true
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn close(&self) -> Result<(), BoxError> {
        self.shared.closing.cancel();
        let threads = std::mem::take(&mut *self.threads.lock());
        let ended =
            threads.into_iter().map(|worker| worker.join().map_err(|_| "a thread panicked")?);
        ended.fold(Ok(()), Result::and)
    }
}

impl Drop for KafkaChannel {
    fn drop(&mut self) {
        self.shared.closing.cancel();
    }
}
