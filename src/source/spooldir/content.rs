//! Reads one file's content as events. Offsets count its bytes after decompression, or its records.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use super::Deserializer;
use crate::codec::{Flush, Framer, Frames, set_piece};
use crate::event::{BatchBuilder, MAX_EVENT_BYTES};
use crate::source::files::{Stream, is_archive};

const DEFAULT_BLOB_BYTES: u64 = 100_000_000;

pub(super) type Input = Box<dyn BufRead + Send>;

pub(super) enum Content {
    Lines(Input),
    Blob(Input, u64),
    #[cfg(feature = "avro")]
    Avro(Box<super::avro::Container>),
}

pub(super) fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gz"))
}

/// The content from `offset` on, and its first bytes.
fn input(handle: &File, path: &Path, offset: u64) -> io::Result<(Input, Vec<u8>)> {
    let mut file = handle.try_clone()?;
    let mut head = Vec::new();
    if !is_compressed(path) {
        (&file).take(2).read_to_end(&mut head)?;
        file.seek(SeekFrom::Start(offset))?;
        return Ok((Box::new(BufReader::new(file)), head));
    }
    let mut content = BufReader::with_capacity(64 << 10, MultiGzDecoder::new(file));
    head.extend(content.fill_buf()?.iter().take(2));
    io::copy(&mut content.by_ref().take(offset), &mut io::sink())?;
    Ok((Box::new(content), head))
}

impl Content {
    pub(super) fn open(
        handle: &File,
        stream: &Stream,
        deserializer: &Deserializer,
        framer: &mut Framer,
    ) -> io::Result<Self> {
        let path = &stream.record.path;
        let from = |offset| input(handle, path, offset);
        match deserializer {
            Deserializer::Line {} if is_archive(path) && !is_compressed(path) => {
                Err(io::Error::other(
                    "of compressed files only `.gz` is read as lines; unpack it, or use the `BLOB` deserializer",
                ))
            }
            Deserializer::Line {} => {
                let (input, head) = from(stream.offset)?;
                framer.resume(&head, stream.offset, stream.pieces, stream.fingerprint.length + 1);
                Ok(Self::Lines(input))
            }
            Deserializer::Blob { max_blob_length } => {
                let limit = max_blob_length.map_or(DEFAULT_BLOB_BYTES, |limit| limit.0);
                Ok(Self::Blob(from(stream.offset)?.0, limit.clamp(1, MAX_EVENT_BYTES as u64)))
            }
            #[cfg(feature = "avro")]
            Deserializer::Avro { schema_type } => {
                Ok(Self::Avro(super::avro::Container::open(from(0)?.0, *schema_type)?.into()))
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
            Self::Lines(input) => {
                let read = |buffer: &mut _, _, limit| input.take(limit as u64).read_to_end(buffer);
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
