//! The `search_replace` interceptor.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252, mem};
use schemars::JsonSchema;
use serde::Deserialize;

use super::regex::Regex;
use super::{Interceptor, checked, refused, stateless};
use crate::codec::Charset;
use crate::config::{Build, Validator};
use crate::event::{Batch, BoxError, MAX_EVENT_BYTES};
use crate::pattern::Replacement;

/// Replaces every match of a pattern in the body. A body with no match passes byte for byte.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SearchReplace {
    /// A Java regular expression.
    search_pattern: String,
    /// What replaces a match. `$1` and `${name}` are groups, and a backslash quotes.
    #[serde(default)]
    replace_string: String,
    /// The character set of the bodies. It cannot be UTF-16.
    #[serde(default)]
    #[schemars(with = "String")]
    charset: Charset,
}

impl SearchReplace {
    /// Replaces matches in UTF-8 bodies. In `replacement`, `$1` and `${name}` are groups.
    pub fn new(regex: impl Into<String>, replacement: impl Into<String>) -> Self {
        let search_pattern = regex.into();
        let replace_string = replacement.into();
        Self { search_pattern, replace_string, charset: Charset::default() }
    }

    fn compile(self, validator: &mut Validator<'_>) -> Option<Replacer> {
        if self.search_pattern.is_empty() {
            validator.error("searchPattern", "this cannot be empty");
        }
        let encoding = checked(BodyEncoding::of(self.charset), "charset", validator)?;
        let regex = Regex::compile(&self.search_pattern, "searchPattern", validator)?;
        let text = self.replace_string.replace(|letter| !encoding.can_encode(letter), "?");
        let replacement = checked(Replacement::new(&text, &regex.0), "replaceString", validator)?;
        Some(Replacer { regex, replacement, encoding })
    }
}

impl Build<Box<dyn Interceptor>> for SearchReplace {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        let Some(mut replacer) = self.compile(validator) else { return refused() };
        stateless(replacer.regex.cost(), move |batch| replacer.intercept(batch))
    }
}

#[derive(Clone)]
struct Replacer {
    regex: Regex,
    replacement: Replacement,
    encoding: BodyEncoding,
}

impl Replacer {
    fn intercept(&mut self, batch: &mut Batch) -> Result<(), BoxError> {
        let candidates = match self.encoding {
            BodyEncoding::Utf8 => self.regex.matching(batch)?,
            _ => (0..batch.len()).collect(),
        };
        if candidates.is_empty() {
            return Ok(());
        }
        let mut candidates = candidates.into_iter().peekable();
        batch.rewrite_bodies(|index, body, out| {
            match candidates.next_if_eq(&index) {
                Some(_) => self.replace(body, out)?,
                None => out.extend_from_slice(body),
            }
            Ok(())
        })?;
        Ok(batch.check_size()?)
    }
}

impl Replacer {
    fn replace(&mut self, body: &[u8], out: &mut Vec<u8>) -> Result<(), BoxError> {
        let start = out.len();
        let pattern = &mut self.regex.0;
        let (text, malformed) = self.encoding.decode(body);
        let matched = pattern.replace_all(&text, &self.replacement, out)?;
        if out.len() > 2 * MAX_EVENT_BYTES {
            return Err("the replacements make the event too large".into());
        }
        if !matches!(self.encoding, BodyEncoding::Utf8) {
            let replaced = String::from_utf8(out.split_off(start))?;
            match matched {
                true if malformed => return Err("the body is not text in its `charset`".into()),
                true => out.extend_from_slice(&self.encoding.encode(&replaced)),
                false => out.extend_from_slice(body),
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum BodyEncoding {
    Utf8,
    /// ISO-8859-1 needs its own case: `encoding_rs`, like browsers, reads it as Windows-1252, and
    /// Java does not.
    Latin1,
    Other(&'static Encoding),
}

impl BodyEncoding {
    fn of(charset: Charset) -> Result<Self, &'static str> {
        match charset.encoding() {
            encoding if encoding == UTF_8 => Ok(Self::Utf8),
            encoding if encoding.output_encoding() != encoding => Err("UTF-16 cannot be rewritten"),
            encoding if encoding == WINDOWS_1252 && !String::from(charset).contains("1252") => {
                Ok(Self::Latin1)
            }
            encoding => Ok(Self::Other(encoding)),
        }
    }

    fn can_encode(self, letter: char) -> bool {
        match self {
            Self::Utf8 => true,
            Self::Latin1 => u8::try_from(letter).is_ok(),
            Self::Other(encoding) => !encoding.encode(letter.encode_utf8(&mut [0; 4])).2,
        }
    }

    /// Decodes the body to UTF-8 for the pattern, and says whether it had invalid bytes.
    fn decode(self, body: &[u8]) -> (Cow<'_, [u8]>, bool) {
        let (text, malformed) = match self {
            Self::Utf8 => return (body.into(), false),
            Self::Latin1 => (mem::decode_latin1(body), false),
            Self::Other(encoding) => encoding.decode_without_bom_handling(body),
        };
        match text {
            Cow::Borrowed(text) => (text.as_bytes().into(), malformed),
            Cow::Owned(text) => (text.into_bytes().into(), malformed),
        }
    }

    fn encode(self, text: &str) -> Cow<'_, [u8]> {
        match self {
            Self::Utf8 => text.as_bytes().into(),
            Self::Latin1 => mem::encode_latin1_lossy(text),
            Self::Other(encoding) => encoding.encode(text).0,
        }
    }
}
