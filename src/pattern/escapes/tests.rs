use super::{Calendar, RoundUnit, Template, Zone};
use crate::event::{Batch, Event};

const NOW: i64 = 1_800_000_000_000;

fn template(text: &str, zone: &str, rounding: Option<(RoundUnit, i8)>) -> Template {
    let calendar = Calendar { zone: Zone::new(zone).ok(), rounding, ignore_header: false };
    Template::new(text).unwrap().with_calendar(calendar)
}

fn expand(template: &mut Template, timestamp: &str) -> String {
    let batch = Batch::from(Event::new("").with_header("timestamp", timestamp));
    let mut out = String::new();
    template.expand(batch.get(0).unwrap(), NOW, &mut out);
    out
}

#[test]
fn an_event_with_no_usable_time_takes_the_present() {
    for timestamp in ["", "2023-11-14", "9223372036854775807"] {
        let text = expand(&mut template("%Y %t", "UTC", None), timestamp);
        assert_eq!(text, format!("2027 {NOW}"));
    }
}

#[test]
fn what_was_expanded_before_changes_nothing() {
    // Around changes of offset: by half an hour, and at one minute past midnight.
    let changes = [("Australia/Lord_Howe", 1_696_087_800), ("America/St_Johns", 1_268_537_460)];
    let mut random = fastrand::Rng::with_seed(1);
    for (zone, change) in changes.into_iter().chain([("UTC", 0)]) {
        for text in ["%d %H %z", "%H:%M", "%s"] {
            for rounding in [None, Some((RoundUnit::Minute, 7)), Some((RoundUnit::Hour, 2))] {
                let mut used = template(text, zone, rounding);
                for _ in 0..200 {
                    let time = (change * 1000 + random.i64(-1_000_000..1_000_000)).to_string();
                    let fresh = expand(&mut template(text, zone, rounding), &time);
                    assert_eq!(expand(&mut used, &time), fresh, "{text} in {zone} at {time}");
                }
            }
        }
    }
}

#[test]
fn rounding_keeps_the_offset_in_the_repeated_hour() {
    let mut template = template("%H%M%z", "Europe/Berlin", Some((RoundUnit::Minute, 10)));
    assert_eq!(expand(&mut template, "1761437640000"), "0210+0200");
    assert_eq!(expand(&mut template, "1761441240000"), "0210+0100");
}
