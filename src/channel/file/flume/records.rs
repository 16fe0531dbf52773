//! The records in one of Flume's `log-N` files.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::event::Event;
use crate::event::encoding::Decoder;
use crate::storage::PathContext;

const LIVE: u8 = 0x7F;
const SKIPPED: u8 = 0x00;
/// Flume fills the space ahead of its records with this.
const END: u8 = 0x80;
/// The size of the marker byte and the length that precede each record.
const PREFIX: usize = 5;

/// The location of a put's record.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Pointer {
    pub(super) log: u32,
    pub(super) offset: u32,
}

pub(super) struct Record {
    pub(super) transaction: u64,
    pub(super) order: u64,
    pub(super) action: Action,
}

pub(super) enum Action {
    Put(Pointer),
    Take(Pointer),
    Rollback,
    Commit,
}

pub(super) struct FlumeLog {
    pub(super) path: PathBuf,
    pub(super) number: u32,
    file: File,
    length: u64,
}

/// The `N` of a file that is named `log-N`.
pub(super) fn log_number(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.strip_prefix("log-")?.parse().ok()
}

impl FlumeLog {
    /// Opens the file if it has the name of a log.
    pub(super) fn at(path: PathBuf) -> io::Result<Option<Self>> {
        let Some(number) = log_number(&path) else { return Ok(None) };
        let meta = path.with_extension("meta");
        let meta = if meta.exists() { fs::read(&meta).cannot("read", &meta)? } else { Vec::new() };
        if Decoder(&meta).field().is_some_and(|meta| Message(meta).field(5).is_some()) {
            return Err(io::Error::other(format!(
                "Flume's log {path:?} is encrypted; let Flume drain the channel, \
                 and then move its files away"
            )));
        }
        let file = File::open(&path).cannot("open", &path)?;
        let length = file.metadata().cannot("inspect", &path)?.len();
        Ok(Some(Self { path, number, file, length }))
    }

    /// A text that distinguishes this log from any that Flume writes later under the same name.
    pub(super) fn identity(&self) -> String {
        let modified = self.file.metadata().and_then(|metadata| metadata.modified()).ok();
        let modified = modified.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        format!("[{} {} {}]", self.number, self.length, modified.unwrap_or_default().as_nanos())
    }

    /// Shows each live record to `visit`, as `None` if it is damaged.
    pub(super) fn scan(&self, mut visit: impl FnMut(Option<Record>)) -> io::Result<()> {
        let mut input = BufReader::with_capacity(256 << 10, &self.file);
        let mut offset = 0;
        let mut bytes = Vec::new();
        while offset + PREFIX as u64 <= self.length {
            let mut prefix = [0; PREFIX];
            input.read_exact(&mut prefix).cannot("read", &self.path)?;
            let [marker, length @ ..] = prefix;
            let length = u32::from_be_bytes(length);
            let end = offset + PREFIX as u64 + u64::from(length);
            if !matches!(marker, LIVE | SKIPPED) || end > self.length {
                return self.check_end(input, offset, marker);
            }
            bytes.resize(length as usize, 0);
            input.read_exact(&mut bytes).cannot("read", &self.path)?;
            if marker == LIVE {
                visit(record(&bytes, Pointer { log: self.number, offset: offset as u32 }));
            }
            offset = end;
        }
        Ok(())
    }

    /// Fails unless only filler or a torn record follows `offset`. Flume's format has no way to
    /// find the next record after damage.
    fn check_end(&self, mut input: impl BufRead, offset: u64, marker: u8) -> io::Result<()> {
        let rest = input.fill_buf().cannot("read", &self.path)?;
        let torn = marker == LIVE && offset + (PREFIX + rest.len()) as u64 == self.length;
        if torn || rest.iter().all(|byte| matches!(*byte, END | 0)) {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "Flume's log {:?} cannot be read past byte {offset}; let Flume drain the channel, \
             or cut the file to that length to give up the rest of it",
            self.path
        )))
    }

    /// The event of the put that a scan found at `offset`, unless it is damaged.
    pub(super) fn event(&self, offset: u32) -> io::Result<Option<Event>> {
        let offset = u64::from(offset);
        let mut length = [0; 4];
        self.file.read_exact_at(&mut length, offset + 1).cannot("read", &self.path)?;
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        self.file.read_exact_at(&mut bytes, offset + PREFIX as u64).cannot("read", &self.path)?;
        Ok(messages(&bytes).and_then(|(_, put)| event(put)))
    }
}

/// A record's header and payload.
fn messages(record: &[u8]) -> Option<(Message<'_>, Message<'_>)> {
    let mut input = Decoder(record);
    Some((Message(input.field()?), Message(input.field()?)))
}

fn record(bytes: &[u8], here: Pointer) -> Option<Record> {
    let (header, payload) = messages(bytes)?;
    let action = match header.u32(1)? {
        1 => Action::Put(here),
        2 => Action::Take(Pointer { log: payload.u32(1)?, offset: payload.u32(2)? }),
        3 => Action::Rollback,
        4 => Action::Commit,
        _ => return None,
    };
    Some(Record { transaction: header.u64(2)?, order: header.u64(3)?, action })
}

fn event(put: Message<'_>) -> Option<Event> {
    let stored = Message(put.field(1)?);
    let body = stored.field(2)?;
    if put.u64(2).is_some_and(|checksum| checksum != u64::from(crc32fast::hash(body))) {
        return None;
    }
    stored.fields(1).map(Message).try_fold(Event::new(body.to_vec()), |event, header| {
        let name = header.field(1)?;
        let value = header.field(2).unwrap_or_default();
        Some(event.with_header(str::from_utf8(name).ok()?, str::from_utf8(value).ok()?))
    })
}

/// A protobuf message whose integers are all of fixed size.
#[derive(Clone, Copy)]
struct Message<'a>(&'a [u8]);

impl<'a> Message<'a> {
    fn fields(self, wanted: u64) -> impl Iterator<Item = &'a [u8]> {
        let mut input = Decoder(self.0);
        let all = std::iter::from_fn(move || {
            let tag = input.number()?;
            let value = match tag & 7 {
                1 => input.bytes(8),
                2 => input.field(),
                5 => input.bytes(4),
                _ => None,
            };
            Some((tag >> 3, value?))
        });
        all.filter_map(move |(number, value)| (number == wanted).then_some(value))
    }

    fn field(self, number: u64) -> Option<&'a [u8]> {
        self.fields(number).next()
    }

    fn u32(self, number: u64) -> Option<u32> {
        self.field(number)?.try_into().ok().map(u32::from_le_bytes)
    }

    fn u64(self, number: u64) -> Option<u64> {
        self.field(number)?.try_into().ok().map(u64::from_le_bytes)
    }
}
