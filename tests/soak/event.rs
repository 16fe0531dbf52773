//! The body of an event: `STREAM PART NUMBER FILLER`.
//!
//! A *part* is a stretch of a stream that must stay in order: one file, one connection or one run
//! of a command. Its events count from 0. The filler follows from the three fields before it, so a
//! torn or mixed body is no event.

use crate::layout::{Source, Stream};

/// The body of the `stress` source's events, which have no numbers.
pub const STRESS_BODY: [u8; 40] = [0x7F; 40];

pub fn body(stream: &Stream, part: usize, number: u64) -> String {
    let mut body = format!("{} {part} {number}", stream.name);
    if stream.source != Source::Seq {
        let checksum = crc32fast::hash(body.as_bytes()) as usize;
        let words = if checksum.is_multiple_of(100) { 350 } else { 1 + checksum % 24 };
        body += &format!(" {checksum:08x}").repeat(words);
    }
    body
}

/// The stream's name, the part and the number that a body claims to have.
pub fn fields(body: &str) -> Option<(&str, usize, u64)> {
    let mut fields = body.split(' ');
    Some((fields.next()?, fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}
