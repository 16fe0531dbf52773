//! The `kafka` source.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroUsize;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::{PollContext, PollableSource, Source, Status};
use crate::config::{self, Build, Millis, Validator};
use crate::dead_letter::DeadLetters;
use crate::event::{BoxError, Mark};
use crate::kafka::{
    self, ClientKeys, ClientSettings, Consumer, Decoding, HeaderMapping, PartitionBatch, Role,
    Subscription,
};
use crate::metrics::KAFKA_EMPTY_POLLS;

/// Reads Kafka topics as a member of a consumer group, and commits the offsets of safe events.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Kafka {
    /// The brokers to start from, as `host:port`, with commas between them. Required.
    #[serde(rename = "kafka.bootstrap.servers")]
    servers: Option<String>,
    /// The topics, with commas between them.
    #[serde(rename = "kafka.topics", alias = "topic", default)]
    topics: String,
    /// A pattern for the whole names of the topics. It wins over `kafka.topics`.
    #[serde(rename = "kafka.topics.regex")]
    topics_regex: Option<String>,
    /// Settings of the consumer, by the Java client's names. `group.id` is `flume` if unset.
    #[serde(rename = "kafka.consumer", default)]
    pub(crate) consumer: ClientKeys,
    /// The old name of `kafka.consumer.group.id`.
    group_id: Option<String>,
    /// No effect: a put is what has arrived, up to 256 KiB.
    #[serde(rename = "batchSize")]
    _batch_size: Option<NonZeroUsize>,
    /// Whether a record's value is a whole event in Flume's Avro format, and not just a body.
    #[serde(rename = "useFlumeEventFormat", default)]
    pub(crate) flume_event_format: bool,
    /// Whether events get their topic as a header.
    #[serde_inline_default(true)]
    set_topic_header: bool,
    /// The name of the header that holds the topic.
    #[serde_inline_default("topic".into())]
    topic_header: String,
    /// For each event header that is to be set, the record header to copy.
    #[serde(default)]
    pub(crate) header: BTreeMap<String, String>,
    /// No effect: nothing waits for a batch to fill.
    #[serde(rename = "batchDurationMillis")]
    _batch_duration: Option<Millis>,
    /// No effect: records wake the source.
    #[serde(rename = "backoffSleepIncrement")]
    _backoff_increment: Option<Millis>,
    /// No effect: records wake the source.
    #[serde(rename = "maxBackoffSleep")]
    _max_backoff: Option<Millis>,
    /// No effect: brokers and offsets are not looked up in ZooKeeper.
    zookeeper_connect: Option<String>,
}

impl Kafka {
    /// Reads `topics` through the brokers of `servers`. Both are lists with commas.
    pub fn new(servers: impl Into<String>, topics: impl Into<String>) -> Self {
        Self {
            servers: Some(servers.into()),
            topics: topics.into(),
            ..config::defaults(&[("kafka.bootstrap.servers", "-")])
        }
    }

    fn topics(&self, validator: &mut Validator<'_>) -> Vec<String> {
        if let Some(regex) = &self.topics_regex {
            let pattern = kafka::subscription_pattern(regex.trim());
            return Vec::from_iter(pattern.map_err(|it| validator.error("kafka.topics.regex", it)));
        }
        let topics = self.topics.split(',').map(str::trim).filter(|topic| !topic.is_empty());
        let topics: Vec<_> = topics.map(str::to_owned).collect();
        if topics.is_empty() {
            validator.error("kafka.topics", "this key or `kafka.topics.regex` is required");
        }
        for topic in &topics {
            kafka::check_topic(topic, "kafka.topics", validator);
        }
        topics
    }
}

impl Build<Source> for Kafka {
    fn build(mut self, validator: &mut Validator<'_>) -> Source {
        let topics = self.topics(validator);
        let brokers = kafka::brokers(self.servers, self.zookeeper_connect, validator);
        self.consumer.fall_back("group.id", self.group_id);
        let subscription = Arc::new(Subscription {
            settings: ClientSettings::new(Role::Consumer, &brokers, self.consumer, validator),
            topics,
            decoding: Decoding {
                flume_format: self.flume_event_format,
                with_origin: true,
                topic_header: self.set_topic_header.then_some(self.topic_header),
                header_mapping: HeaderMapping::new(self.header),
            },
        });
        Source::pollable(KafkaSource { subscription, consumer: None, streams: HashSet::new() })
    }
}

struct KafkaSource {
    subscription: Arc<Subscription>,
    consumer: Option<Consumer>,
    /// The streams for which a durable channel may hold a mark.
    streams: HashSet<Arc<str>>,
}

impl KafkaSource {
    fn close_consumer(&mut self) {
        if let Some(consumer) = self.consumer.take() {
            consumer.close();
        }
    }
}

impl PollableSource for KafkaSource {
    async fn start(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        self.streams.extend(context.resume_points().into_iter().map(|point| point.mark.stream));
        Ok(())
    }

    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        if self.consumer.as_ref().is_some_and(Consumer::is_broken) {
            self.close_consumer();
        }
        let consumer = match &mut self.consumer {
            Some(consumer) => consumer,
            none => {
                let monitor = context.monitor();
                let wakeup = context.wakeup().clone();
                let dead_letters =
                    DeadLetters::new(monitor.clone(), context.state_dir().map(Into::into));
                let wake = move || wakeup.wake();
                none.insert(Consumer::new(self.subscription.clone(), monitor, dead_letters, wake)?)
            }
        };
        let batches = consumer.fetch().await?;
        if batches.is_empty() {
            context.monitor().counter(KAFKA_EMPTY_POLLS).increment();
            return Ok(Status::Backoff);
        }
        for PartitionBatch { batch, mark } in batches {
            if self.streams.insert(mark.stream.clone()) {
                for ended in self.streams.extract_if(|stream| !consumer.is_reading(stream)) {
                    context.forget(&ended);
                }
            }
            context.put_marked(batch, mark).await?;
        }
        Ok(Status::Ready)
    }

    fn advance(&mut self, mark: &Mark, _: &mut PollContext) -> Result<(), BoxError> {
        if let Some(consumer) = &self.consumer {
            consumer.commit(mark);
        }
        Ok(())
    }

    /// Drops the consumer, since a new one starts from the committed offsets.
    fn rewind(&mut self) {
        self.close_consumer();
    }

    fn finish(&mut self, _: &mut PollContext) -> Result<(), BoxError> {
        self.close_consumer();
        Ok(())
    }
}
