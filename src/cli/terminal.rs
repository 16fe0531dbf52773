//! Text that is safe on a terminal.

use std::fmt::Write;

/// Escapes what is not UTF-8, and characters that control a terminal or cannot be seen.
pub(super) fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for piece in chunk.valid().split_inclusive(['"', '\'', '\\']) {
            let plain = piece.trim_end_matches(['"', '\'', '\\']);
            let _ = write!(text, "{}{}", plain.escape_debug(), &piece[plain.len()..]);
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}
