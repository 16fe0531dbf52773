//! Formats events as readable text.

use std::fmt::{self, Display, Write};

use crate::event::EventRef;

/// Shows untrusted bytes as one safe line: control characters and invalid UTF-8 are escaped.
pub(crate) struct Printable<'a>(pub(crate) &'a [u8]);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character.is_control() && character != '\t' {
                    true => write!(f, "{}", character.escape_default())?,
                    false => f.write_char(character)?,
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

/// An event's headers as Java prints a `HashMap`, in that map's order: `{a=1, b=2}`.
pub(crate) struct JavaMap<'a>(pub(crate) EventRef<'a>);

impl JavaMap<'_> {
    /// Passes the text to `write` piece by piece, in the order of a `HashMap` that was copied from
    /// one of the default size. Java gives the copy the smallest table that holds its entries, and
    /// those that share a slot keep the order that they had in the original.
    pub(crate) fn write_as_copied(&self, write: impl FnMut(&str)) {
        self.write_with_table(|count| count * 4 / 3 + 1, write);
    }

    /// Writes the headers in the order of a table with at least `min_slots(count)` slots. Up to
    /// twelve headers need no allocation.
    fn write_with_table(&self, min_slots: fn(usize) -> usize, mut write: impl FnMut(&str)) {
        let count = self.0.headers().count();
        let mut few = [((0, 0), "", ""); 12];
        let mut many = Vec::new();
        let headers = few.get_mut(..count).unwrap_or_else(|| {
            many.resize(count, ((0, 0), "", ""));
            &mut many
        });
        let slots = min_slots(count).next_power_of_two() as u32;
        let original_slots = default_slots(count).next_power_of_two() as u32;
        for (header, (name, value)) in headers.iter_mut().zip(self.0.headers()) {
            let hash = (name.encode_utf16())
                .fold(0_u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
            let hash = hash ^ hash >> 16;
            *header = ((hash & (slots - 1), hash & (original_slots - 1)), name, value);
        }
        headers.sort_by_key(|&(slot, ..)| slot);
        write("{");
        for (index, &(_, name, value)) in headers.iter().enumerate() {
            for piece in [if index == 0 { "" } else { ", " }, name, "=", value] {
                write(piece);
            }
        }
        write("}");
    }
}

/// The slots that a `HashMap` needs for `count` entries. It begins with 16, and doubles when it is
/// three quarters full.
fn default_slots(count: usize) -> usize {
    (count * 4).div_ceil(3).max(16)
}

impl Display for JavaMap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut written = Ok(());
        self.write_with_table(default_slots, |piece| {
            written = written.and_then(|()| f.write_str(piece));
        });
        written
    }
}
