//! Encodes events as Kafka records, and decodes records as events.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};

use super::binary::BinaryHeader;
use super::topics::{NAME_RULE, is_topic};
use crate::codec::assembler::EventAssembler;
use crate::codec::avro::datum::{self, Malformed, Reader};
use crate::event::{Batch, BatchBuilder, EventRef, HeaderWriter};
use crate::pattern::Template;

const PARTITION: &str = "partition";
const OFFSET: &str = "offset";

/// Chooses the topic of each record.
#[derive(Clone)]
pub(crate) struct Topic {
    name: String,
    template: Option<Template>,
    header: Option<String>,
    /// Whether the header also applies to an event that was read from Kafka. There it names the
    /// topic that the event came from, so following it can form a loop.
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

    /// Whether the event's headers, and not the config and the date alone, choose its topic.
    pub(super) fn is_chosen_by(&self, event: EventRef<'_>, now_ms: i64) -> bool {
        let mut template = self.template.clone();
        match (self.header_of(event), &mut template) {
            (_, Some(template)) if template.has_header() => true,
            (None, _) => false,
            (Some(named), None) => named != self.name,
            (Some(named), Some(template)) => {
                let mut configured = String::new();
                template.expand(event, now_ms, &mut configured);
                named != configured
            }
        }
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

/// Maps event headers to a record's key and headers.
#[derive(Clone)]
pub(crate) struct HeaderMapping {
    key: BinaryHeader,
    /// Each event header, with the name of its record header.
    headers: Vec<(BinaryHeader, String)>,
}

impl HeaderMapping {
    /// `headers` has the record header for each event header.
    pub(crate) fn new(headers: BTreeMap<String, String>) -> Self {
        let headers = headers.into_iter().map(|(name, theirs)| (BinaryHeader::new(&name), theirs));
        Self { key: BinaryHeader::new("key"), headers: headers.collect() }
    }
}

impl Default for HeaderMapping {
    fn default() -> Self {
        Self::new(BTreeMap::new())
    }
}

/// All of a record but its value.
pub(super) struct Envelope<'t, 'e> {
    pub(super) topic: &'t str,
    pub(super) partition: Option<i32>,
    pub(super) key: Option<Cow<'e, [u8]>>,
    pub(super) timestamp: Option<i64>,
    pub(super) headers: Option<OwnedHeaders>,
}

/// How an event becomes a record.
#[derive(Clone)]
pub(crate) struct Encoding {
    pub(crate) topic: Topic,
    pub(crate) flume_format: bool,
    pub(crate) default_partition: Option<u16>,
    pub(crate) partition_header: Option<String>,
    pub(crate) timestamp_header: Option<String>,
    pub(crate) header_mapping: HeaderMapping,
}

impl Encoding {
    pub(super) fn partition_named_by<'e>(&self, event: EventRef<'e>) -> Option<&'e str> {
        event.header(self.partition_header.as_deref()?)
    }

    /// A batch whose bodies are the values of the records for `batch`.
    pub(super) fn values(&self, batch: &Batch) -> Batch {
        if !self.flume_format {
            return batch.clone();
        }
        let mut values = BatchBuilder::with_capacity(batch.len(), batch.weight());
        for event in batch.iter() {
            values.push_with(|value| datum::write_event(value, event));
        }
        values.finish()
    }

    /// The envelope for an event, or why there can be none.
    pub(super) fn envelope<'t, 'e: 't>(
        &'t mut self,
        event: EventRef<'e>,
        now_ms: i64,
    ) -> Result<Envelope<'t, 'e>, &'static str> {
        let named = self.partition_named_by(event).map(|text| text.trim().parse::<u16>());
        let named = named.transpose().map_err(|_| "its partition header is no partition number")?;
        let timestamp = (self.timestamp_header.as_deref())
            .and_then(|name| event.header(name)?.trim().parse().ok())
            .filter(|&millis| millis > 0);
        let mut headers = None;
        for (name, key) in &self.header_mapping.headers {
            if let Some(value) = name.read(event)? {
                let header = Header { key, value: Some(&*value) };
                headers = Some(headers.unwrap_or_else(OwnedHeaders::new).insert(header));
            }
        }
        Ok(Envelope {
            topic: self.topic.of(event, now_ms)?,
            partition: named.or(self.default_partition).map(i32::from),
            key: self.header_mapping.key.read(event)?,
            timestamp,
            headers,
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
    pub(crate) header_mapping: HeaderMapping,
}

/// The events of one partition, as they are read.
#[derive(Default)]
pub(super) struct PartitionEvents {
    events: BatchBuilder,
    /// In Flume's format, each record's own headers. They are merged into its event later, where
    /// the headers in the value take precedence.
    record_headers: BatchBuilder,
}

impl Decoding {
    pub(super) fn add(
        &self,
        record: &BorrowedMessage<'_>,
        to: &mut PartitionEvents,
    ) -> Result<(), Malformed> {
        let value = record.payload().unwrap_or_default();
        let mut headers = if self.flume_format {
            Reader(value).event(&mut EventAssembler::new(&mut to.events))?;
            to.record_headers.push(b"")
        } else {
            to.events.push(value)
        };
        if self.with_origin {
            write_position(record, &mut headers);
        }
        for (name, key) in &self.header_mapping.headers {
            let all = record.headers().into_iter().flat_map(Headers::iter);
            if let Some(value) = all.filter(|it| it.key == key).last().and_then(|it| it.value) {
                name.write(value, &mut headers);
            }
        }
        self.write_key(record, &mut headers);
        Ok(())
    }

    /// Keeps a record that could not be decoded as it is, with where it came from.
    pub(super) fn add_raw(&self, record: &BorrowedMessage<'_>, to: &mut BatchBuilder) {
        let mut headers = to.push(record.payload().unwrap_or_default());
        headers.append("topic", record.topic()).append(PARTITION, &record.partition().to_string());
        write_position(record, &mut headers);
        self.write_key(record, &mut headers);
    }

    fn write_key(&self, record: &BorrowedMessage<'_>, headers: &mut HeaderWriter<'_>) {
        if let Some(key) = record.key() {
            self.header_mapping.key.write(key, headers);
        }
    }

    pub(super) fn finish(
        &self,
        partition_events: &mut PartitionEvents,
        topic: &str,
        partition: i32,
    ) -> Batch {
        let mut batch = partition_events.events.finish();
        let record_headers = partition_events.record_headers.finish();
        if record_headers.iter().any(|record| record.headers().next().is_some()) {
            let mut record_headers = record_headers.iter();
            batch.annotate(|event, headers| {
                for (name, value) in record_headers.next().into_iter().flat_map(EventRef::headers) {
                    if self.header_mapping.key.has_name(name) || event.header(name).is_none() {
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

fn write_position(record: &BorrowedMessage<'_>, headers: &mut HeaderWriter<'_>) {
    let mut digits = itoa::Buffer::new();
    if let Some(millis) = record.timestamp().to_millis() {
        headers.append("timestamp", digits.format(millis));
    }
    headers.append(OFFSET, digits.format(record.offset()));
}
