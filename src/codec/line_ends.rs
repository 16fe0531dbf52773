//! Finds every line end in a buffer.

use std::ops::ControlFlow;

use memchr::{memchr, memchr_iter, memchr2, memchr2_iter};
use schemars::JsonSchema;
use serde::Deserialize;

/// What ends a line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LineEnd {
    /// An LF or a CRLF.
    #[default]
    Lf,
    /// An LF, a CRLF or a lone CR, with which progress bars start over.
    Cr,
    /// A NUL, as `find -print0` writes it.
    Nul,
}

impl LineEnd {
    /// The byte other than CR that ends a line.
    pub(crate) fn byte(self) -> u8 {
        if self == Self::Nul { 0 } else { b'\n' }
    }

    /// Whether `byte` ends a line, or completes a line end.
    #[cfg(feature = "tail")]
    pub(crate) fn includes(self, byte: u8) -> bool {
        byte == self.byte() || self == Self::Cr && byte == b'\r'
    }
}

/// Below this mean length, starting `memchr` for each line costs more than reading every byte.
const SHORT_LINE: usize = 128;

pub(crate) struct LineEnds<'a> {
    bytes: &'a [u8],
    line_end: LineEnd,
    count: usize,
}

impl<'a> LineEnds<'a> {
    /// With [`LineEnd::Cr`] this finds both bytes of a CRLF.
    pub(crate) fn of(bytes: &'a [u8], line_end: LineEnd) -> Self {
        let count = match line_end {
            LineEnd::Cr => memchr2_iter(b'\r', b'\n', bytes).count(),
            _ => memchr_iter(line_end.byte(), bytes).count(),
        };
        Self { bytes, line_end, count }
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// Calls `visit` with the index of each line end, until it breaks.
    #[inline(always)]
    pub(crate) fn visit<B>(self, mut visit: impl FnMut(usize) -> ControlFlow<B>) -> ControlFlow<B> {
        let (byte, also_cr) = (self.line_end.byte(), self.line_end == LineEnd::Cr);
        let are_short = self.bytes.len() < self.count * SHORT_LINE && !also_cr;
        let blocks = if are_short { self.bytes.as_chunks().0 } else { &[] };
        let mut next_block = 0;
        let mut found = 0_u64;
        let mut rest = blocks.len() * 64;
        let find = |bytes| if also_cr { memchr2(b'\r', byte, bytes) } else { memchr(byte, bytes) };
        // The block scan and `memchr` share one call of `visit`, so that it is inlined.
        loop {
            while found == 0
                && let Some(block) = blocks.get(next_block)
            {
                found = mask(block, byte);
                next_block += 1;
            }
            let end = if found != 0 {
                (next_block - 1) * 64 + found.trailing_zeros() as usize
            } else if let Some(end) = find(&self.bytes[rest..]) {
                rest += end + 1;
                rest - 1
            } else {
                return ControlFlow::Continue(());
            };
            found &= found.wrapping_sub(1);
            visit(end)?;
        }
    }
}

/// A bit for each `wanted` byte. The comparison compiles to vector instructions, and a product gathers the
/// lowest bits of eight bytes into its highest byte.
#[inline(always)]
fn mask(block: &[u8; 64], wanted: u8) -> u64 {
    let flags = block.map(|byte| u8::from(byte == wanted));
    let bits =
        |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags
        .as_chunks()
        .0
        .iter()
        .enumerate()
        .fold(0, |mask, (at, flags)| mask | bits(flags) << (8 * at))
}
