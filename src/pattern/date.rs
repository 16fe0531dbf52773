//! Joda-Time date patterns, for parsing. `jiff` reads only `strptime`'s, which cannot say how Joda
//! reads short years, zone names and weekdays.

use std::ops::RangeInclusive;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, offset};
use jiff::{Timestamp, ToSpan};

use super::PatternError;
use super::local_time::{likely_offset, named_offset};

const MONTHS: &str =
    "January February March April May June July August September October November December";
const WEEKDAYS: &str = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday";

/// A pattern such as `yyyy-MM-dd HH:mm:ss,SSS`, with English names.
#[derive(Clone)]
pub(crate) struct DatePattern {
    items: Vec<Item>,
}

#[derive(Clone)]
enum Item {
    Literal(char),
    Number {
        field: Field,
        digits: usize,
        range: RangeInclusive<i32>,
    },
    /// A year. If it has exactly two digits, it lies in the hundred years from `earliest`.
    ShortYear {
        digits: usize,
        earliest: i32,
    },
    Fraction {
        digits: usize,
    },
    /// One of the names, whole or as three letters; the first has the value 1.
    Name(Field, Vec<&'static str>),
    Offset,
    ZoneId,
    /// An abbreviation such as `CET`, or what stands in for one: `GMT+03:00` or `+03`.
    ZoneName,
}

#[derive(Clone, Copy)]
enum Field {
    Year,
    Month,
    Day,
    DayOfYear,
    Weekday,
    HalfDay,
    Hour,
    HourOfHalfDay,
    Minute,
    Second,
    Milli,
}

#[derive(Default)]
struct Fields<'a> {
    values: [Option<i32>; Field::Milli as usize + 1],
    zone: Option<TimeZone>,
    abbreviation: Option<&'a str>,
}

impl DatePattern {
    pub(crate) fn new(text: &str) -> Result<Self, PatternError> {
        let chars: Vec<char> = text.chars().collect();
        let run = |at: usize| chars[at..].iter().take_while(|&&c| c == chars[at]).count();
        let mut items = Vec::new();
        let mut at = 0;
        let mut quoted = false;
        let mut letters = Vec::new();
        while let Some(&c) = chars.get(at) {
            let mut length = 1;
            if c == '\'' && run(at) > 1 {
                items.push(Item::Literal(c));
                length = 2;
            } else if c == '\'' {
                quoted = !quoted;
            } else if quoted || !c.is_ascii_alphabetic() {
                items.push(Item::Literal(c));
            } else {
                length = run(at);
                letters.push((c, at + 1));
                let before_number = chars.get(at + length).is_some_and(|&next| {
                    "yYdDehHkKmsS".contains(next) || next == 'M' && run(at + length) <= 2
                });
                items.push(Item::new(c, length, before_number).ok_or_else(|| {
                    let field = c.to_string().repeat(length);
                    let problem = format!("`{field}` cannot be read; put plain text in 'quotes'");
                    PatternError::new(problem, at + 1)
                })?);
            }
            at += length;
        }
        if items.is_empty() {
            return Err(PatternError::new("the date pattern is empty", 1));
        }
        let column = |wanted: &str| letters.iter().find(|l| wanted.contains(l.0)).map(|l| l.1);
        if let Some(weekday) = column("Ee")
            && column("M").and(column("d")).or(column("D")).is_none()
        {
            return Err(PatternError::new("a weekday needs a month and a day too", weekday));
        }
        Ok(Self { items })
    }

    /// Milliseconds since the epoch, if all of `text` is a time that exists. `zone` applies unless
    /// the text names its own. Of a time that occurs twice, this is the first.
    #[cfg(any(test, feature = "java-regex"))]
    pub(crate) fn parse(&self, text: &[u8], zone: &TimeZone) -> Option<i64> {
        self.fields(text, false)?.millis(zone, None)
    }

    /// Like `parse`, for logs as syslog writes them: a field may be padded with blanks, and a date
    /// with no year is the latest that is at most a month after `now`. A time with no date is the
    /// latest that is at most an hour after it. Around a change of daylight saving, the offset is
    /// the [`likely_offset`].
    pub(crate) fn parse_recent(&self, text: &[u8], zone: &TimeZone, now: Timestamp) -> Option<i64> {
        const HOUR_MILLIS: i64 = 3_600_000;
        const MONTH_MILLIS: i64 = 31 * 24 * HOUR_MILLIS;
        let mut fields = self.fields(text, true)?;
        if fields.values[Field::Year as usize].is_some() {
            return fields.millis(zone, Some(now));
        }
        if !fields.has_day() {
            let today = fields.zone.as_ref().unwrap_or(zone).to_datetime(now).date();
            return [1, 0, -1].into_iter().find_map(|shift| {
                let date = today.checked_add(shift.days()).ok()?;
                fields.values[Field::Year as usize] = Some(date.year().into());
                fields.values[Field::DayOfYear as usize] = Some(date.day_of_year().into());
                let latest = now.as_millisecond() + HOUR_MILLIS;
                fields.millis(zone, Some(now)).filter(|&millis| millis <= latest)
            });
        }
        let this_year = i32::from(Offset::UTC.to_datetime(now).year());
        (this_year - 4..=this_year + 1).rev().find_map(|year| {
            fields.values[Field::Year as usize] = Some(year);
            let latest = now.as_millisecond() + MONTH_MILLIS;
            fields.millis(zone, Some(now)).filter(|&millis| millis <= latest)
        })
    }

    fn fields<'a>(&self, mut text: &'a [u8], padded: bool) -> Option<Fields<'a>> {
        let mut fields = Fields::default();
        for item in &self.items {
            if padded && !matches!(item, Item::Literal(_)) {
                text = text.trim_ascii_start();
            }
            item.read(&mut text, &mut fields)?;
        }
        text.is_empty().then_some(fields)
    }
}

impl Item {
    fn new(letter: char, length: usize, before_number: bool) -> Option<Self> {
        let number = |field, digits, range| Self::Number { field, digits, range };
        let name = |field, names: &'static str| Self::Name(field, names.split(' ').collect());
        let year_digits = if before_number { length.min(9) } else { 9 };
        Some(match (letter, length) {
            ('y' | 'Y', 2) => {
                let this_year = Offset::UTC.to_datetime(Timestamp::now()).year();
                Self::ShortYear { digits: year_digits, earliest: i32::from(this_year) - 80 }
            }
            ('y' | 'Y', _) => number(Field::Year, year_digits, 0..=9999),
            ('M', 3..) => name(Field::Month, MONTHS),
            ('M', _) => number(Field::Month, 2, 1..=12),
            ('d', _) => number(Field::Day, 2, 1..=31),
            ('D', _) => number(Field::DayOfYear, 3, 1..=366),
            ('E', _) => name(Field::Weekday, WEEKDAYS),
            ('e', _) => number(Field::Weekday, 1, 1..=7),
            ('a', _) => name(Field::HalfDay, "AM PM"),
            ('H', _) => number(Field::Hour, 2, 0..=23),
            ('k', _) => number(Field::Hour, 2, 1..=24),
            ('K', _) => number(Field::HourOfHalfDay, 2, 0..=11),
            ('h', _) => number(Field::HourOfHalfDay, 2, 1..=12),
            ('m', _) => number(Field::Minute, 2, 0..=59),
            ('s', _) => number(Field::Second, 2, 0..=59),
            ('S', _) => Self::Fraction { digits: length },
            // `X` is Java's own, which syslog's `format.dateFormat` was written for.
            ('Z', ..=2) | ('X', ..=3) => Self::Offset,
            ('Z', _) => Self::ZoneId,
            ('z', ..=3) => Self::ZoneName,
            _ => return None,
        })
    }

    fn read<'a>(&self, text: &mut &'a [u8], fields: &mut Fields<'a>) -> Option<()> {
        let mut set = |field: Field, value| fields.values[field as usize] = Some(value);
        match self {
            Self::Literal(c) => eat(text, c.encode_utf8(&mut [0; 4])).then_some(())?,
            Self::Number { field, digits, range } => {
                set(
                    *field,
                    Some(value(take_digits(text, *digits)?)).filter(|v| range.contains(v))?,
                );
            }
            Self::ShortYear { digits, earliest } => match take_digits(text, *digits)? {
                two @ [_, _] => {
                    set(Field::Year, earliest + (value(two) - earliest).rem_euclid(100))
                }
                whole => set(Field::Year, value(whole)),
            },
            Self::Fraction { digits } => {
                let digits = take_digits(text, *digits)?;
                set(Field::Milli, value(digits.iter().chain(b"00").take(3)));
            }
            Self::Name(field, names) => {
                let mut found = |n: &str| eat(text, n) || n.get(..3).is_some_and(|n| eat(text, n));
                set(*field, (1..).zip(names).find(|(_, name)| found(name))?.0);
            }
            Self::Offset => fields.zone = Some(TimeZone::fixed(take_offset(text)?)),
            Self::ZoneId => {
                let in_id = |b: &&u8| b.is_ascii_alphanumeric() || b"/_+-".contains(b);
                let id = text.split_off(..text.iter().take_while(in_id).count())?;
                fields.zone = Some(TimeZone::get(str::from_utf8(id).ok()?).ok()?);
            }
            Self::ZoneName => {
                let letters = text.iter().take_while(|b| b.is_ascii_alphabetic()).count();
                match (text.split_off(..letters)?, *text) {
                    (b"Z", _) => fields.zone = Some(TimeZone::UTC),
                    (b"" | b"GMT" | b"UTC", [b'+' | b'-', b'0'..=b'9', ..]) => {
                        fields.zone = Some(TimeZone::fixed(take_offset(text)?));
                    }
                    (name, _) => fields.abbreviation = Some(str::from_utf8(name).ok()?),
                }
            }
        }
        Some(())
    }
}

impl Fields<'_> {
    /// Whether anything names a time of year.
    fn has_day(&self) -> bool {
        let fields = [Field::Month, Field::Day, Field::DayOfYear, Field::Weekday];
        fields.into_iter().any(|field| self.values[field as usize].is_some())
    }

    fn millis(&self, default_zone: &TimeZone, now: Option<Timestamp>) -> Option<i64> {
        let get = |field: Field| self.values[field as usize];
        let small = |field, default| get(field).map_or(default, |value| value as i8);
        // Joda puts a date with no year in 2000, so that 29 February is valid.
        let year = get(Field::Year).unwrap_or(if self.has_day() { 2000 } else { 1970 });
        let mut date =
            Date::new(year.try_into().ok()?, small(Field::Month, 1), small(Field::Day, 1)).ok()?;
        if let Some(day) = get(Field::DayOfYear).filter(|_| get(Field::Day).is_none()) {
            date = date.with().day_of_year(day as i16).build().ok()?;
        }
        // A weekday is not checked: it moves the date within its week.
        if let Some(weekday) = get(Field::Weekday) {
            let shift = weekday - i32::from(date.weekday().to_monday_one_offset());
            date = date.checked_add(shift.days()).ok()?;
        }
        let by_halves = (small(Field::HalfDay, 1) - 1) * 12 + small(Field::HourOfHalfDay, 0) % 12;
        let hour = small(Field::Hour, by_halves) % 24;
        let time = Time::new(hour, small(Field::Minute, 0), small(Field::Second, 0), 0).ok()?;
        let local = date.to_datetime(time);
        let offset = self.offset(local, self.zone.as_ref().unwrap_or(default_zone), now)?;
        let millis = i64::from(get(Field::Milli).unwrap_or(0));
        Some(offset.to_timestamp(local).ok()?.as_millisecond() + millis)
    }

    fn offset(&self, local: DateTime, zone: &TimeZone, now: Option<Timestamp>) -> Option<Offset> {
        if let Some(name) = self.abbreviation {
            // For Joda, `CST` is always America's.
            let central = name.eq_ignore_ascii_case("CST").then_some(offset(-6));
            return named_offset(name, local, zone).or(central);
        }
        if let Some(now) = now {
            return Some(likely_offset(local, zone, now));
        }
        match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => Some(offset),
            AmbiguousOffset::Fold { before, .. } => Some(before),
            AmbiguousOffset::Gap { .. } => None,
        }
    }
}

/// Takes `word`, in any case, off the front of `text`.
fn eat(text: &mut &[u8], word: &str) -> bool {
    match text.split_at_checked(word.len()) {
        Some((front, rest)) if front.eq_ignore_ascii_case(word.as_bytes()) => {
            *text = rest;
            true
        }
        _ => false,
    }
}

/// Takes from one to `most` digits.
fn take_digits<'a>(text: &mut &'a [u8], most: usize) -> Option<&'a [u8]> {
    let count = text.iter().take(most).take_while(|b| b.is_ascii_digit()).count();
    text.split_off(..count).filter(|digits| !digits.is_empty())
}

fn value<'a>(digits: impl IntoIterator<Item = &'a u8>) -> i32 {
    digits.into_iter().fold(0, |value, digit| value * 10 + i32::from(digit - b'0'))
}

/// Takes `Z`, or a sign and hours, then perhaps minutes and seconds, with or without colons.
fn take_offset(text: &mut &[u8]) -> Option<Offset> {
    if eat(text, "Z") {
        return Some(Offset::UTC);
    }
    let sign = if eat(text, "-") { -1 } else { eat(text, "+").then_some(1)? };
    let pair = |text: &mut &[u8], limit| {
        take_digits(text, 2).filter(|digits| digits.len() == 2).map(value).filter(|&v| v < limit)
    };
    let mut seconds = pair(text, 24)? * 3600;
    let separator = if text.starts_with(b":") { ":" } else { "" };
    for unit in [60, 1] {
        let mut rest = *text;
        let Some(part) = eat(&mut rest, separator).then(|| pair(&mut rest, 60)).flatten() else {
            break;
        };
        seconds += part * unit;
        *text = rest;
    }
    Offset::from_seconds(sign * seconds).ok()
}
