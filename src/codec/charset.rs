//! Character sets by their Java names.

use std::sync::Arc;

use encoding_rs::{DecoderResult, EncoderResult, Encoding};
use serde::{Deserialize, Serialize};

/// The character set of a stream of text.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Charset {
    name: String,
    encoding: &'static Encoding,
    /// The characters from 0x80 up, for a set such as ISO-8859-1 that `encoding_rs` maps to a
    /// similar Windows code page.
    upper_half: Option<Arc<[Option<char>]>>,
}

/// How a character set lays out the code units that end a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CodeUnits {
    Bytes,
    LittleEndian,
    BigEndian,
    /// UTF-16 in the byte order that its byte order mark gives. Without one it is big-endian, as in
    /// Java.
    ByBom,
}

impl CodeUnits {
    /// The order of UTF-16 that begins with `head`, and the length of its mark.
    pub(super) fn by_bom(head: &[u8]) -> (Self, usize) {
        match head {
            [0xFF, 0xFE, ..] => (Self::LittleEndian, 2),
            [0xFE, 0xFF, ..] => (Self::BigEndian, 2),
            _ => (Self::BigEndian, 0),
        }
    }
}

impl Charset {
    #[cfg(feature = "java-regex")]
    pub(crate) fn encoding(&self) -> &'static Encoding {
        self.encoding
    }

    /// Text in this character set as UTF-8. What is meant to be UTF-8 passes unchanged.
    #[inline]
    pub(crate) fn to_utf8<'a>(&self, text: &'a [u8]) -> std::borrow::Cow<'a, [u8]> {
        if self.encoding == encoding_rs::UTF_8 {
            return text.into();
        }
        let encoding =
            if self.units() == CodeUnits::ByBom { encoding_rs::UTF_16BE } else { self.encoding };
        encoding.decode(text).0.into_owned().into_bytes().into()
    }

    pub(super) fn units(&self) -> CodeUnits {
        match self.encoding {
            _ if self.name.eq_ignore_ascii_case("UTF-16") => CodeUnits::ByBom,
            encoding if encoding == encoding_rs::UTF_16LE => CodeUnits::LittleEndian,
            encoding if encoding == encoding_rs::UTF_16BE => CodeUnits::BigEndian,
            _ => CodeUnits::Bytes,
        }
    }

    pub(super) fn is_utf8(&self) -> bool {
        self.encoding == encoding_rs::UTF_8
    }

    /// Whether a code unit is two bytes.
    #[cfg(feature = "tail")]
    pub(crate) fn is_wide(&self) -> bool {
        self.units() != CodeUnits::Bytes
    }

    /// The last offset up to `limit` that lies between two characters. `bytes` must be longer than
    /// `limit`.
    pub(super) fn boundary(&self, bytes: &[u8], limit: usize, units: CodeUnits) -> usize {
        let mut text = String::new();
        let mut is_boundary = |at: usize| {
            if self.is_utf8() {
                return bytes[at] & 0xC0 != 0x80;
            }
            self.decode(&bytes[..at], units, Some(char::REPLACEMENT_CHARACTER), &mut text);
            !text.ends_with(char::REPLACEMENT_CHARACTER)
        };
        let whole_units = if units == CodeUnits::Bytes { limit } else { limit & !1 };
        (limit - 3..=limit).rfind(|&at| is_boundary(at)).unwrap_or(whole_units)
    }

    /// Decodes `bytes` into `text`, with `replacement` for each invalid sequence, and says whether
    /// all were valid. `units` is the byte order that the stream turned out to have.
    pub(super) fn decode(
        &self,
        mut bytes: &[u8],
        units: CodeUnits,
        replacement: Option<char>,
        text: &mut String,
    ) -> bool {
        text.clear();
        let mut valid = true;
        let mut bad = || {
            valid = false;
            replacement
        };
        if let Some(upper_half) = &self.upper_half {
            text.extend(bytes.iter().filter_map(|&byte| match byte.checked_sub(0x80) {
                Some(upper) => upper_half[usize::from(upper)].or_else(&mut bad),
                None => Some(byte.into()),
            }));
            return valid;
        }
        let encoding = match units {
            CodeUnits::Bytes => self.encoding,
            CodeUnits::LittleEndian => encoding_rs::UTF_16LE,
            CodeUnits::BigEndian | CodeUnits::ByBom => encoding_rs::UTF_16BE,
        };
        let mut decoder = encoding.new_decoder_without_bom_handling();
        // A small buffer is used, since decoding straight into a `String` touches all of its spare
        // pages at each call.
        let mut chunk = [0; 256];
        let Ok(chunk) = str::from_utf8_mut(&mut chunk) else { return false };
        loop {
            let (result, read, written) =
                decoder.decode_to_str_without_replacement(bytes, chunk, true);
            text.push_str(&chunk[..written]);
            bytes = &bytes[read..];
            match result {
                DecoderResult::InputEmpty => return valid,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => text.extend(bad()),
            }
        }
    }

    /// Appends `text`, as Java does: with `?` for a character that the set lacks, and with a byte
    /// order mark for plain UTF-16. Tells whether the set had every character.
    pub(super) fn encode(&self, mut text: &str, out: &mut Vec<u8>) -> bool {
        let mut complete = true;
        let mut lacking = || {
            complete = false;
            b'?'
        };
        let utf16 = text.encode_utf16();
        match (self.units(), &self.upper_half) {
            _ if self.is_utf8() => out.extend_from_slice(text.as_bytes()),
            (CodeUnits::LittleEndian, _) => out.extend(utf16.flat_map(u16::to_le_bytes)),
            (CodeUnits::BigEndian, _) => out.extend(utf16.flat_map(u16::to_be_bytes)),
            (CodeUnits::ByBom, _) => {
                out.extend([0xFEFF].into_iter().chain(utf16).flat_map(u16::to_be_bytes));
            }
            (CodeUnits::Bytes, Some(upper_half)) => out.extend(text.chars().map(|character| {
                if character.is_ascii() {
                    return character as u8;
                }
                let upper = upper_half.iter().position(|known| *known == Some(character));
                upper.map_or_else(&mut lacking, |upper| 0x80 + upper as u8)
            })),
            (CodeUnits::Bytes, None) => {
                let mut encoder = self.encoding.new_encoder();
                let mut chunk = [0; 256];
                loop {
                    let (result, read, written) =
                        encoder.encode_from_utf8_without_replacement(text, &mut chunk, true);
                    out.extend_from_slice(&chunk[..written]);
                    text = &text[read..];
                    match result {
                        EncoderResult::InputEmpty => break,
                        EncoderResult::OutputFull => {}
                        EncoderResult::Unmappable(_) => out.push(lacking()),
                    }
                }
            }
        }
        complete
    }
}

/// The web reads ASCII, ISO-8859-1, -9 and -11 as the Windows code pages that extend them. In Java
/// they are themselves, with control characters from 0x80 to 0x9F.
fn upper_half(name: &str, encoding: &'static Encoding) -> Option<Arc<[Option<char>]>> {
    let name = name.to_ascii_lowercase();
    let code_page = encoding.name().strip_prefix("windows-")?;
    let is_ascii = name.contains("ascii") || name.starts_with("ansi");
    let character = |byte: u8| match byte {
        _ if is_ascii => None,
        ..0xA0 => Some(byte.into()),
        _ => encoding.decode_without_bom_handling_and_without_replacement(&[byte])?.chars().next(),
    };
    (!name.ends_with(code_page)).then(|| (0x80..=0xFF).map(character).collect())
}

/// Two names for one set are equal.
impl PartialEq for Charset {
    fn eq(&self, other: &Self) -> bool {
        (self.encoding, self.units(), &self.upper_half)
            == (other.encoding, other.units(), &other.upper_half)
    }
}

impl Default for Charset {
    fn default() -> Self {
        Self { name: "UTF-8".to_owned(), encoding: encoding_rs::UTF_8, upper_half: None }
    }
}

impl TryFrom<String> for Charset {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        // Java also writes `EUC_JP` and `ISO8859_1`, and people write `Latin-1`.
        let labels = [name.clone(), name.replace('_', "-"), name.replace(['_', '-'], "")];
        let find = |label: &String| Encoding::for_label_no_replacement(label.as_bytes());
        match labels.iter().find_map(find) {
            Some(encoding) => Ok(Self { upper_half: upper_half(&name, encoding), name, encoding }),
            None => Err("unknown charset; use a name such as UTF-8, GBK or UTF-16LE".to_owned()),
        }
    }
}

impl From<Charset> for String {
    fn from(charset: Charset) -> Self {
        charset.name
    }
}
