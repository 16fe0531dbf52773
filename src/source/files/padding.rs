//! Finds where the content of a preallocated file ends.
//!
//! Some programs give a log its full size first, and then fill it from the front. The NULs that
//! they have not overwritten yet are its *padding*.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// A file that ends with this many NULs has padding.
const MIN_PADDING: [u8; 8] = [0; 8];
const BLOCK_BYTES: usize = 16 << 10;
static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];

/// Whether a file of `size` bytes ends in padding.
pub(crate) fn is_padded(file: &File, size: u64) -> io::Result<bool> {
    let Some(offset) = size.checked_sub(MIN_PADDING.len() as u64) else { return Ok(false) };
    let mut tail = [0xFF; MIN_PADDING.len()];
    file.read_at(&mut tail, offset)?;
    Ok(tail == MIN_PADDING)
}

/// The end of the last code unit that is not NUL, searching back from `size`. A unit has `unit` bytes.
pub(crate) fn last_content_end(file: &File, size: u64, unit: usize) -> io::Result<u64> {
    let mut block = [0; BLOCK_BYTES];
    for index in (0..size.div_ceil(BLOCK_BYTES as u64)).rev() {
        let start = index * BLOCK_BYTES as u64;
        let wanted = (size - start).min(BLOCK_BYTES as u64) as usize;
        let count = file.read_at(&mut block[..wanted], start)?;
        if block[..count] != ZEROS[..count]
            && let Some(last) = block[..count].iter().rposition(|byte| *byte != 0)
        {
            return Ok((start + last as u64 + 1).next_multiple_of(unit as u64).min(size));
        }
    }
    Ok(0)
}

/// The offset of the first NUL code unit from `offset` on, or else `size`.
pub(crate) fn next_nul(file: &File, offset: u64, size: u64, unit: usize) -> io::Result<u64> {
    let mut block = [0; BLOCK_BYTES];
    for start in (offset - offset % unit as u64..size).step_by(BLOCK_BYTES) {
        let count = file.read_at(&mut block, start)?;
        let is_nul_unit =
            |&at: &usize| at % unit == 0 && block[at..count].starts_with(&ZEROS[..unit]);
        if let Some(at) = memchr::memchr_iter(0, &block[..count]).find(is_nul_unit) {
            return Ok((start + at as u64).min(size));
        }
        if count < BLOCK_BYTES {
            // The file may have been trimmed since `size` was read.
            return Ok((start + count as u64).min(size));
        }
    }
    Ok(size)
}
