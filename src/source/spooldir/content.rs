//! Reads one file's content as events. Offsets count its bytes after decompression, or its records.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use super::{Deserializer, SpoolDir};
use crate::codec::gzip::GzipReader;
use crate::codec::{Flush, Framer, Frames, MAX_MARK_BYTES, set_piece};
use crate::event::{BatchBuilder, MAX_EVENT_BYTES};
use crate::source::files::{Stream, is_archive};

const DEFAULT_BLOB_BYTES: u64 = 100_000_000;

pub(super) type Input = Box<dyn BufRead + Send>;

pub(super) enum Content {
    /// The error is one that is held back until the lines before it are taken.
    Lines(Input, Option<io::Error>),
    Blob(Input, u64),
    #[cfg(feature = "avro")]
    Avro(Box<super::avro::Container>),
}

impl Deserializer {
    /// Whether the file is lines that can be read where they lie, even while it is being written.
    pub(super) fn reads_as_text(&self, path: &Path) -> bool {
        matches!(self, Self::Line {}) && !is_archive(path)
    }
}

impl SpoolDir {
    /// How many of a file's bytes are read: all, but for the padding of a preallocated text.
    pub(super) fn content_length(
        &self,
        path: &Path,
        handle: &File,
        metadata: &Metadata,
    ) -> io::Result<u64> {
        match self.deserializer.reads_as_text(path) {
            true => self.read.text_length(handle, metadata.len()),
            false => Ok(metadata.len()),
        }
    }
}

pub(super) fn is_gzip(path: &Path) -> bool {
    has_ending(path, "gz")
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(ending))
}

/// The content from `offset` on. Any deserializer unpacks gzip, and `LINE` the other formats too.
fn input(
    handle: &File,
    stream: &Stream,
    deserializer: &Deserializer,
    offset: u64,
) -> io::Result<Input> {
    let path = &stream.record.path;
    let mut file = BufReader::new(handle.try_clone()?);
    let is_lines = matches!(deserializer, Deserializer::Line {});
    if !(is_gzip(path) || is_lines && is_archive(path)) {
        file.seek(SeekFrom::Start(offset))?;
        return Ok(Box::new(file.take(stream.fingerprint.length.saturating_sub(offset))));
    }
    file.rewind()?;
    let unpacked: Box<dyn Read + Send> = if is_gzip(path) {
        Box::new(GzipReader::new(file))
    } else if has_ending(path, "bz2") {
        Box::new(bzip2::bufread::MultiBzDecoder::new(file))
    } else if has_ending(path, "zst") {
        Box::new(zstd::Decoder::with_buffer(file)?)
    } else {
        return Err(io::Error::other(
            "only `.gz`, `.bz2` and `.zst` are read as lines; unpack it, or use the `BLOB` deserializer",
        ));
    };
    let mut content = BufReader::with_capacity(64 << 10, unpacked);
    io::copy(&mut content.by_ref().take(offset), &mut io::sink())?;
    Ok(Box::new(content))
}

impl Content {
    pub(super) fn open(
        handle: &File,
        stream: &Stream,
        deserializer: &Deserializer,
        framer: &mut Framer,
    ) -> io::Result<Self> {
        let from = |offset| input(handle, stream, deserializer, offset);
        match deserializer {
            Deserializer::Line {} => {
                let mut head = Vec::new();
                if stream.offset > 0 {
                    from(0)?.take(MAX_MARK_BYTES as u64).read_to_end(&mut head)?;
                }
                let expected_bytes = stream.fingerprint.length + 1;
                let offset = framer.resume(&head, stream.offset, stream.pieces, expected_bytes);
                Ok(Self::Lines(from(offset)?, None))
            }
            Deserializer::Blob { max_blob_length } => {
                let limit = max_blob_length.map_or(DEFAULT_BLOB_BYTES, |limit| limit.0);
                Ok(Self::Blob(from(stream.offset)?, limit.clamp(1, MAX_EVENT_BYTES as u64)))
            }
            #[cfg(feature = "avro")]
            Deserializer::Avro { schema_type } => {
                Ok(Self::Avro(super::avro::Container::open(from(0)?, *schema_type)?.into()))
            }
            #[cfg(not(feature = "avro"))]
            Deserializer::Avro { .. } => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// The next events, or none at the end. An unterminated last line needs the file `finished`.
    pub(super) fn next(
        &mut self,
        stream: &Stream,
        framer: &mut Framer,
        finished: bool,
    ) -> io::Result<Frames> {
        match self {
            Self::Lines(input, failure) => {
                let read = |buffer: &mut Vec<u8>, _, limit| {
                    if let Some(failure) = failure.take() {
                        return Err(failure);
                    }
                    let before = buffer.len();
                    match input.take(limit as u64).read_to_end(buffer) {
                        Err(error) if buffer.len() > before => {
                            *failure = Some(error);
                            Ok(buffer.len() - before)
                        }
                        outcome => outcome,
                    }
                };
                let at_end = if finished { Flush::All } else { Flush::Nothing };
                framer.pull(read, stream.next_cut(), |_| at_end)
            }
            Self::Blob(input, limit) => {
                let mut builder = BatchBuilder::default();
                let mut read = Ok(0);
                if input.fill_buf()?.is_empty() {
                    return Ok(Frames::default());
                }
                let limit =
                    stream.next_cut().map_or(*limit, |cut| (cut - stream.offset).min(*limit));
                let headers = builder.push_with(|body| read = input.take(limit).read_to_end(body));
                let end = stream.offset + read? as u64;
                let continues = !input.fill_buf()?.is_empty();
                if continues || stream.pieces > 0 {
                    set_piece(headers, stream.pieces + 1, continues);
                }
                Ok(Frames { batch: builder.finish(), starts: vec![stream.offset], end })
            }
            #[cfg(feature = "avro")]
            Self::Avro(container) => container.next(stream.offset, stream.next_cut()),
        }
    }
}
