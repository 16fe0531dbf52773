//! The timestamps of syslog messages: RFC 3339's, RFC 3164's, and what devices make of them.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::number;
use crate::pattern::local_time::{abbreviation, likely_offset, named_offset};

const MONTHS: [[u8; 3]; 12] = [
    *b"jan", *b"feb", *b"mar", *b"apr", *b"may", *b"jun", *b"jul", *b"aug", *b"sep", *b"oct",
    *b"nov", *b"dec",
];
const WEEKDAYS: [&[u8]; 7] = [b"Mon ", b"Tue ", b"Wed ", b"Thu ", b"Fri ", b"Sat ", b"Sun "];

/// A date without a year is taken to be at most this far ahead.
const MAX_AHEAD: SignedDuration = SignedDuration::from_hours(31 * 24);

/// A timestamp as it is written. It may name a time that does not exist.
pub(super) struct Stamp {
    second: Second,
    millis: u32,
    /// Whether it is written as `2024-03-14 09:26:53`, which applications do and no RFC does.
    pub(super) is_informal: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Second {
    year: Option<i16>,
    month: i8,
    day: i8,
    /// The hour, the minute and the second.
    clock: [i8; 3],
    zone: Zone,
}

#[derive(Clone, Copy, PartialEq)]
enum Zone {
    Unstated,
    /// In seconds east of UTC.
    Offset(i32),
    Abbreviation(&'static str),
}

impl Stamp {
    /// Takes a timestamp off the front of `text`. If there is none, `text` is left anywhere.
    #[inline]
    pub(super) fn take(text: &mut &[u8]) -> Option<Self> {
        match **text {
            [a, b, c, d, b'-', e, f, b'-', g, h, separator @ (b'T' | b't' | b' '), ..] => {
                *text = &text[11..];
                let year = i16::from(pair(a, b)?) * 100 + i16::from(pair(c, d)?);
                let stamp = Self::take_time(text, Some(year), pair(e, f)?, pair(g, h)?)?;
                Some(Self { is_informal: separator == b' ', ..stamp })
            }
            _ => Self::take_with_month_name(text),
        }
    }

    /// Takes `Mar 14 09:26:53`, perhaps after a weekday, and with a year before, inside or after it.
    #[inline]
    fn take_with_month_name(text: &mut &[u8]) -> Option<Self> {
        let mut year = take_year(text);
        if year.is_some() {
            *text = text.strip_prefix(b" ")?;
        } else if text.get(4).is_some_and(u8::is_ascii_alphabetic) {
            *text = WEEKDAYS.iter().find_map(|weekday| text.strip_prefix(*weekday))?;
        }
        let [a, b, c, b' ', ref rest @ ..] = **text else { return None };
        let name = [a, b, c].map(|letter| letter.to_ascii_lowercase());
        let month = MONTHS.iter().position(|month| *month == name)? as i8 + 1;
        let day;
        (day, *text) = match *rest {
            [b' ', ones, b' ', ref rest @ ..] | [ones, b' ', ref rest @ ..] => {
                (pair(b'0', ones)?, rest)
            }
            [tens, ones, b' ', ref rest @ ..] => (pair(tens, ones)?, rest),
            _ => return None,
        };
        if year.is_none()
            && let Some(inner) = take_year(text)
        {
            year = Some(inner);
            *text = text.strip_prefix(b" ")?;
        }
        let mut stamp = Self::take_time(text, year, month, day)?;
        if year.is_none()
            && let Some(mut rest) = text.strip_prefix(b" ")
            && let Some(trailing) = take_year(&mut rest)
        {
            stamp.second.year = Some(trailing);
            *text = rest;
            if stamp.second.zone == Zone::Unstated {
                stamp.second.zone = take_zone(text)?;
            }
        }
        Some(stamp)
    }

    /// Takes `09:26:53`, with any fraction and zone.
    #[inline]
    fn take_time(text: &mut &[u8], year: Option<i16>, month: i8, day: i8) -> Option<Self> {
        let (hour, rest) = match **text {
            [tens, ones, b':', ref rest @ ..] => (pair(tens, ones)?, rest),
            [ones, b':', ref rest @ ..] => (pair(b'0', ones)?, rest),
            _ => return None,
        };
        let [a, b, b':', c, d, ref rest @ ..] = *rest else { return None };
        let clock = [hour, pair(a, b)?, pair(c, d)?];
        *text = rest;
        let mut millis = 0;
        if let [b'.' | b',', fraction @ ..] = rest {
            let digits = fraction.iter().take_while(|c| c.is_ascii_digit()).count();
            millis = number(&fraction[..digits.min(3)])? * [0, 100, 10, 1][digits.min(3)];
            *text = &fraction[digits..];
        }
        let second = Second { year, month, day, clock, zone: take_zone(text)? };
        Some(Self { second, millis, is_informal: false })
    }
}

/// The value of two digits.
#[inline(always)]
fn pair(tens: u8, ones: u8) -> Option<i8> {
    let [tens, ones] = [tens, ones].map(|digit| digit.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| (tens * 10 + ones) as i8)
}

/// Takes a word that is a year from 1970 to 2099.
#[inline]
fn take_year(text: &mut &[u8]) -> Option<i16> {
    let (digits, rest @ ([] | [b' ', ..] | [b':', b' ', ..])) = text.split_at_checked(4)? else {
        return None;
    };
    let year = number(digits).filter(|year| (1970..2100).contains(year))?;
    *text = rest;
    Some(year as i16)
}

/// Takes the zone that follows a time, if one does. Gives `None` for one that cannot be read.
#[inline]
fn take_zone(text: &mut &[u8]) -> Option<Zone> {
    match **text {
        [b'Z' | b'z', ref rest @ ..] => {
            *text = rest;
            Some(Zone::Offset(0))
        }
        [b'+' | b'-', ..] => take_offset(text),
        [b' ', b'+' | b'-', b'0'..=b'9', ..] => {
            *text = &text[1..];
            take_offset(text)
        }
        [b' ', b'A'..=b'Z', b'A'..=b'Z', ..] => take_abbreviation(text),
        _ => Some(Zone::Unstated),
    }
}

/// Takes `+01:00`, `+0100` or `+01`.
#[inline]
fn take_offset(text: &mut &[u8]) -> Option<Zone> {
    let [sign, a, b, ref rest @ ..] = **text else { return None };
    let minutes;
    (minutes, *text) = match *rest {
        [b':', c @ b'0'..=b'5', d, ref rest @ ..] | [c @ b'0'..=b'5', d, ref rest @ ..] => {
            (pair(c, d)?, rest)
        }
        _ => (0, rest),
    };
    let seconds = i32::from(pair(a, b)?) * 3600 + i32::from(minutes) * 60;
    Some(Zone::Offset(if sign == b'-' { -seconds } else { seconds }))
}

/// Takes a blank and a word such as `CET`, unless that word is a host or a tag.
fn take_abbreviation(text: &mut &[u8]) -> Option<Zone> {
    let letters = text[1..].iter().take_while(|c| c.is_ascii_uppercase()).count();
    let (word, mut rest) = text[1..].split_at(letters);
    let known = matches!(rest, [b' ' | b':' | b'+' | b'-', ..]).then(|| abbreviation(word));
    let Some(name) = known.flatten() else {
        // Cisco puts a zone here, and lets its users name it as they like.
        return (!rest.starts_with(b": %")).then_some(Zone::Unstated);
    };
    let is_utc = matches!(name, "UTC" | "GMT");
    let zone = match rest {
        [b'+' | b'-', b'0'..=b'9', ..] if is_utc => take_offset(&mut rest)?,
        [b':', ..] => Zone::Abbreviation(name),
        // Right before a tag the word stands where RFC 3164 has the host, which may be `WEST`.
        [b' ', next @ ..] if is_utc || !super::message::begins_with_tag(next) => {
            Zone::Abbreviation(name)
        }
        _ => return Some(Zone::Unstated),
    };
    *text = rest;
    Some(zone)
}

/// Finds the instants of messages that arrived together. Most differ only in their fractions, so
/// the latest whole second is cached.
pub(super) struct Clock<'a> {
    zone: &'a TimeZone,
    pub(super) now: Timestamp,
    /// The latest second as it was written, and since the epoch.
    latest: Option<(Second, i64)>,
}

impl<'a> Clock<'a> {
    /// A stamp that names no zone is in `zone`.
    pub(super) fn new(zone: &'a TimeZone, now: Timestamp) -> Self {
        Self { zone, now, latest: None }
    }

    /// Milliseconds since the epoch, if the time exists.
    #[inline]
    pub(super) fn millis(&mut self, stamp: &Stamp) -> Option<i64> {
        let seconds = match self.latest {
            Some((latest, seconds)) if latest == stamp.second => seconds,
            _ => self.latest.insert((stamp.second, self.instant(stamp.second)?.as_second())).1,
        };
        Some(seconds * 1000 + i64::from(stamp.millis))
    }

    /// A date without a year is in the latest year that does not put it far ahead.
    fn instant(&self, second: Second) -> Option<Timestamp> {
        if let Some(year) = second.year {
            return self.in_year(second, year);
        }
        let latest = self.now.checked_add(MAX_AHEAD).ok()?;
        let year = self.zone.to_datetime(latest).year();
        let candidates = [year, year - 1].into_iter();
        candidates.filter_map(|year| self.in_year(second, year)).find(|instant| *instant <= latest)
    }

    fn in_year(&self, written: Second, year: i16) -> Option<Timestamp> {
        let Second { month, day, clock: [hour, minute, second], zone, .. } = written;
        // A leap second counts as the second before it.
        let second = if second == 60 { 59 } else { second };
        let local = DateTime::new(year, month, day, hour, minute, second, 0).ok()?;
        let offset = match zone {
            Zone::Unstated => likely_offset(local, self.zone, self.now),
            Zone::Offset(seconds) => Offset::from_seconds(seconds).ok()?,
            Zone::Abbreviation(name) => named_offset(name, local, self.zone)?,
        };
        offset.to_timestamp(local).ok()
    }
}
