use jiff::tz::TimeZone;

use crate::pattern::DatePattern;

fn millis(pattern: &str, text: &str, zone: &str) -> Option<i64> {
    DatePattern::new(pattern).unwrap().parse(text.as_bytes(), &TimeZone::get(zone).unwrap())
}

fn instant(text: &str) -> Option<i64> {
    Some(text.parse::<jiff::Timestamp>().unwrap().as_millisecond())
}

#[test]
fn gives_what_flumes_millis_serializer_gave() {
    for (pattern, text, zone, expected) in [
        ("yyyy-MM-dd HH:mm", "2023-11-14 22:13", "UTC", 1699999980000),
        ("dd/MMM/yyyy:HH:mm:ss Z", "14/Nov/2023:22:13:20 +0800", "UTC", 1699971200000),
        ("yyyy-MM-dd HH:mm:ss,SSS", "2023-11-14 22:13:20,123", "Asia/Shanghai", 1699971200123),
        ("M/d/yy h:mm a", "3/5/23 8:09 PM", "UTC", 1678046940000),
        ("MMM dd HH:mm:ss", "Nov 14 22:13:20", "UTC", 974240000000),
    ] {
        assert_eq!(millis(pattern, text, zone), Some(expected), "{pattern}");
    }
}

#[test]
fn reads_each_kind_of_field() {
    for (pattern, text, expected) in [
        ("yyyyMMddHHmmssSSS", "20231114221320007", "2023-11-14T22:13:20.007Z"),
        ("yyMMdd", "991231", "1999-12-31T00:00Z"),
        ("d/M/yy", "1/2/1923", "1923-02-01T00:00Z"),
        ("yyyy-MM-dd'T'HH:mmZZ", "2023-11-14t22:13-03:30", "2023-11-15T01:43Z"),
        ("yyyy-MM-dd HH:mmXXX", "2023-11-14 22:13+01:00", "2023-11-14T21:13Z"),
        ("HH:mm:ss.SSSSSSZ", "01:02:03.5Z", "1970-01-01T01:02:03.5Z"),
        ("EEE, d MMM yyyy H z", "TUESDAY, 4 july 2023 12 PDT", "2023-07-04T19:00Z"),
        ("EEE yyyy-MM-dd", "Mon 2023-07-04", "2023-07-03T00:00Z"),
        ("yyyy.DDD ZZZ", "2024.060 Asia/Tokyo", "2024-02-28T15:00Z"),
        ("h 'o''clock' a", "12 o'clock am", "1970-01-01T00:00Z"),
        ("M月d日 k", "2月29日 24", "2000-02-29T00:00Z"),
    ] {
        assert_eq!(millis(pattern, text, "UTC"), instant(expected), "{pattern}");
    }
}

#[test]
fn refuses_text_that_is_not_a_date() {
    for text in ["2023-02-30", "2023-13-01", "2023-02-03 ", "2023-02-", "", "99999999999-1-1"] {
        assert_eq!(millis("yyyy-MM-dd", text, "UTC"), None, "{text}");
    }
}

#[test]
fn takes_the_first_of_a_repeated_hour_and_refuses_a_skipped_one() {
    let berlin = |text| millis("yyyy-MM-dd HH:mm", text, "Europe/Berlin");
    assert_eq!(berlin("2023-10-29 02:30"), instant("2023-10-29T00:30Z"));
    assert_eq!(berlin("2023-03-26 02:30"), None);
}

#[test]
fn a_time_without_a_date_is_recent() {
    let (pattern, zone) =
        (DatePattern::new("HH:mm").unwrap(), TimeZone::get("Asia/Tokyo").unwrap());
    for (now, text, meant) in [
        ("2026-06-15T12:00+09:00", "11:59", "2026-06-15T11:59+09:00"),
        ("2027-01-01T00:01+09:00", "23:59", "2026-12-31T23:59+09:00"),
        ("2026-06-15T23:59+09:00", "00:01", "2026-06-16T00:01+09:00"),
    ] {
        let read = pattern.parse_recent(text.as_bytes(), &zone, now.parse().unwrap());
        assert_eq!(read, instant(meant), "{text}");
    }
}

#[test]
fn a_live_log_is_read_right_through_both_changes() {
    let (pattern, zone) =
        (DatePattern::new("MMM d HH:mm").unwrap(), TimeZone::get("Europe/Berlin").unwrap());
    for (now, text, meant) in [
        ("2025-10-26T02:15+02:00", "Oct 26 02:14", "2025-10-26T02:14+02:00"),
        ("2025-10-26T02:01+01:00", "Oct 26 02:59", "2025-10-26T02:59+02:00"),
        ("2025-10-26T02:15+01:00", "Oct 26 02:14", "2025-10-26T02:14+01:00"),
        ("2025-03-30T03:31+02:00", "Mar 30 02:30", "2025-03-30T03:30+02:00"),
    ] {
        let read = pattern.parse_recent(text.as_bytes(), &zone, now.parse().unwrap());
        assert_eq!(read, instant(meant), "{text} at {now}");
    }
}

#[test]
fn a_letter_that_cannot_be_read_is_a_config_error() {
    let error = DatePattern::new("yyyy-MM-ddTHH").err().unwrap().to_string();
    assert!(error.contains("`T`") && error.contains("character 11"), "{error}");
    for pattern in ["", "zzzz", "xxxx-ww", "EEE HH:mm"] {
        assert!(DatePattern::new(pattern).is_err(), "{pattern}");
    }
}
