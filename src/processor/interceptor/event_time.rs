//! The `event_time` interceptor.

use std::ops::Range;

use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::regex::Regex;
use super::{Cost, Interceptor, checked, refused, try_annotate, without};
use crate::codec::JsonFields;
use crate::config::{Build, Validator, defaults};
use crate::event::{Batch, BoxError};
use crate::lifecycle::Monitor;
use crate::metrics::UNTIMED;
use crate::pattern::local_time::{UNTIMED_HEADER, likely_offset};
use crate::pattern::{DatePattern, Zone};

const NO_TIME: &str = "the event has no time that can be read";

/// The times, in milliseconds, that a number with no stated unit is believed to be: from 1974 to
/// 2199. Outside them it is more likely a date such as `20250115120000`, or no time at all.
const PLAUSIBLE_MILLIS: Range<i64> = 126_230_400_000..7_258_118_400_000;

/// Sets a header to the time that the body names, in milliseconds since 1970.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventTime {
    /// The path of the JSON field that holds the time.
    field: Option<String>,
    /// A Java regular expression that finds it instead: its first group, or else its whole match.
    regex: Option<String>,
    /// The time's Joda-Time pattern. A date without a year is taken as the latest that is at most a
    /// month ahead, and a time without a date as the latest that is at most an hour ahead.
    /// Without a pattern, the time is in ISO 8601 or is a number since 1970.
    pattern: Option<String>,
    /// The unit of a time that is a number. By default its size tells, and it must lie from 1974
    /// to 2199.
    unit: Option<TimeUnit>,
    /// The zone of times that name none, such as `Europe/Prague`. The default is the machine's.
    time_zone: Option<String>,
    /// The header's name.
    #[serde_inline_default("timestamp".to_owned())]
    header_name: String,
    /// What becomes of an event whose time is missing or cannot be read.
    #[serde(default)]
    otherwise: MissingTime,
}

/// What a number since 1970 counts.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TimeUnit {
    /// Seconds, perhaps with a fraction.
    Seconds,
    /// Thousandths of a second.
    Millis,
    /// Millionths.
    Micros,
    /// Billionths.
    Nanos,
}

/// What becomes of an event whose time is missing or cannot be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MissingTime {
    /// It gets the header `flumix.untimed=true`, and the present time unless it has a time.
    #[default]
    Now,
    /// It passes unchanged.
    Pass,
    /// It is filtered out.
    Drop,
    /// It becomes a dead letter.
    SetAside,
}

impl EventTime {
    /// Reads the time from the JSON field at `path` into the header `timestamp`.
    pub fn from_field(path: impl Into<String>) -> Self {
        Self { field: Some(path.into()), ..defaults(&[("type", "event_time")]) }
    }

    /// Reads the time from the first group of a Java regular expression.
    #[cfg(feature = "java-regex")]
    pub fn from_regex(regex: impl Into<String>) -> Self {
        Self { field: None, regex: Some(regex.into()), ..Self::from_field("") }
    }

    /// Sets the time's Joda-Time pattern, such as `dd/MMM/yyyy:HH:mm:ss Z`.
    #[must_use]
    pub fn pattern(self, pattern: impl Into<String>) -> Self {
        Self { pattern: Some(pattern.into()), ..self }
    }

    /// Sets what a number counts, rather than go by its size.
    #[must_use]
    pub fn unit(self, unit: TimeUnit) -> Self {
        Self { unit: Some(unit), ..self }
    }

    /// Sets the zone of times that name none.
    #[must_use]
    pub fn time_zone(self, zone: impl Into<String>) -> Self {
        Self { time_zone: Some(zone.into()), ..self }
    }

    /// Sets what becomes of an event whose time is missing or cannot be read.
    #[must_use]
    pub fn otherwise(self, otherwise: MissingTime) -> Self {
        Self { otherwise, ..self }
    }

    fn compile(self, validator: &mut Validator<'_>) -> Option<TimeExtractor> {
        let location = match (self.field, self.regex) {
            (Some(path), None) => Some(TimeLocation::Field(JsonFields::new(vec![path]))),
            (None, Some(text)) => {
                Regex::compile(&text, "regex", validator).map(TimeLocation::Match)
            }
            _ => checked(Err("set either `field` or `regex`"), "", validator),
        };
        let pattern = self.pattern.as_deref().map(DatePattern::new).transpose();
        let pattern = checked(pattern, "pattern", validator);
        let zone = self.time_zone.as_deref().map(Zone::new).transpose();
        let zone = Zone::or_system(checked(zone, "timeZone", validator)?.as_ref());
        let format = TimeFormat { pattern: pattern?, unit: self.unit, zone };
        Some(TimeExtractor {
            location: location?,
            format,
            header: self.header_name,
            otherwise: self.otherwise,
            monitor: None,
        })
    }
}

impl Build<Box<dyn Interceptor>> for EventTime {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        self.compile(validator).map_or_else(refused, |extractor| Box::new(extractor))
    }
}

#[derive(Clone)]
struct TimeExtractor {
    location: TimeLocation,
    format: TimeFormat,
    header: String,
    otherwise: MissingTime,
    monitor: Option<Monitor>,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each interceptor")]
#[derive(Clone)]
enum TimeLocation {
    Field(JsonFields),
    Match(Regex),
}

impl Interceptor for TimeExtractor {
    fn intercept(&mut self, batch: &mut Batch) -> Result<(), BoxError> {
        let now = Timestamp::now();
        let mut missing = Vec::new();
        let mut index = 0;
        try_annotate(batch, |event, headers| {
            let body = event.body();
            let mut millis = None;
            let mut read = |text: &[u8]| millis = self.format.read(text.trim_ascii(), now);
            match &mut self.location {
                TimeLocation::Field(fields) => fields.read(body, |_, text| read(text.as_bytes())),
                TimeLocation::Match(regex) => {
                    if let Some(at) = regex.find(body)? {
                        read(&body[at]);
                    }
                }
            }
            if let Some(millis) = millis {
                headers.set(&self.header, itoa::Buffer::new().format(millis));
            } else {
                missing.push(index);
                if self.otherwise == MissingTime::Now {
                    headers.set(UNTIMED_HEADER, "true");
                }
            }
            index += 1;
            Ok(())
        })?;
        if missing.is_empty() {
            return Ok(());
        }
        match self.otherwise {
            MissingTime::Now => {
                batch.set_missing_header(&self.header, &now.as_millisecond().to_string())
            }
            MissingTime::Pass => {}
            MissingTime::Drop => *batch = without(batch, &missing),
            MissingTime::SetAside => return Err(NO_TIME.into()),
        }
        match &self.monitor {
            Some(monitor) if self.otherwise == MissingTime::Now => {
                monitor.report(UNTIMED, missing.len(), NO_TIME);
            }
            Some(monitor) => monitor.counter(UNTIMED).add(missing.len()),
            None => {}
        }
        Ok(())
    }

    fn attach(&mut self, monitor: &Monitor) {
        self.monitor = Some(monitor.clone());
    }

    fn cost(&self) -> Cost {
        match &self.location {
            TimeLocation::Field(_) => Cost::Linear,
            TimeLocation::Match(regex) => regex.cost(),
        }
    }

    fn fork(&self) -> Option<Box<dyn Interceptor>> {
        Some(Box::new(self.clone()))
    }
}

#[derive(Clone)]
struct TimeFormat {
    pattern: Option<DatePattern>,
    unit: Option<TimeUnit>,
    zone: TimeZone,
}

impl TimeFormat {
    fn read(&self, text: &[u8], now: Timestamp) -> Option<i64> {
        match &self.pattern {
            Some(pattern) => pattern.parse_recent(text, &self.zone, now),
            None => self.number(text).or_else(|| self.iso(text, now)),
        }
    }

    fn number(&self, text: &[u8]) -> Option<i64> {
        let text = str::from_utf8(text).ok()?;
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let whole = i64::try_from(whole.parse::<u64>().ok()?).ok()?;
        let digits = || fraction.bytes().chain(*b"000").map(|digit| i64::from(digit) - 48);
        if !digits().all(|digit| (0..10).contains(&digit)) {
            return None;
        }
        let unit = self.unit.unwrap_or(match whole {
            ..100_000_000_000 => TimeUnit::Seconds,
            100_000_000_000..100_000_000_000_000 => TimeUnit::Millis,
            100_000_000_000_000..100_000_000_000_000_000 => TimeUnit::Micros,
            _ => TimeUnit::Nanos,
        });
        let millis = match unit {
            TimeUnit::Seconds => digits()
                .take(3)
                .try_fold(whole, |sum, digit| sum.checked_mul(10)?.checked_add(digit))?,
            TimeUnit::Millis => whole,
            TimeUnit::Micros => whole / 1_000,
            TimeUnit::Nanos => whole / 1_000_000,
        };
        let is_believed = self.unit.is_some() || PLAUSIBLE_MILLIS.contains(&millis);
        (is_believed && Timestamp::from_millisecond(millis).is_ok()).then_some(millis)
    }

    fn iso(&self, text: &[u8], now: Timestamp) -> Option<i64> {
        let pieces = Pieces::parse(text).ok()?;
        let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        let offset = match pieces.to_numeric_offset() {
            Some(offset) => offset,
            None => {
                let annotated = pieces.to_time_zone().ok()?;
                likely_offset(local, annotated.as_ref().unwrap_or(&self.zone), now)
            }
        };
        Some(offset.to_timestamp(local).ok()?.as_millisecond())
    }
}
