//! Characters in bytes that may not be UTF-8. Each invalid byte reads as U+FFFD.

const INVALID: (char, usize) = (char::REPLACEMENT_CHARACTER, 1);

/// The first character and its length.
#[inline]
pub(super) fn first(bytes: &[u8]) -> Option<(char, usize)> {
    let &lead = bytes.first()?;
    if lead.is_ascii() {
        return Some((lead.into(), 1));
    }
    Some(bytes.get(..lead.leading_ones() as usize).and_then(decode).unwrap_or(INVALID))
}

/// The last character and its length.
#[inline]
pub(super) fn last(bytes: &[u8]) -> Option<(char, usize)> {
    let &end = bytes.last()?;
    if end.is_ascii() {
        return Some((end.into(), 1));
    }
    let lead = (bytes.len().saturating_sub(4)..bytes.len()).rfind(|&at| bytes[at] & 0xC0 != 0x80);
    Some(lead.and_then(|at| decode(&bytes[at..])).unwrap_or(INVALID))
}

/// Where the character at `at` ends.
pub(super) fn step(bytes: &[u8], at: usize) -> Option<usize> {
    first(&bytes[at..]).map(|(_, len)| at + len)
}

/// Where the character before `at` begins.
pub(super) fn step_back(bytes: &[u8], at: usize) -> Option<usize> {
    last(&bytes[..at]).map(|(_, len)| at - len)
}

fn decode(bytes: &[u8]) -> Option<(char, usize)> {
    Some((str::from_utf8(bytes).ok()?.chars().next()?, bytes.len()))
}
