//! Makes an expanded path safe: valid in every store, and below the path's constant root.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::pattern::Template;

/// Leaves room for the number and the suffixes in a name of 255 bytes.
const MAX_SEGMENT: usize = 200;
/// Leaves room for the root in an S3 key of 1,024 bytes.
const MAX_PATH: usize = 640;
const MAX_DEPTH: usize = 32;

/// The number of the last file that any sink of this process named.
static LAST_NUMBER: AtomicU64 = AtomicU64::new(0);

/// A file number that this process has not used: just past the time in milliseconds, or higher.
pub(super) fn next_number(now_ms: i64) -> u64 {
    skip_numbers_to(now_ms.max(0) as u64);
    LAST_NUMBER.fetch_add(1, Relaxed) + 1
}

pub(super) fn skip_numbers_to(used: u64) {
    LAST_NUMBER.fetch_max(used, Relaxed);
}

/// The folders that every expansion starts with, and the slash after them.
pub(super) fn root(template: &Template) -> &str {
    template.fixed_start().trim_end_matches(|c| c != '/')
}

/// Splits `text` into folders, each followed by a slash, and the start of a file's name.
///
/// No folder is `..`, and nothing is too long or holds a character that a store refuses. A
/// truncated name ends in a checksum of the whole, so that different names stay different.
pub(super) fn sanitize(text: &str, colons: bool) -> (String, String) {
    let (folders, prefix) = text.rsplit_once('/').unwrap_or(("", text));
    let mut path = String::new();
    for (depth, folder) in folders.split('/').filter(|folder| !folder.is_empty()).enumerate() {
        let folder = segment(folder, colons);
        if depth == MAX_DEPTH || path.len() + folder.len() > MAX_PATH - MAX_SEGMENT {
            let _ = write!(path, "~{:08x}/", crc32fast::hash(folders.as_bytes()));
            break;
        }
        path.extend([&folder, "/"]);
    }
    (path, segment(prefix, colons))
}

fn segment(text: &str, colons: bool) -> String {
    let is_reserved = matches!(text, "." | ".." | ".snapshot");
    let mut safe = String::new();
    for c in text.chars() {
        if safe.len() > MAX_SEGMENT - 12 {
            let _ = write!(safe, "~{:08x}", crc32fast::hash(text.as_bytes()));
            break;
        } else if c.is_ascii_control() || c == '.' && is_reserved || c == ':' && !colons {
            let _ = write!(safe, "%{:02X}", c as u8);
        } else {
            safe.push(c);
        }
    }
    safe
}

/// `path`, and then the names to try while each is taken: `a.17.gz`, `a.17-1.gz`, `a.17-2.gz`.
pub(super) fn alternatives(path: &str, number: u64) -> impl Iterator<Item = String> {
    let digits = number.to_string();
    let (start, end) =
        path.split_at(path.rfind(&digits).map_or(path.len(), |at| at + digits.len()));
    std::iter::once(path.to_owned()).chain((1..1000).map(move |n| format!("{start}-{n}{end}")))
}
