//! Events as text for people.

use std::fmt::{self, Display, Write};

use crate::event::EventRef;

/// Bytes from outside as one harmless line: control characters and invalid UTF-8 are escaped.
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

impl Display for JavaMap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut headers: Vec<_> = self.0.headers().collect();
        // The table doubles when it is three quarters full.
        let slots = (headers.len() * 4).div_ceil(3).next_power_of_two().max(16) as u32;
        headers.sort_by_key(|(name, _)| {
            let hash = (name.encode_utf16())
                .fold(0_u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
            (hash ^ hash >> 16) % slots
        });
        f.write_char('{')?;
        for (index, (name, value)) in headers.into_iter().enumerate() {
            write!(f, "{}{name}={value}", if index == 0 { "" } else { ", " })?;
        }
        f.write_char('}')
    }
}
