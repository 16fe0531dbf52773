//! The `kafka` sink.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::{BoxSink, Sink, SinkContext, SinkOptions, Syncing};
use crate::config::{self, Build, Validator};
use crate::event::{Batch, BoxError};
use crate::kafka::{
    self, ClientKeys, ClientSettings, Encoding, HeaderMapping, InFlightBatch, Producer, Role, Topic,
};
use crate::pattern::Template;

const TOPIC: &str = "kafka.topic";

/// Sends each event to Kafka as a record, whose key is the header `key`.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Kafka {
    /// The brokers to start from, as `host:port`, with commas between them. Required.
    #[serde(rename = "kafka.bootstrap.servers", alias = "brokerList")]
    servers: Option<String>,
    /// The topic. It may hold `%` escapes, unless `allowTopicOverride` is false.
    #[serde(rename = "kafka.topic", alias = "topic")]
    #[serde_inline_default("default-flume-topic".into())]
    topic: String,
    /// Whether the header `topicHeader` picks the topic. If unset it does, except on an event that
    /// was read from Kafka, which it would send back to where it came from.
    allow_topic_override: Option<bool>,
    /// The header that picks the topic.
    #[serde_inline_default("topic".into())]
    topic_header: String,
    /// No effect: a write is whatever has arrived, and the producer makes its own batches.
    #[serde(rename = "flumeBatchSize", alias = "batchSize", alias = "kafka.flumeBatchSize")]
    _batch_size: Option<NonZeroUsize>,
    /// Whether a record's value is the whole event in Flume's Avro format, and not just the body.
    #[serde(rename = "useFlumeEventFormat", default)]
    pub(crate) flume_event_format: bool,
    /// The partition of events whose header names none. If unset, the key picks it.
    default_partition_id: Option<u16>,
    /// The header that picks the partition.
    partition_id_header: Option<String>,
    /// The header that holds the record's time, in milliseconds. Without it, the time is now.
    timestamp_header: Option<String>,
    /// For each event header that is to be copied, the name of the record header.
    #[serde(default)]
    pub(crate) header: BTreeMap<String, String>,
    /// Settings of the producer, by the Java client's names.
    #[serde(rename = "kafka.producer", default)]
    pub(crate) producer: ClientKeys,
    /// The old name of `kafka.producer.acks`.
    required_acks: Option<i8>,
    /// No effect: brokers are not looked up in ZooKeeper.
    zookeeper_connect: Option<String>,
}

impl Kafka {
    /// Sends to `topic`, through the brokers that `servers` lists with commas.
    pub fn new(servers: impl Into<String>, topic: impl Into<String>) -> Self {
        Self {
            servers: Some(servers.into()),
            topic: topic.into(),
            ..config::defaults(&[("kafka.bootstrap.servers", "-")])
        }
    }

    /// Sets whether the header `topic` picks the topic.
    #[must_use]
    pub fn allow_topic_override(self, allow: bool) -> Self {
        Self { allow_topic_override: Some(allow), ..self }
    }

    fn topic(&self, validator: &mut Validator<'_>) -> Topic {
        let name = self.topic.trim();
        if self.allow_topic_override == Some(false) || !name.contains('%') {
            kafka::check_topic(name, TOPIC, validator);
        }
        match (self.allow_topic_override, Template::new(name)) {
            (Some(false), _) => {}
            (_, Err(error)) => _ = validator.error(TOPIC, error.to_string()),
            (allowed, Ok(template)) => {
                return Topic::by_event(template, self.topic_header.clone(), allowed.is_some());
            }
        }
        Topic::fixed(name.into())
    }
}

impl Build<BoxSink> for Kafka {
    fn build(mut self, validator: &mut Validator<'_>) -> BoxSink {
        let encoding = Encoding {
            topic: self.topic(validator),
            flume_format: self.flume_event_format,
            default_partition: self.default_partition_id,
            partition_header: self.partition_id_header,
            timestamp_header: self.timestamp_header,
            header_mapping: HeaderMapping::new(self.header),
        };
        let brokers = kafka::brokers(self.servers, self.zookeeper_connect, validator);
        self.producer.fall_back("acks", self.required_acks.map(|acks| acks.to_string()));
        BoxSink::new(KafkaSink {
            settings: ClientSettings::new(Role::Producer, &brokers, self.producer, validator),
            encoding,
            open: None,
            unsynced: Vec::new(),
        })
    }
}

struct KafkaSink {
    settings: ClientSettings,
    encoding: Encoding,
    open: Option<Arc<(Producer, SinkContext)>>,
    unsynced: Vec<InFlightBatch>,
}

impl Sink for KafkaSink {
    async fn open(&mut self, context: &SinkContext) -> Result<(), BoxError> {
        let producer = Producer::new(&self.settings, self.encoding.clone(), context.monitor())?;
        self.open = Some(Arc::new((producer, context.clone())));
        Ok(())
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        let (producer, _) = self.open.as_deref().ok_or("the sink is not open")?;
        self.unsynced.push(producer.send(batch.clone()).await);
        Ok(())
    }

    fn sync(&mut self) -> Syncing {
        let open = self.open.clone();
        let pending = std::mem::take(&mut self.unsynced);
        Box::pin(async move {
            let (producer, context) = open.as_deref().ok_or("the sink is not open")?;
            for in_flight in pending {
                producer
                    .await_delivery(in_flight, async |batch, reason| {
                        context.set_aside(batch, reason).await
                    })
                    .await?;
            }
            Ok(None)
        })
    }

    fn options(&self) -> SinkOptions {
        SinkOptions::new().acknowledged().remote()
    }

    async fn close(&mut self) -> Result<(), BoxError> {
        // Dropping the producer purges its queue, whose events the channel delivers again.
        self.open = None;
        self.unsynced = Vec::new();
        Ok(())
    }
}
