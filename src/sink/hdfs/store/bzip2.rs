//! Joins the bzip2 streams of a finished file into one, since old Hadoop reads only the first.
//!
//! A stream is a header, blocks that need not end with a byte, and a trailer with a checksum of the
//! blocks' checksums. So blocks are moved bit by bit, and none is compressed again.

use std::fs::File;
use std::io::{self, Read};

use memchr::memmem;

/// This much input makes a stream of one block, at a level below that of [`JOINED_HEADER`].
pub(in crate::sink::hdfs) const STREAM_INPUT: usize = 600_000;
/// An upper bound on the length of a stream made from [`STREAM_INPUT`] bytes.
const MAX_STREAM: usize = 1 << 20;
const JOINED_HEADER: &[u8] = b"BZh9";
const BLOCK_MAGIC: &[u8] = b"1AY&SY";
const END_MAGIC: u128 = 0x1772_4538_5090;
const TRAILER_BITS: usize = 80;

/// Takes a file in pieces of any size. What is not a whole stream of one block passes unchanged:
/// the first line of a staged file, a damaged end, or a file that is joined already.
#[derive(Default)]
pub(super) struct Joiner {
    /// The input from the start of the latest stream.
    pending: Vec<u8>,
    /// The checksum of the joined stream so far, if one is open.
    checksum: Option<u32>,
    out: BitWriter,
}

impl Joiner {
    /// Gives the output that `input` completes.
    pub(super) fn feed(&mut self, input: &[u8], is_last: bool) -> Vec<u8> {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend_from_slice(input);
        let mut done = 0;
        for start in stream_starts(&pending).filter(|&start| start > 0) {
            self.add(&pending[done..start]);
            done = start;
        }
        if is_last || pending.len() - done > MAX_STREAM {
            self.add(&pending[done..]);
            done = pending.len();
        }
        if is_last {
            self.end_stream();
        }
        self.pending = pending.split_off(done);
        std::mem::take(&mut self.out.bytes)
    }

    fn add(&mut self, piece: &[u8]) {
        let Some((bits, checksum)) = only_block(piece) else {
            self.end_stream();
            return self.out.bytes.extend_from_slice(piece);
        };
        if self.checksum.is_none() {
            self.out.bytes.extend_from_slice(JOINED_HEADER);
        }
        self.checksum = Some(self.checksum.unwrap_or(0).rotate_left(1) ^ checksum);
        self.out.push(&piece[JOINED_HEADER.len()..], bits);
    }

    fn end_stream(&mut self) {
        let Some(checksum) = self.checksum.take() else { return };
        self.out.push(&trailer(checksum).to_be_bytes()[16 - TRAILER_BITS / 8..], TRAILER_BITS);
        self.out.push(&[0], (8 - self.out.held) % 8);
    }
}

/// Whether a file has been joined already. A staged one begins with a line of text.
pub(in crate::sink::hdfs) fn is_joined(path: &str) -> io::Result<bool> {
    let mut head = Vec::new();
    File::open(path)?.take(8 << 10).read_to_end(&mut head)?;
    Ok(memmem::find(&head, &[JOINED_HEADER, BLOCK_MAGIC].concat()).is_some())
}

fn stream_starts(bytes: &[u8]) -> impl Iterator<Item = usize> {
    (memmem::find_iter(bytes, BLOCK_MAGIC))
        .filter_map(|block| block.checked_sub(JOINED_HEADER.len()))
        .filter(|&start| matches!(bytes[start..], [b'B', b'Z', b'h', b'1'..=b'8', ..]))
}

/// The length in bits and the checksum of the block in `stream`, if it is whole and has just one.
fn only_block(stream: &[u8]) -> Option<(usize, u32)> {
    let (header, rest) = stream.split_at_checked(JOINED_HEADER.len() + BLOCK_MAGIC.len())?;
    stream_starts(header).next()?;
    let checksum = u32::from_be_bytes(*rest.first_chunk()?);
    let end = *rest.last_chunk()?;
    let trailer_before = |padding: usize| u128::from_be_bytes(end) >> padding;
    let padding =
        (0..8).find(|&it| trailer_before(it) % (1 << TRAILER_BITS) == trailer(checksum))?;
    Some(((stream.len() - JOINED_HEADER.len()) * 8 - TRAILER_BITS - padding, checksum))
}

fn trailer(checksum: u32) -> u128 {
    END_MAGIC << 32 | u128::from(checksum)
}

/// A bit writer. Its output is `bytes`, followed by the lowest `held` bits of `rest`.
#[derive(Default)]
struct BitWriter {
    bytes: Vec<u8>,
    rest: u16,
    held: usize,
}

impl BitWriter {
    /// Appends the first `count` bits of `bytes`.
    fn push(&mut self, bytes: &[u8], count: usize) {
        for (&byte, position) in bytes.iter().zip((0..count).step_by(8)) {
            let taken = (count - position).min(8);
            self.rest = self.rest << taken | u16::from(byte) >> (8 - taken);
            self.held += taken;
            if self.held >= 8 {
                self.held -= 8;
                self.bytes.push((self.rest >> self.held) as u8);
            }
        }
    }
}
