//! Events to Kafka's records, and back.

use std::collections::BTreeMap;

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use super::topics::{NAME_RULE, is_topic};
use crate::codec::avro::datum::{self, Malformed, Reader};
use crate::event::{Batch, BatchBuilder, EventRef, HeaderWriter};
use crate::pattern::Template;

/// The header that holds a record's key.
const KEY: &str = "key";
const PARTITION: &str = "partition";
const OFFSET: &str = "offset";

/// Where records go.
#[derive(Clone)]
pub(crate) struct Topic {
    name: String,
    template: Option<Template>,
    header: Option<String>,
    /// Whether the header also counts on an event that was read from Kafka, where it names the origin.
    may_loop: bool,
}

impl Topic {
    pub(crate) fn fixed(name: String) -> Self {
        Self { name, template: None, header: None, may_loop: false }
    }

    /// The topic that `header` names, or else the expansion of `template`.
    pub(crate) fn by_event(template: Template, header: String, may_loop: bool) -> Self {
        let name = template.fixed_start().to_owned();
        let template = Some(template).filter(|template| !template.is_constant());
        Self { name, template, header: Some(header), may_loop }
    }

    fn header_of<'e>(&self, event: EventRef<'e>) -> Option<&'e str> {
        let is_from_kafka = || event.header(OFFSET).is_some() && event.header(PARTITION).is_some();
        event.header(self.header.as_deref()?).filter(|_| self.may_loop || !is_from_kafka())
    }

    /// Whether the event, and not the config alone, says where it goes.
    pub(super) fn is_chosen_by(&self, event: EventRef<'_>) -> bool {
        self.template.is_some() || self.header_of(event).is_some_and(|topic| topic != self.name)
    }

    fn of<'a>(&'a mut self, event: EventRef<'a>, now_ms: i64) -> Result<&'a str, &'static str> {
        let topic = match (self.header_of(event), &mut self.template) {
            (None, None) => return Ok(&self.name),
            (Some(named), _) => named,
            (None, Some(template)) => {
                self.name.clear();
                template.expand(event, now_ms, &mut self.name);
                &self.name
            }
        };
        if is_topic(topic) { Ok(topic) } else { Err(NAME_RULE) }
    }
}

/// How an event becomes a record.
#[derive(Clone)]
pub(crate) struct Encoding {
    pub(crate) topic: Topic,
    pub(crate) flume_format: bool,
    pub(crate) default_partition: Option<u16>,
    pub(crate) partition_header: Option<String>,
    pub(crate) timestamp_header: Option<String>,
    /// For each event header that is copied, the record header.
    pub(crate) headers: BTreeMap<String, String>,
}

impl Encoding {
    pub(super) fn partition_named_by<'e>(&self, event: EventRef<'e>) -> Option<&'e str> {
        event.header(self.partition_header.as_deref()?)
    }

    /// The record for an event, or why there can be none. `value` is scratch space.
    pub(super) fn record<'a>(
        &'a mut self,
        event: EventRef<'a>,
        now_ms: i64,
        value: &'a mut Vec<u8>,
    ) -> Result<BaseRecord<'a, str, [u8], usize>, &'static str> {
        let named = self.partition_named_by(event).map(|text| text.trim().parse::<u16>());
        let named = named.transpose().map_err(|_| "its partition header is no partition number")?;
        let timestamp = (self.timestamp_header.as_deref())
            .and_then(|name| event.header(name)?.trim().parse().ok())
            .filter(|&millis| millis > 0);
        let mut headers = None;
        for (name, key) in &self.headers {
            if let value @ Some(_) = event.header(name) {
                headers =
                    Some(headers.unwrap_or_else(OwnedHeaders::new).insert(Header { key, value }));
            }
        }
        let payload = if self.flume_format {
            value.clear();
            datum::write_event(value, event);
            value
        } else {
            event.body()
        };
        Ok(BaseRecord {
            topic: self.topic.of(event, now_ms)?,
            partition: named.or(self.default_partition).map(i32::from),
            payload: Some(payload),
            key: event.header(KEY),
            timestamp: timestamp.or(Some(now_ms)),
            headers,
            delivery_opaque: 0,
        })
    }
}

/// How a record becomes an event.
#[derive(Default)]
pub(crate) struct Decoding {
    pub(crate) flume_format: bool,
    /// Whether events get `timestamp`, `partition` and `offset`.
    pub(crate) with_origin: bool,
    pub(crate) topic_header: Option<String>,
    /// For each event header that is set, the record header.
    pub(crate) headers: BTreeMap<String, String>,
}

/// The events of one partition, as they are read.
#[derive(Default)]
pub(super) struct Gathered {
    events: BatchBuilder,
    /// In Flume's format, the headers from each record, which yield to those in its value.
    beside: BatchBuilder,
}

impl Decoding {
    pub(super) fn add(
        &self,
        record: &BorrowedMessage<'_>,
        to: &mut Gathered,
    ) -> Result<(), Malformed> {
        let value = record.payload().unwrap_or_default();
        let mut headers = if self.flume_format {
            Reader(value).event(&mut to.events)?;
            to.beside.push(b"")
        } else {
            to.events.push(value)
        };
        if self.with_origin {
            write_position(record, &mut headers);
        }
        for (name, key) in &self.headers {
            let all = record.headers().into_iter().flat_map(Headers::iter);
            if let Some(value) = all.filter(|it| it.key == key).last().and_then(|it| it.value) {
                headers.set(name, &String::from_utf8_lossy(value));
            }
        }
        write_key(record, &mut headers);
        Ok(())
    }

    pub(super) fn finish(&self, gathered: &mut Gathered, topic: &str, partition: i32) -> Batch {
        let (mut batch, beside) = (gathered.events.finish(), gathered.beside.finish());
        if beside.iter().any(|record| record.headers().next().is_some()) {
            let mut beside = beside.iter();
            batch.annotate(|event, headers| {
                for (name, value) in beside.next().into_iter().flat_map(EventRef::headers) {
                    if name == KEY || event.header(name).is_none() {
                        headers.set(name, value);
                    }
                }
            });
        }
        if let Some(name) = &self.topic_header {
            batch.set_missing_header(name, topic);
        }
        if self.with_origin {
            batch.set_missing_header(PARTITION, &partition.to_string());
        }
        batch
    }
}

/// Keeps a record that could not be decoded as it is, with where it came from.
pub(super) fn add_raw(record: &BorrowedMessage<'_>, to: &mut BatchBuilder) {
    let mut headers = to.push(record.payload().unwrap_or_default());
    headers.append("topic", record.topic()).append(PARTITION, &record.partition().to_string());
    write_position(record, &mut headers);
    write_key(record, &mut headers);
}

fn write_position(record: &BorrowedMessage<'_>, headers: &mut HeaderWriter<'_>) {
    let mut digits = itoa::Buffer::new();
    if let Some(millis) = record.timestamp().to_millis() {
        headers.append("timestamp", digits.format(millis));
    }
    headers.append(OFFSET, digits.format(record.offset()));
}

fn write_key(record: &BorrowedMessage<'_>, headers: &mut HeaderWriter<'_>) {
    if let Some(key) = record.key() {
        headers.set(KEY, &String::from_utf8_lossy(key));
    }
}
