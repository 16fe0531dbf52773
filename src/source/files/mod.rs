//! What TAILDIR and spooldir share.
//!
//! A file's content is a *stream*, whose offsets only rise. Its [`Record`] says how to recognise
//! the file and up to which offset its events are acknowledged. Records are saved periodically,
//! and each mark carries one as its note, so that a source can resume from a durable channel when
//! its position file is behind.

mod identity;
pub(super) mod padding;
mod path_errors;
mod settings;
mod stream;

pub(super) use self::identity::{Stamp, open, read_at};
pub(super) use self::path_errors::PathErrors;
pub(super) use self::settings::ReadSettings;
pub(super) use self::stream::{Record, Stream, StreamId, Streams};
pub(super) use crate::storage::{Fingerprint, Identity};

/// Whether a file's name says that it is compressed.
pub(super) fn is_archive(path: &std::path::Path) -> bool {
    let endings = ["gz", "bz2", "xz", "zst", "zip"];
    path.extension().is_some_and(|end| endings.iter().any(|known| end.eq_ignore_ascii_case(known)))
}
