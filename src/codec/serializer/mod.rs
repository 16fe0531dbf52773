//! Serializers, which encode events as the bytes of a file or a stream.

mod json;

use std::io;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

pub(crate) use self::json::write_json_fields;
use super::JavaMap;
#[cfg(feature = "avro")]
use super::avro::container::{AvroCodec, BodySettings, Container, ContainerSettings, EVENT_SCHEMA};
use crate::event::{Batch, EventRef};

/// How a sink writes events.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Serializer(Format);

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    /// The body alone.
    #[serde(alias = "org.apache.flume.serialization.BodyTextEventSerializer$Builder")]
    Text(Text),
    /// The headers as `{a=1, b=2}`, a blank, and the body. Nothing is escaped.
    #[serde(alias = "org.apache.flume.serialization.HeaderAndBodyTextEventSerializer$Builder")]
    HeaderAndText(Text),
    /// One JSON object a line, with `headers` and `body`, or `body_base64` if that is not UTF-8.
    #[serde(alias = "json_lines", alias = "jsonl")]
    Json,
    /// An Avro container of records with `headers` and `body`.
    #[serde(alias = "org.apache.flume.serialization.FlumeEventAvroEventSerializer$Builder")]
    AvroEvent(ContainerSettings),
    /// For the `hdfs` sink alone: an Avro container of bodies that are Avro records already.
    #[serde(alias = "org.apache.flume.sink.hdfs.AvroEventSerializer$Builder")]
    AvroBody(BodySettings),
}

#[serde_inline_default]
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Text {
    /// Whether an LF follows each event.
    #[serde_inline_default(true)]
    append_newline: bool,
}

/// Replaces the Avro settings in a build without that feature. Deserializing it fails, and names
/// the feature.
#[cfg(not(feature = "avro"))]
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(crate) enum ContainerSettings {}

#[cfg(not(feature = "avro"))]
type BodySettings = ContainerSettings;

#[cfg(not(feature = "avro"))]
impl<'de> Deserialize<'de> for ContainerSettings {
    fn deserialize<D: serde::Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(serde::de::Error::custom("this needs flumix to be built with the `avro` feature"))
    }
}

impl Serializer {
    /// Each body, followed by an LF.
    pub fn text() -> Self {
        Self(Format::Text(Text { append_newline: true }))
    }

    /// The headers as `{a=1, b=2}`, a blank, the body and an LF.
    pub fn header_and_text() -> Self {
        Self(Format::HeaderAndText(Text { append_newline: true }))
    }

    /// One JSON object a line, with `headers` and `body`, or `body_base64` if that is not UTF-8.
    pub fn json() -> Self {
        Self(Format::Json)
    }

    /// An Avro container of records with `headers` and `body`.
    #[cfg(feature = "avro")]
    pub fn avro_event(codec: AvroCodec) -> Self {
        Self(Format::AvroEvent(ContainerSettings::new(codec)))
    }

    /// Whether a line end in an event is one in the output too.
    pub(crate) fn passes_line_ends(&self) -> bool {
        matches!(self.0, Format::Text(_) | Format::HeaderAndText(_))
    }

    /// Whether it writes the bodies alone.
    pub(crate) fn is_text(&self) -> bool {
        matches!(self.0, Format::Text(_))
    }

    /// Begins one file or stream.
    pub(crate) fn encoder(&self) -> Encoder {
        self.encoder_for(None)
    }

    /// The settings of `avro_body`, if this is that serializer. It needs a schema for each file.
    pub(crate) fn avro_bodies(&self) -> Option<&BodySettings> {
        if let Format::AvroBody(settings) = &self.0 { Some(settings) } else { None }
    }

    /// Begins one file, whose bodies are known to fit `schema` if there is one.
    #[cfg_attr(not(feature = "avro"), expect(unused_variables))]
    pub(crate) fn encoder_for(&self, schema: Option<&str>) -> Encoder {
        let layout = match self.0 {
            Format::Text(text) => Layout::Lines(Line::Text(text)),
            Format::HeaderAndText(text) => Layout::Lines(Line::HeaderAndText(text)),
            Format::Json => Layout::Lines(Line::Json),
            #[cfg(feature = "avro")]
            Format::AvroEvent(settings) => Layout::Avro(Container::new(EVENT_SCHEMA, settings)),
            #[cfg(feature = "avro")]
            Format::AvroBody(ref bodies) => Layout::Bodies(schema.map(|it| bodies.container(it))),
            #[cfg(not(feature = "avro"))]
            Format::AvroEvent(ref settings) | Format::AvroBody(ref settings) => match *settings {},
        };
        Encoder { layout, scratch: Vec::new() }
    }
}

impl Default for Serializer {
    fn default() -> Self {
        Self::text()
    }
}

/// Encodes the batches of one file. The file is valid after any whole batch.
///
/// The first batch's bytes begin with the file's header, if the format has one. So if they could
/// not be written, the file needs a new encoder.
#[derive(Clone, Debug)]
pub(crate) struct Encoder {
    layout: Layout,
    scratch: Vec<u8>,
}

#[derive(Clone, Debug)]
enum Layout {
    Lines(Line),
    #[cfg(feature = "avro")]
    Avro(Container),
    #[cfg(feature = "avro")]
    Bodies(Option<Container>),
}

#[derive(Clone, Copy, Debug)]
enum Line {
    Text(Text),
    HeaderAndText(Text),
    Json,
}

impl Encoder {
    /// Encodes `batch`. If its buffer already has the right form, that is returned with no copy.
    pub(crate) fn encode<'a>(&'a mut self, batch: &'a Batch) -> io::Result<&'a [u8]> {
        if let Layout::Lines(Line::Text(Text { append_newline: true })) = self.layout
            && let Some(lines) = batch.as_lines()
        {
            return Ok(lines);
        }
        let out = &mut self.scratch;
        out.clear();
        match &mut self.layout {
            Layout::Lines(line) => batch.iter().try_for_each(|event| line.write(out, event))?,
            #[cfg(feature = "avro")]
            Layout::Avro(file) => {
                file.append(out, batch.iter(), super::avro::datum::write_event)?
            }
            #[cfg(feature = "avro")]
            Layout::Bodies(file) => (file.as_mut())
                .ok_or_else(|| io::Error::other("only the `hdfs` sink takes `avro_body`"))?
                .append(out, batch.iter(), |out, event| out.extend_from_slice(event.body()))?,
        }
        Ok(out)
    }
}

impl Line {
    #[inline]
    fn write(self, out: &mut Vec<u8>, event: EventRef<'_>) -> io::Result<()> {
        let text = match self {
            Self::Text(text) => text,
            Self::HeaderAndText(text) => {
                JavaMap(event).write_as_copied(|piece| out.extend_from_slice(piece.as_bytes()));
                out.push(b' ');
                text
            }
            Self::Json => {
                out.push(b'{');
                write_json_fields(out, event)?;
                out.extend_from_slice(b"}\n");
                return Ok(());
            }
        };
        out.extend_from_slice(event.body());
        if text.append_newline {
            out.push(b'\n');
        }
        Ok(())
    }
}
