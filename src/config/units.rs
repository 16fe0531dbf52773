//! Value types for settings: durations, sizes and commands.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A time. A plain number is in milliseconds; `250ms`, `5s`, `2m`, `1h` and `7d` work too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Millis(pub Duration);

/// A time. A plain number is in seconds; `250ms`, `5s`, `2m`, `1h` and `7d` work too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seconds(pub Duration);

/// A size. A plain number is in bytes; `64kB` (64,000) and `4MiB` (4 × 1024²) work too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

/// Text as it was written, or the items of an array.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(untagged, expecting = "expected text or a list of texts")]
pub enum TextOrList {
    /// One text, not split.
    Text(String),
    /// The items of an array.
    List(Vec<String>),
}

impl Millis {
    /// This many milliseconds.
    pub const fn new(millis: u64) -> Millis {
        Millis(Duration::from_millis(millis))
    }
}

impl Seconds {
    /// This many seconds.
    pub const fn new(seconds: u64) -> Seconds {
        Seconds(Duration::from_secs(seconds))
    }
}

impl ByteSize {
    /// This many bytes.
    pub const fn new(bytes: u64) -> ByteSize {
        ByteSize(bytes)
    }
}

impl From<Duration> for Millis {
    fn from(duration: Duration) -> Millis {
        Millis(duration)
    }
}

impl From<Duration> for Seconds {
    fn from(duration: Duration) -> Seconds {
        Seconds(duration)
    }
}

/// How a quantity is written. Amounts are in the smallest unit.
struct Scale {
    /// Each unit and its amount, the preferred spellings first.
    units: &'static [(&'static str, u64)],
    plain: u64,
    plain_name: &'static str,
    example: &'static str,
    max: u64,
    max_name: &'static str,
}

const DAY: u64 = 86_400_000;

const MILLIS: Scale = Scale {
    units: &[("d", DAY), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1), ("min", 60_000)],
    plain: 1,
    plain_name: "milliseconds",
    example: "`250ms`, `5s`, `2m`, `1h` or `7d`",
    // The maximum is low enough that adding it to an `Instant` cannot overflow.
    max: 36_525 * DAY,
    max_name: "100 years",
};

const SECONDS: Scale = Scale { plain: 1000, plain_name: "seconds", ..MILLIS };

const BYTES: Scale = Scale {
    units: &[
        ("TiB", 1 << 40),
        ("GiB", 1 << 30),
        ("MiB", 1 << 20),
        ("KiB", 1 << 10),
        ("TB", 1_000_000_000_000),
        ("GB", 1_000_000_000),
        ("MB", 1_000_000),
        ("kB", 1000),
        ("B", 1),
    ],
    plain: 1,
    plain_name: "bytes",
    example: "`64kB` or `4MiB`",
    max: u64::MAX,
    max_name: "16 EiB",
};

impl Scale {
    fn parse(&self, text: &str) -> Option<u128> {
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = match &text[number.len()..] {
            "" => self.plain,
            name => self.units.iter().find(|(unit, _)| unit.eq_ignore_ascii_case(name))?.1,
        };
        let number = number.trim();
        if let Ok(whole) = number.parse::<u128>() {
            return Some(whole.saturating_mul(unit.into()));
        }
        let amount = number.parse::<f64>().ok()? * unit as f64;
        // Rounding to zero would turn many settings off.
        (amount == 0.0 || amount >= 1.0).then_some(amount.round() as u128)
    }

    fn show(&self, amount: u128) -> String {
        let fits = |&&(_, size): &&(&str, u64)| amount > 0 && amount.is_multiple_of(size.into());
        match self.units.iter().find(fits) {
            Some(&(unit, size)) => format!("{}{unit}", amount / u128::from(size)),
            None => amount.to_string(),
        }
    }
}

impl Visitor<'_> for Scale {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a number of {}, or one with a unit such as {}", self.plain_name, self.example)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<u64, E> {
        let amount =
            self.parse(text).ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))?;
        let within = u64::try_from(amount).ok().filter(|&amount| amount <= self.max);
        within.ok_or_else(|| E::custom(format_args!("the most allowed is {}", self.max_name)))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<u64, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<u64, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! quantity {
    ($type:ident, $scale:ident, $from_amount:expr, $to_amount:expr) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any($scale).map($from_amount).map($type)
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&$scale.show($to_amount(&self.0)))
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["integer", "string"], "x-unit": $scale.plain_name })
            }
        }
    };
}

quantity!(Millis, MILLIS, Duration::from_millis, Duration::as_millis);
quantity!(Seconds, SECONDS, Duration::from_millis, Duration::as_millis);
quantity!(ByteSize, BYTES, u64::from, |&bytes| u128::from(bytes));
