//! A syslog format that the user describes with a regular expression.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::codec::syslog::Message;
use crate::config::Validator;
#[cfg(feature = "java-regex")]
use crate::pattern::{DatePattern, Pattern, PatternError, Replacement};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[cfg_attr(not(feature = "java-regex"), expect(dead_code, reason = "the settings are still read"))]
pub(super) struct FormatSettings {
    /// A format to try first. It must match the whole message, and its groups are the priority,
    /// the version, the time, the host and the body.
    #[serde(rename = "format.regex")]
    regex: Option<String>,
    /// A regular expression for what `format.replace` replaces in the time that `format.regex`
    /// found.
    #[serde(rename = "format.search")]
    search: Option<String>,
    /// What takes the place of each match of `format.search`. If unset, nothing.
    #[serde(rename = "format.replace")]
    replace: Option<String>,
    /// The Java date pattern of the time that `format.regex` found. If unset, those events get no
    /// `timestamp`.
    #[serde(rename = "format.dateFormat")]
    date_format: Option<String>,
}

#[cfg(feature = "java-regex")]
pub(super) struct CustomFormat {
    message: Pattern,
    rewrite: Option<(Pattern, Replacement)>,
    date: Option<DatePattern>,
    rewritten: Vec<u8>,
}

#[cfg(feature = "java-regex")]
impl CustomFormat {
    pub(super) fn new(settings: &FormatSettings, validator: &mut Validator<'_>) -> Option<Self> {
        let FormatSettings { regex, search, replace, date_format } = settings;
        let Some(regex) = regex else {
            if [search, replace, date_format].iter().any(|given| given.is_some()) {
                validator.warning("format", "these keys do nothing without `format.regex`");
            }
            return None;
        };
        let compile = || {
            let at = |key| move |error: PatternError| (key, error);
            // The regex is compiled without anchors first, so that an error points at the right
            // character.
            let whole =
                Pattern::new(regex).and_then(|_| Pattern::new(&format!(r"\A(?:{regex})\z")));
            let search =
                search.as_deref().map(Pattern::new).transpose().map_err(at("format.search"))?;
            let rewrite = search.map(|search| {
                Replacement::new(replace.as_deref().unwrap_or(""), &search).map(|by| (search, by))
            });
            let date = date_format.as_deref().map(DatePattern::new);
            Ok(Self {
                message: whole.map_err(at("format.regex"))?,
                rewrite: rewrite.transpose().map_err(at("format.replace"))?,
                date: date.transpose().map_err(at("format.dateFormat"))?,
                rewritten: Vec::new(),
            })
        };
        compile()
            .map_err(|(key, error): (_, PatternError)| _ = validator.error(key, error.to_string()))
            .ok()
    }

    /// The parts of `text`, if it is in this format and its time fits `format.dateFormat`.
    pub(super) fn read<'a>(
        &mut self,
        text: &'a [u8],
        zone: &TimeZone,
        now: Timestamp,
    ) -> Option<Message<'a>> {
        let groups = self.message.captures(text).ok()??;
        let [version, stamp, host, body] =
            [2, 3, 4, 5].map(|group| groups.get(group).map_or(&[][..], |found| &text[found]));
        self.rewritten.clear();
        let time = match &mut self.rewrite {
            Some((search, by)) => {
                search.replace_all(stamp, by, &mut self.rewritten).ok()?;
                &self.rewritten
            }
            None => stamp,
        };
        let millis = match &self.date {
            Some(date) if !matches!(stamp, b"" | b"-") => Some(date.parse_recent(time, zone, now)?),
            _ => None,
        };
        Some(Message {
            version: version.first().copied().filter(u8::is_ascii_digit),
            sequence: "",
            stamp,
            millis,
            host: str::from_utf8(host).ok()?,
            body,
        })
    }
}

#[cfg(not(feature = "java-regex"))]
pub(super) enum CustomFormat {}

#[cfg(not(feature = "java-regex"))]
impl CustomFormat {
    pub(super) fn new(settings: &FormatSettings, validator: &mut Validator<'_>) -> Option<Self> {
        if settings.regex.is_some() {
            validator.error("format.regex", "this build lacks the `java-regex` feature");
        }
        None
    }

    pub(super) fn read<'a>(
        &mut self,
        _: &'a [u8],
        _: &TimeZone,
        _: Timestamp,
    ) -> Option<Message<'a>> {
        match *self {}
    }
}
