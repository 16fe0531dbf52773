//! The times that `event_time` reads, and those that it cannot.

use flumix::interceptor::EventTime;
use flumix::testkit::CollectingSink;
use flumix::{Event, Route};
use jiff::Timestamp;

use crate::faults::agent;

/// Each text's time, or `None` where the event is marked as having none.
async fn read(interceptor: EventTime, texts: &[&str]) -> Vec<Option<String>> {
    let sink = CollectingSink::new();
    let agent = agent(Route::to(["c"]).intercept(interceptor), &sink).start().await.unwrap();
    let events = Vec::from_iter(texts.iter().map(|text| Event::new(text.to_string())));
    agent.sender("r").unwrap().send_batch(events).await.unwrap();
    let status = agent.shutdown().await.status;
    let times = Vec::from_iter(sink.events().iter().map(|event| {
        let millis = event.header("timestamp").unwrap().parse().unwrap();
        let time = Timestamp::from_millisecond(millis).unwrap().to_string();
        event.header("flumix.untimed").is_none().then_some(time)
    }));
    let untimed = times.iter().filter(|time| time.is_none()).count();
    assert_eq!(status.total("events.untimed"), untimed as u64);
    times
}

async fn check(interceptor: EventTime, rows: &[(&str, Option<&str>)]) {
    let (texts, expected): (Vec<_>, Vec<_>) = rows.iter().copied().unzip();
    let found = read(interceptor, &texts).await;
    assert_eq!(Vec::from_iter(found.iter().map(Option::as_deref)), expected);
}

#[actix::test]
async fn a_zone_name_is_its_offset() {
    let named = || EventTime::from_regex(".+").pattern("yyyy-MM-dd HH:mm:ss z");
    let rows = [
        ("2025-01-15 12:00:00 CET", Some("2025-01-15T11:00:00Z")),
        ("2025-11-02 01:30:00 EDT", Some("2025-11-02T05:30:00Z")),
        ("2025-11-02 01:30:00 EST", Some("2025-11-02T06:30:00Z")),
        ("2025-03-09 02:30:00 EST", Some("2025-03-09T07:30:00Z")),
        ("2025-01-15 12:00:00 GMT+05:30", Some("2025-01-15T06:30:00Z")),
        ("2025-01-15 12:00:00 -03", Some("2025-01-15T15:00:00Z")),
        ("2025-01-15 12:00:00 CST", Some("2025-01-15T18:00:00Z")),
        ("2025-01-15 12:00:00 IST", None),
        ("2025-01-15 12:00:00 XYZ", None),
    ];
    check(named().time_zone("UTC"), &rows).await;
    let indian = [("2025-01-15 12:00:00 IST", Some("2025-01-15T06:30:00Z"))];
    check(named().time_zone("Asia/Kolkata"), &indian).await;
}

#[actix::test]
async fn a_time_that_cannot_be_read_is_marked_and_counted() {
    let rows = [
        (" 1700000000 ", Some("2023-11-14T22:13:20Z")),
        ("2025-03-30T02:30:00", Some("2025-03-30T01:30:00Z")),
        ("2025-01-15T12:00:00[Asia/Tokyo]", Some("2025-01-15T03:00:00Z")),
        ("20250115120000", None),
        ("404", None),
        ("soon", None),
        ("", None),
    ];
    check(EventTime::from_regex(".+").time_zone("Europe/Berlin"), &rows).await;
}
