//! Encodes events as the bytes of one file.

use std::io;

use super::settings::{FileType, Hdfs};
use super::store::bzip2;
use crate::codec::{Codec, Encoder, SequenceFile};
use crate::event::Batch;
use crate::pattern;

/// The encoder of one file. The file is valid after any whole batch.
#[derive(Clone)]
pub(super) enum Format {
    Stream(Encoder, Option<Codec>),
    Sequence(SequenceFile),
}

impl Format {
    /// Begins a file. `schema` is that of its bodies, for the serializer that needs one.
    pub(super) fn new(settings: &Hdfs, schema: Option<&str>) -> Self {
        match settings.file_type {
            FileType::SequenceFile => {
                Self::Sequence(SequenceFile::new(settings.write_format, settings.codec))
            }
            _ => Self::Stream(settings.serializer.encoder_for(schema), settings.codec),
        }
    }

    /// The state for all batches after the first. It holds no buffer, so many files cost little.
    pub(super) fn past_header(&self) -> io::Result<Self> {
        let mut next = self.clone();
        match &mut next {
            Self::Stream(encoder, _) => {
                encoder.encode(&Batch::default())?;
            }
            Self::Sequence(file) => file.write_header(&mut Vec::new()),
        }
        Ok(next)
    }

    /// Encodes `batch`, into `scratch` unless the encoder's output can be returned as it is.
    pub(super) fn encode<'a>(
        &'a mut self,
        batch: &'a Batch,
        now_ms: i64,
        scratch: &'a mut Vec<u8>,
    ) -> io::Result<&'a [u8]> {
        match self {
            Self::Stream(encoder, None) => return encoder.encode(batch),
            Self::Stream(encoder, Some(codec)) => {
                let step = if *codec == Codec::Bzip2 { bzip2::STREAM_INPUT } else { usize::MAX };
                for piece in encoder.encode(batch)?.chunks(step) {
                    codec.compress(piece, scratch)?;
                }
            }
            Self::Sequence(file) => {
                let time = |event| pattern::timestamp(event).unwrap_or(now_ms);
                let shared = batch.get(0).filter(|_| batch.shares_headers()).map(time);
                let records =
                    batch.iter().map(|it| (shared.unwrap_or_else(|| time(it)), it.body()));
                file.append(scratch, records)?;
            }
        }
        Ok(scratch)
    }
}
