//! Character sets by their Java names.

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

/// The character set of a stream of text.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Charset {
    name: String,
    encoding: &'static Encoding,
}

/// How a character set lays out the code units that end a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Units {
    Bytes,
    LittleEndian,
    BigEndian,
    /// UTF-16 whose byte order mark gives the order, as in Java big-endian without one.
    ByMark,
}

impl Charset {
    #[cfg(feature = "java-regex")]
    pub(crate) fn encoding(&self) -> &'static Encoding {
        self.encoding
    }

    /// Text in this character set as UTF-8. What is meant to be UTF-8 passes unchanged.
    pub(crate) fn to_utf8<'a>(&self, text: &'a [u8]) -> std::borrow::Cow<'a, [u8]> {
        if self.encoding == encoding_rs::UTF_8 {
            return text.into();
        }
        let encoding =
            if self.units() == Units::ByMark { encoding_rs::UTF_16BE } else { self.encoding };
        encoding.decode(text).0.into_owned().into_bytes().into()
    }

    pub(super) fn units(&self) -> Units {
        match self.encoding {
            _ if self.name.eq_ignore_ascii_case("UTF-16") => Units::ByMark,
            encoding if encoding == encoding_rs::UTF_16LE => Units::LittleEndian,
            encoding if encoding == encoding_rs::UTF_16BE => Units::BigEndian,
            _ => Units::Bytes,
        }
    }
}

impl Default for Charset {
    fn default() -> Self {
        Self { name: "UTF-8".to_owned(), encoding: encoding_rs::UTF_8 }
    }
}

impl TryFrom<String> for Charset {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        // Java also writes `EUC_JP` and `ISO8859_1`.
        let find = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
        match find(&name).or_else(|| find(&name.replace('_', "-"))) {
            Some(encoding) => Ok(Self { name, encoding }),
            None => Err("unknown charset; use a name such as UTF-8, GBK or UTF-16LE".to_owned()),
        }
    }
}

impl From<Charset> for String {
    fn from(charset: Charset) -> Self {
        charset.name
    }
}
