//! Times as the escapes show them: in a zone, rounded down, and with English names.

use std::fmt::Write;
use std::ops::Range;

use jiff::tz::{Offset, OffsetConflict, TimeZone};
use jiff::{Timestamp, Zoned};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Java's three-letter zone names that the zone database lacks.
const JAVA_ZONES: &str = "ACT=Australia/Darwin AET=Australia/Sydney \
    AGT=America/Argentina/Buenos_Aires ART=Africa/Cairo AST=America/Anchorage \
    BET=America/Sao_Paulo BST=Asia/Dhaka CAT=Africa/Harare CNT=America/St_Johns \
    CST=America/Chicago CTT=Asia/Shanghai EAT=Africa/Addis_Ababa ECT=Europe/Paris \
    IET=America/Indiana/Indianapolis IST=Asia/Kolkata JST=Asia/Tokyo MIT=Pacific/Apia \
    NET=Asia/Yerevan NST=Pacific/Auckland PLT=Asia/Karachi PNT=America/Phoenix \
    PRT=America/Puerto_Rico PST=America/Los_Angeles SST=Pacific/Guadalcanal VST=Asia/Ho_Chi_Minh";

/// How an event's time is found and shown.
#[derive(Clone, Debug, Default)]
pub(crate) struct Calendar {
    /// If unset, the system's.
    pub(crate) zone: Option<Zone>,
    /// Lowers this field to a multiple of the number, and zeroes the smaller ones.
    pub(crate) rounding: Option<(RoundUnit, i8)>,
    /// Whether the clock is used even for an event that has a `timestamp`.
    pub(crate) ignore_header: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RoundUnit {
    /// Seconds of the minute.
    #[default]
    Second,
    /// Minutes of the hour.
    Minute,
    /// Hours of the day.
    Hour,
}

impl Calendar {
    fn zone(&self) -> TimeZone {
        Zone::or_system(self.zone.as_ref())
    }

    /// The range of milliseconds around `time` in which the local time is the same, at a precision
    /// of `resolution` seconds.
    pub(super) fn window(&self, time: Timestamp, resolution: i64) -> Range<i64> {
        let millis = time.as_millisecond();
        let zone = self.zone();
        let start = millis - millis.rem_euclid(resolution * 1000);
        let window = start..start + resolution * 1000;
        let offset = |millis| Timestamp::from_millisecond(millis).map(|it| zone.to_offset(it)).ok();
        let regular = start >= 0
            && offset(window.start) == offset(window.end - 1)
            && i64::from(zone.to_offset(time).seconds()) % resolution == 0;
        if regular { window } else { millis..millis + 1 }
    }

    pub(super) fn round(&self, time: Timestamp) -> Zoned {
        let time = time.to_zoned(self.zone());
        let Some((unit, step)) = self.rounding else { return time };
        let lower = |field: i8| field - field % step.max(1);
        let (hour, minute, second) = match unit {
            RoundUnit::Second => (time.hour(), time.minute(), lower(time.second())),
            RoundUnit::Minute => (time.hour(), lower(time.minute()), 0),
            RoundUnit::Hour => (lower(time.hour()), 0, 0),
        };
        // In the repeated hour, a time keeps its own offset. One that is rounded into the skipped
        // hour moves forward by that hour, as in Java.
        let local = time.date().at(hour, minute, second, 0);
        let rounded = OffsetConflict::PreferOffset.resolve(local, time.offset(), self.zone());
        rounded.and_then(|rounded| rounded.later()).unwrap_or(time)
    }
}

/// For how many seconds the escape `letter` stays the same. The most is 15 minutes, since zone
/// offsets are multiples of that.
pub(super) fn resolution(letter: char) -> i64 {
    match letter {
        'c' | 's' | 'S' => 1,
        'M' => 60,
        _ => 900,
    }
}

/// Appends the escape `letter`. One that Flume does not know gives nothing.
pub(super) fn format(letter: char, time: &Zoned, out: &mut String) {
    let month = time.month();
    let day = time.day();
    let short_year = time.year().rem_euclid(100);
    let _ = match letter {
        'a' | 'A' | 'b' | 'B' | 'd' | 'H' | 'I' | 'j' | 'm' | 'M' | 'p' | 'S' | 'Y' | 'z' => {
            write!(out, "{}", time.strftime(&[b'%', letter as u8]))
        }
        'c' => write!(out, "{}", time.strftime("%a %b %-d %H:%M:%S %Y")),
        'D' => write!(out, "{month:02}/{day:02}/{short_year:02}"),
        'e' => write!(out, "{day}"),
        'k' => write!(out, "{}", time.hour()),
        'l' => write!(out, "{}", time.strftime("%-I")),
        'n' => write!(out, "{month}"),
        's' => write!(out, "{}", time.timestamp().as_second()),
        'y' => write!(out, "{short_year:02}"),
        _ => Ok(()),
    };
}

/// A time zone as Java names it: `Europe/Berlin`, `GMT+8`, `GMT-03:30` or `PST`.
#[derive(Clone)]
pub(crate) struct Zone {
    name: String,
    rules: TimeZone,
}

impl Zone {
    pub(crate) fn new(name: &str) -> Result<Self, String> {
        let listed = (JAVA_ZONES.split(' ').filter_map(|pair| pair.split_once('=')))
            .find_map(|(short, long)| short.eq_ignore_ascii_case(name).then_some(long));
        let rules = (Self::offset(name).map(TimeZone::fixed))
            .or_else(|| TimeZone::get(listed.unwrap_or(name)).ok())
            .ok_or("this is no time zone; write one like `Europe/Berlin`, `UTC` or `GMT+8`")?;
        Ok(Self { name: name.into(), rules })
    }

    /// The rules of `zone`, or else those of the machine's zone.
    pub(crate) fn or_system(zone: Option<&Self>) -> TimeZone {
        zone.map_or_else(TimeZone::system, |zone| zone.rules.clone())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.name
    }

    fn offset(name: &str) -> Option<Offset> {
        let (sign, digits) =
            match name.to_ascii_uppercase().strip_prefix("GMT")?.split_at_checked(1)? {
                ("+", digits) => (1, digits.replace(':', "")),
                ("-", digits) => (-1, digits.replace(':', "")),
                _ => return None,
            };
        let number = i32::from(digits.parse::<u16>().ok()?);
        let (hours, minutes) =
            if digits.len() > 2 { (number / 100, number % 100) } else { (number, 0) };
        if hours >= 24 || minutes >= 60 {
            return None;
        }
        Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok()
    }
}

setting_from_text!(Zone, "A time zone, such as `Europe/Berlin` or `GMT+8`.");
