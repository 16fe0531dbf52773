//! Flume's `%` escapes, as in `/logs/%{app}/%Y-%m-%d`.

mod calendar;
#[cfg(test)]
mod tests;

use std::fmt::Write;
use std::ops::Range;

use jiff::Timestamp;

pub(crate) use self::calendar::{Calendar, RoundUnit, Zone};
use super::PatternError;
use crate::event::EventRef;
use crate::host;

/// The header that holds an event's time, in milliseconds since the epoch.
const TIMESTAMP: &str = "timestamp";

/// Text with escapes for an event's time, its headers and the host's name.
///
/// An event with no usable `timestamp` header takes the time of its expansion. Header values are
/// inserted as they are, so whoever makes a path of the result has to confine it.
#[derive(Clone, Default)]
pub(crate) struct Template {
    text: String,
    parts: Vec<Part>,
    calendar: Calendar,
    /// The finest resolution of the time escapes, in seconds, or `None` if there is no time escape.
    resolution: Option<i64>,
    /// The range of times, in milliseconds, for which the cached text of the time escapes is valid.
    window: Range<i64>,
}

#[derive(Clone)]
enum Part {
    Text(String),
    Header(String),
    /// A time escape's letter, and the cached text of its last expansion.
    Time(char, String),
    /// `%t`: the timestamp as the event has it.
    Millis,
}

impl Template {
    /// A template in the local zone, with no rounding.
    pub(crate) fn new(text: &str) -> Result<Self, PatternError> {
        let mut parts = Vec::new();
        let mut rest = text;
        while !rest.is_empty() {
            let column = text[..text.len() - rest.len()].chars().count() + 1;
            let (part, after) = Part::parse(rest).map_err(|it| PatternError::new(it, column))?;
            match (parts.last_mut(), part) {
                (Some(Part::Text(earlier)), Part::Text(more)) => earlier.push_str(&more),
                (_, part) => parts.push(part),
            }
            rest = after;
        }
        let resolution = (parts.iter())
            .filter_map(|part| match part {
                Part::Time(letter, _) => Some(calendar::resolution(*letter)),
                _ => None,
            })
            .min();
        let calendar = Calendar::default();
        Ok(Self { text: text.into(), parts, calendar, resolution, window: 0..0 })
    }

    /// Sets the zone, the rounding and where the time comes from.
    pub(crate) fn with_calendar(self, calendar: Calendar) -> Self {
        Self { calendar, window: 0..0, ..self }
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether every event gives the same text.
    pub(crate) fn is_constant(&self) -> bool {
        self.parts.iter().all(|part| matches!(part, Part::Text(_)))
    }

    /// Whether a header's text, and not only a time, goes into the expansion.
    #[cfg(feature = "kafka")]
    pub(crate) fn has_header(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Header(_)))
    }

    /// What every expansion starts with.
    pub(crate) fn fixed_start(&self) -> &str {
        match self.parts.first() {
            Some(Part::Text(text)) => text,
            _ => "",
        }
    }

    /// Appends the text for `event` to `out`.
    pub(crate) fn expand(&mut self, event: EventRef<'_>, now_ms: i64, out: &mut String) {
        if let Some(resolution) = self.resolution {
            let millis = self.time_of(event).unwrap_or(now_ms);
            if !self.window.contains(&millis) {
                self.move_window(millis, resolution);
            }
        }
        for part in &self.parts {
            match part {
                Part::Text(text) | Part::Time(_, text) => out.push_str(text),
                Part::Header(name) => out.push_str(event.header(name).unwrap_or_default()),
                Part::Millis => match self.time_of(event).and(event.header(TIMESTAMP)) {
                    Some(text) => out.push_str(text),
                    None => _ = write!(out, "{now_ms}"),
                },
            }
        }
    }

    /// Whether `event` is certain to expand to the same text as `last`, the event that was expanded
    /// most recently.
    #[inline]
    pub(crate) fn repeats(&self, last: EventRef<'_>, event: EventRef<'_>, now_ms: i64) -> bool {
        let same = |name| last.header(name) == event.header(name);
        self.parts.iter().all(|part| match part {
            Part::Text(_) | Part::Time(..) => true,
            Part::Header(name) => same(name.as_str()),
            Part::Millis => same(TIMESTAMP),
        }) && (self.resolution.is_none()
            || self.window.contains(&self.time_of(event).unwrap_or(now_ms)))
    }

    /// How many of `events` lack a time that the template wants from them.
    pub(crate) fn missing_times<'a>(&self, events: impl Iterator<Item = EventRef<'a>>) -> usize {
        let wanted = self.resolution.is_some() && !self.calendar.ignore_header;
        if wanted { events.filter(|&event| timestamp(event).is_none()).count() } else { 0 }
    }

    fn time_of(&self, event: EventRef<'_>) -> Option<i64> {
        timestamp(event).filter(|_| !self.calendar.ignore_header)
    }

    fn move_window(&mut self, millis: i64, resolution: i64) {
        let time = Timestamp::from_millisecond(millis).unwrap_or_default();
        self.window = self.calendar.window(time, resolution);
        let time = self.calendar.round(time);
        for part in &mut self.parts {
            if let Part::Time(letter, text) = part {
                text.clear();
                calendar::format(*letter, &time, text);
            }
        }
    }
}

setting_from_text!(Template, "Text with `%` escapes.");

/// The event's `timestamp` header, if it is a valid time in milliseconds since the epoch.
#[inline]
pub(crate) fn timestamp(event: EventRef<'_>) -> Option<i64> {
    let millis = event.header(TIMESTAMP)?.trim_ascii().parse().ok()?;
    Timestamp::from_millisecond(millis).is_ok().then_some(millis)
}

impl Part {
    /// The part that `text` starts with, and what follows it.
    fn parse(text: &str) -> Result<(Self, &str), String> {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let enclosed = |open, close, also: &str| {
            let (name, rest) = text.strip_prefix(open)?.split_once(close)?;
            let valid = !name.is_empty() && name.chars().all(|c| is_word(c) || also.contains(c));
            valid.then_some((name, rest))
        };
        if let Some((name, rest)) = enclosed("%{", '}', ".-") {
            return Ok((Self::Header(name.into()), rest));
        }
        if let Some((name, rest)) = enclosed("%[", ']', "") {
            return Ok((Self::Text(host_escape(name)?), rest));
        }
        let mut chars = text.chars();
        Ok(match (chars.next(), chars.next()) {
            (Some('%'), Some('%')) => (Self::Text("%".into()), chars.as_str()),
            (Some('%'), Some('t')) => (Self::Millis, chars.as_str()),
            (Some('%'), Some(c)) if is_word(c) => (Self::Time(c, String::new()), chars.as_str()),
            _ => {
                let (first, rest) = text.split_at(text.ceil_char_boundary(1));
                (Self::Text(first.into()), rest)
            }
        })
    }
}

fn host_escape(name: &str) -> Result<String, String> {
    match name.to_ascii_lowercase().as_str() {
        "localhost" => Ok(host::name().into()),
        "fqdn" => Ok(host::fqdn().into()),
        "ip" => (host::address().map(|address| address.to_string()))
            .ok_or_else(|| format!("this host's name, {:?}, has no address", host::name())),
        _ => Err(format!("`%[{name}]` is none of `%[localhost]`, `%[IP]` and `%[FQDN]`")),
    }
}
