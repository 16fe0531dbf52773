//! The two forms of a syslog timestamp.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::number;

const MONTHS: [&[u8]; 12] = [
    b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec",
];

/// A date without a year is taken to be at most this far ahead.
const MAX_AHEAD: SignedDuration = SignedDuration::from_hours(31 * 24);

/// The length of the timestamp that `text` begins with, going by its shape alone.
#[inline]
pub(super) fn length(text: &[u8]) -> Option<usize> {
    let word_from = |start| Some(start + memchr::memchr(b' ', text.get(start..)?)?);
    match text {
        [b'-', b' ', ..] => Some(1),
        [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, b'T' | b't', ..] => word_from(10),
        [b'A'..=b'Z', _, _, b' ', _, _, b' ', _, _, b':', _, _, b':', ..] => word_from(15),
        [b'A'..=b'Z', _, _, b' ', _, b' ', _, _, b':', _, _, b':', ..] => word_from(14),
        _ => None,
    }
}

/// Parses the timestamps of messages that arrived together. Most differ only in their fractions, so
/// the latest whole second is cached.
pub(super) struct TimestampParser<'a> {
    zone: &'a TimeZone,
    pub(super) now: Timestamp,
    /// The latest stamp, before and after its fraction.
    stamp: (Vec<u8>, Vec<u8>),
    /// The latest stamp, in seconds since the epoch.
    second: Option<i64>,
}

impl<'a> TimestampParser<'a> {
    /// A stamp that names no zone is in `zone`.
    pub(super) fn new(zone: &'a TimeZone, now: Timestamp) -> Self {
        Self { zone, now, stamp: Default::default(), second: None }
    }

    /// Milliseconds since the epoch.
    #[inline]
    pub(super) fn millis(&mut self, stamp: &[u8]) -> Option<i64> {
        let (local, millis, offset) = split(stamp)?;
        if local != self.stamp.0 || !offset.iter().eq(&self.stamp.1) {
            local.clone_into(&mut self.stamp.0);
            offset.clone_into(&mut self.stamp.1);
            let instant = match local[0] {
                b'0'..=b'9' => iso(local, offset, self.zone),
                _ => without_year(local, self.zone, self.now),
            };
            self.second = instant.map(Timestamp::as_second);
        }
        Some(self.second? * 1000 + i64::from(millis))
    }
}

/// The date and time up to the second, the milliseconds, and the offset.
#[inline]
fn split(stamp: &[u8]) -> Option<(&[u8], u32, &[u8])> {
    let length = match stamp {
        [b'0'..=b'9', ..] => 19,
        [_, _, _, _, b'1'..=b'9', b' ', ..] => 14,
        _ => 15,
    };
    let (local, rest) = stamp.split_at_checked(length)?;
    let [b'.', fraction @ ..] = rest else { return Some((local, 0, rest)) };
    let digits = fraction.iter().take_while(|c| c.is_ascii_digit()).count();
    let millis = number(&fraction[..digits.min(3)])? * [0, 100, 10, 1][digits.min(3)];
    Some((local, millis, &fraction[digits..]))
}

/// Parses a local time such as `2023-11-14T22:13:20`, with an offset such as `+01:00`.
fn iso(local: &[u8], offset: &[u8], zone: &TimeZone) -> Option<Timestamp> {
    let (date, [b'T' | b't', time @ ..]) = local.split_at_checked(10)? else { return None };
    let year = number(&date[..4])?;
    let month = number(&date[5..7])?;
    let day = number(&date[8..])?;
    let local = at_time(year as i16, month as i8, day as i8, time)?;
    let (sign, hours, minutes) = match *offset {
        [] => return zone.to_timestamp(local).ok(),
        [b'Z' | b'z'] => return Offset::UTC.to_timestamp(local).ok(),
        [sign @ (b'+' | b'-'), a, b, b':', c, d] | [sign @ (b'+' | b'-'), a, b, c, d] => {
            (sign, number(&[a, b])?, number(&[c, d])?)
        }
        _ => return None,
    };
    let seconds = (hours * 3600 + minutes * 60) as i32;
    let offset = Offset::from_seconds(if sign == b'-' { -seconds } else { seconds }).ok()?;
    offset.to_timestamp(local).ok()
}

/// Parses a time such as `Dec 28 22:14:15`, in the latest year that does not put it far ahead of
/// `now`.
fn without_year(stamp: &[u8], zone: &TimeZone, now: Timestamp) -> Option<Timestamp> {
    let month = MONTHS.iter().position(|month| stamp.starts_with(month))? as i8 + 1;
    let rest = stamp[3..].trim_ascii_start();
    let (day, time) = rest.split_at(memchr::memchr(b' ', rest)?);
    let day = number(day)? as i8;
    let latest = now.checked_add(MAX_AHEAD).ok()?;
    let year = zone.to_datetime(latest).year();
    let in_year = |year| zone.to_timestamp(at_time(year, month, day, &time[1..])?).ok();
    [year, year - 1].into_iter().filter_map(in_year).find(|instant| *instant <= latest)
}

/// Combines a date with a time such as `22:13:20`.
fn at_time(year: i16, month: i8, day: i8, time: &[u8]) -> Option<DateTime> {
    let [h, hh, b':', m, mm, b':', s, ss] = *time else { return None };
    let hour = number(&[h, hh])? as i8;
    let minute = number(&[m, mm])? as i8;
    let second = number(&[s, ss]).filter(|second| *second <= 60)?.min(59) as i8;
    DateTime::new(year, month, day, hour, minute, second, 0).ok()
}
