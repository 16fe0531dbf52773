//! Turns the local times that logs hold into instants: zone abbreviations, and the hours that
//! daylight saving repeats or skips.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

/// The header on an event whose `timestamp` is not its own time, because it named none.
pub(crate) const UNTIMED_HEADER: &str = "flumix.untimed";

/// The abbreviations that are in use for one offset only, with that offset in minutes.
const ABBREVIATIONS: [(&[&str], i32); 26] = [
    (&["HST"], -600),
    (&["AKST", "HDT"], -540),
    (&["PST", "AKDT"], -480),
    (&["MST", "PDT"], -420),
    (&["MDT"], -360),
    (&["EST", "CDT"], -300),
    (&["EDT"], -240),
    (&["NST"], -210),
    (&["ADT", "BRT"], -180),
    (&["NDT"], -150),
    (&["UTC", "UT", "GMT", "WET"], 0),
    (&["CET", "MET", "MEZ", "BST", "WEST", "WAT"], 60),
    (&["CEST", "MEST", "MESZ", "EET", "SAST", "CAT"], 120),
    (&["EEST", "MSK", "EAT", "IDT"], 180),
    (&["IRST"], 210),
    (&["PKT"], 300),
    (&["NPT"], 345),
    (&["WIB", "ICT"], 420),
    (&["HKT", "SGT", "AWST", "WITA"], 480),
    (&["JST", "KST", "WIT"], 540),
    (&["ACST"], 570),
    (&["AEST"], 600),
    (&["ACDT"], 630),
    (&["AEDT"], 660),
    (&["NZST"], 720),
    (&["NZDT"], 780),
];

/// The abbreviations that stand for different offsets in different countries.
const SHARED_ABBREVIATIONS: [&str; 5] = ["CST", "IST", "AST", "GST", "SST"];

/// The known zone abbreviation that `word` spells, in capitals.
pub(crate) fn abbreviation(word: &[u8]) -> Option<&'static str> {
    let names = ABBREVIATIONS.iter().flat_map(|(names, _)| *names).chain(&SHARED_ABBREVIATIONS);
    names.copied().find(|name| name.as_bytes() == word)
}

/// The offset that an abbreviation such as `CEST` stands for. If `zone` uses that abbreviation
/// within half a year of `local`, its meaning there applies, which settles `CST` and `IST`.
pub(crate) fn named_offset(name: &str, local: DateTime, zone: &TimeZone) -> Option<Offset> {
    let about = zone.to_timestamp(local).ok()?;
    let in_zone = [0, -1, 1, -182, 182].into_iter().find_map(|days| {
        let info =
            zone.to_offset_info(about.checked_add(SignedDuration::from_hours(24 * days)).ok()?);
        info.abbreviation().eq_ignore_ascii_case(name).then(|| info.offset())
    });
    in_zone.or_else(|| {
        let is_listed = |names: &[&str]| names.iter().any(|it| it.eq_ignore_ascii_case(name));
        let (_, minutes) = ABBREVIATIONS.iter().find(|(names, _)| is_listed(names))?;
        Offset::from_seconds(minutes * 60).ok()
    })
}

/// The offset of a clock in `zone` that showed `local`, in a log that is being read at `now`.
///
/// A time in the repeated hour is its second occurrence if that is within half an hour of `now`,
/// and otherwise its first. A time in the skipped hour is from a clock that has not moved yet.
pub(crate) fn likely_offset(local: DateTime, zone: &TimeZone, now: Timestamp) -> Offset {
    match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => offset,
        AmbiguousOffset::Gap { before, .. } => before,
        AmbiguousOffset::Fold { before, after } => {
            let reach = before.duration_since(after) / 2;
            let is_recent = |second: Timestamp| now.duration_since(second).abs() < reach;
            if after.to_timestamp(local).is_ok_and(is_recent) { after } else { before }
        }
    }
}
