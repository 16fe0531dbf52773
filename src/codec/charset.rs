//! Character sets by their Java names.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use encoding_rs::{DecoderResult, EncoderResult, Encoding};
use serde::{Deserialize, Serialize};

/// The character set of a stream of text.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Charset {
    name: Cow<'static, str>,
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

/// The length of the longest byte order mark.
#[cfg(feature = "tail")]
pub(crate) const MAX_MARK_BYTES: usize = 3;

/// Whether more bytes must follow `head` before its stream is known to have a byte order mark or not.
pub(crate) fn may_become_mark(head: &[u8]) -> bool {
    matches!(head, [] | [0xFE | 0xFF | 0xEF] | [0xEF, 0xBB])
}

impl Charset {
    fn unicode(encoding: &'static Encoding) -> Self {
        Self { name: encoding.name().into(), encoding, upper_half: None }
    }

    /// The character set of a stream that begins with `head`, and the length of its byte order mark.
    /// A mark outranks `self`.
    pub(crate) fn of_stream(&self, head: &[u8]) -> (Self, usize) {
        match Encoding::for_bom(head) {
            Some((encoding, length)) => (Self::unicode(encoding), length),
            None if self.units() == CodeUnits::ByBom => (Self::unicode(encoding_rs::UTF_16BE), 0),
            None => (self.clone(), 0),
        }
    }

    /// A whole text as UTF-8, without its byte order mark.
    #[cfg(feature = "http")]
    pub(crate) fn text_to_utf8<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let (charset, mark) = self.of_stream(text);
        charset.to_utf8(&text[mark..])
    }

    /// Where the ASCII character lies whose byte is at `at`. In UTF-16, that byte may instead be half
    /// of another character.
    #[inline(always)]
    pub(crate) fn ascii_at(&self, text: &[u8], at: usize) -> Option<Range<usize>> {
        let character = match self.encoding {
            encoding if encoding == encoding_rs::UTF_16LE => [text[at], 0],
            encoding if encoding == encoding_rs::UTF_16BE => [0, text[at]],
            _ => return Some(at..at + 1),
        };
        let unit = at & !1..(at & !1) + 2;
        (text.get(unit.clone())? == character).then_some(unit)
    }

    #[cfg(feature = "java-regex")]
    pub(crate) fn encoding(&self) -> &'static Encoding {
        self.encoding
    }

    /// Text in this character set as UTF-8. What is meant to be UTF-8 passes unchanged.
    #[inline]
    pub(crate) fn to_utf8<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        if self.encoding == encoding_rs::UTF_8 {
            return text.into();
        }
        self.encoding.decode_with_bom_removal(text).0.into_owned().into_bytes().into()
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

    /// The bytes in a code unit: two for UTF-16, and otherwise one.
    pub(crate) fn unit_bytes(&self) -> usize {
        if self.units() == CodeUnits::Bytes { 1 } else { 2 }
    }

    /// The last offset up to `limit` that lies between two characters. `bytes` must be longer than
    /// `limit`.
    pub(super) fn boundary(&self, bytes: &[u8], limit: usize) -> usize {
        let mut text = String::new();
        let mut is_boundary = |at: usize| {
            if self.is_utf8() {
                return bytes[at] & 0xC0 != 0x80;
            }
            self.decode(&bytes[..at], Some(char::REPLACEMENT_CHARACTER), &mut text);
            !text.ends_with(char::REPLACEMENT_CHARACTER)
        };
        let whole_units = limit - limit % self.unit_bytes();
        (limit - 3..=limit).rfind(|&at| is_boundary(at)).unwrap_or(whole_units)
    }

    /// Decodes `bytes` into `text`, with `replacement` for each invalid sequence, and says whether
    /// all were valid.
    pub(super) fn decode(
        &self,
        mut bytes: &[u8],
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
        let mut decoder = self.encoding.new_decoder_without_bom_handling();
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
        Self::unicode(encoding_rs::UTF_8)
    }
}

impl TryFrom<String> for Charset {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        // Java also writes `EUC_JP` and `ISO8859_1`, and people write `Latin-1`.
        let labels = [name.clone(), name.replace('_', "-"), name.replace(['_', '-'], "")];
        let find = |label: &String| Encoding::for_label_no_replacement(label.as_bytes());
        match labels.iter().find_map(find) {
            Some(encoding) => {
                Ok(Self { upper_half: upper_half(&name, encoding), name: name.into(), encoding })
            }
            None => Err("unknown charset; use a name such as UTF-8, GBK or UTF-16LE".to_owned()),
        }
    }
}

impl From<Charset> for String {
    fn from(charset: Charset) -> Self {
        charset.name.into_owned()
    }
}
