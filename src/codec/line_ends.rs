//! Finds every LF in a buffer.

use std::ops::ControlFlow;

/// Below this mean length, starting `memchr` for each line costs more than reading every byte.
const SHORT_LINE: usize = 128;

pub(crate) struct LineEnds<'a> {
    bytes: &'a [u8],
    count: usize,
}

impl<'a> LineEnds<'a> {
    pub(crate) fn of(bytes: &'a [u8]) -> Self {
        Self { bytes, count: memchr::memchr_iter(b'\n', bytes).count() }
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// Calls `visit` with the index of each LF, until it breaks.
    #[inline(always)]
    pub(crate) fn visit<B>(self, mut visit: impl FnMut(usize) -> ControlFlow<B>) -> ControlFlow<B> {
        let are_short = self.bytes.len() < self.count * SHORT_LINE;
        let blocks = if are_short { self.bytes.as_chunks().0 } else { &[] };
        let mut next_block = 0;
        let mut found = 0_u64;
        let rest = blocks.len() * 64;
        let mut others = memchr::memchr_iter(b'\n', &self.bytes[rest..]);
        // The block scan and `memchr` share one call of `visit`, so that it is inlined.
        loop {
            while found == 0
                && let Some(block) = blocks.get(next_block)
            {
                found = mask(block);
                next_block += 1;
            }
            let end = if found != 0 {
                (next_block - 1) * 64 + found.trailing_zeros() as usize
            } else if let Some(end) = others.next() {
                rest + end
            } else {
                return ControlFlow::Continue(());
            };
            found &= found.wrapping_sub(1);
            visit(end)?;
        }
    }
}

/// A bit for each LF. The comparison compiles to vector instructions, and a product gathers the
/// lowest bits of eight bytes into its highest byte.
#[inline(always)]
fn mask(block: &[u8; 64]) -> u64 {
    let flags = block.map(|byte| u8::from(byte == b'\n'));
    let bits =
        |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags
        .as_chunks()
        .0
        .iter()
        .enumerate()
        .fold(0, |mask, (at, flags)| mask | bits(flags) << (8 * at))
}
