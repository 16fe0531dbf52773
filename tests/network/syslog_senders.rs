//! Syslog as devices, relays and logging libraries send it.

use std::io::Write;
use std::net::UdpSocket;

use flumix::Event;
use jiff::Timestamp;

use crate::support::wait_until;
use crate::{Collector, connect, exchange};

fn receive(settings: &str, message: &str) -> Event {
    let collector = Collector::new(&format!("type = syslogtcp\ntimeZone = UTC\n{settings}"));
    exchange(collector.port, message.as_bytes());
    let [event] = collector.stop().try_into().unwrap();
    event
}

/// The event's time in UTC, its host, its status and its body, with a `|` between them.
fn summary(event: &Event) -> String {
    let time = event.header("timestamp").map(|millis| millis.parse().unwrap());
    let time = time.map(|millis| Timestamp::from_millisecond(millis).unwrap().to_string());
    let [host, status] = ["host", "flume.syslog.status"].map(|it| event.header(it).unwrap_or(""));
    format!("{}|{host}|{status}|{}", time.unwrap_or_default(), event.body().escape_ascii())
}

/// Each row is a message and the end of its summary, which leaves out a year that it does not name.
fn check(settings: &str, rows: &[(&str, &str)]) {
    for (message, expected) in rows {
        let found = summary(&receive(settings, message));
        let skipped = if expected.starts_with('-') { 4 } else { 0 };
        assert_eq!(found.get(skipped..), Some(*expected), "{message}");
    }
}

#[test]
fn a_year_is_read_wherever_it_stands() {
    let expected = "2024-03-14T09:26:53Z|edge-sw7||port 12 is down";
    for stamp in [
        "Mar 14 09:26:53 2024",
        "Mar 14 2024 09:26:53",
        "2024 Mar 14 09:26:53",
        "Thu Mar 14 09:26:53 2024",
        "Mar 14 10:26:53 CET 2024",
        "Mar 14 10:26:53 2024 CET",
        "MAR 14 2024 9:26:53",
        "Mar 14 2024 17:26:53+08:00",
        " Mar 14 2024 12:26:53 GMT+03:00",
        "2024-03-14T10:26:53,000+01",
    ] {
        check("", &[(&format!("<188>{stamp} edge-sw7 port 12 is down"), expected)]);
    }
}

#[test]
fn cisco_devices_give_their_time_and_host() {
    check(
        "",
        &[
            ("<187>412: Mar 14 09:26:53.000: %LINK-3: up", "-03-14T09:26:53Z|||%LINK-3: up"),
            ("<187>412: r1: 07: *Mar  1 09:26:53.5 CET: %L: up", "-03-01T08:26:53.5Z|r1||%L: up"),
            ("<189>: 2024 Mar 14 09:26:53 UTC: %ETH: up", "2024-03-14T09:26:53Z|||%ETH: up"),
            ("<166>Mar 14 2024 09:26:53 fw-lab : %ASA: x", "2024-03-14T09:26:53Z|fw-lab||%ASA: x"),
            ("<166>Mar 14 2024 09:26:53: %ASA: x", "2024-03-14T09:26:53Z|||%ASA: x"),
            ("<189>2024-03-14 09:26:53 hw1 %%01SHELL: x", "2024-03-14T09:26:53Z|hw1||%%01SHELL: x"),
        ],
    );
    assert_eq!(receive("", "<187>412: Mar 14 09:26:53: %L: up").header("sequence"), Some("412"));
}

#[test]
fn a_word_is_the_host_only_if_it_can_be_nothing_else() {
    for (rest, expected) in [
        ("app[12]: m", "||app[12]: m"),
        ("app:worker m", "||app:worker m"),
        ("CRON: m", "||CRON: m"),
        ("INFO started", "||INFO started"),
        ("last message repeated 3 times", "||last message repeated 3 times"),
        ("Message forwarded from aix1: su: m", "aix1||su: m"),
        ("relay/web01 su: m", "relay/web01||su: m"),
        ("fe80:: su: m", "fe80::||su: m"),
        ("WEST su: m", "WEST||su: m"),
        ("UTC su: m", "||su: m"),
    ] {
        let message = format!("<13>Mar 14 09:26:53 {rest}");
        check("", &[(&message, &format!("-03-14T09:26:53Z|{expected}"))]);
    }
    check(
        "",
        &[
            ("<13>2023-11-14 22:13:20,123 root said", "2023-11-14T22:13:20.123Z|||root said"),
            ("<13>app: Mar 14 09:26:53: m", "||Invalid|<13>app: Mar 14 09:26:53: m"),
        ],
    );
}

#[test]
fn a_zone_that_cannot_be_told_gives_no_time() {
    for zone in ["CST", "IST", "OURS"] {
        let message = format!("<187>1: Mar 14 2024 09:00:00 {zone}: %L: up");
        check("", &[(&message, &format!("||Invalid|{message}"))]);
    }
    let message = "<187>1: Mar 14 2024 09:00:00 CST: %L: up";
    check("timeZone = Asia/Shanghai", &[(message, "2024-03-14T01:00:00Z|||%L: up")]);
    check("timeZone = GMT+8", &[("<1>Mar 14 2024 09:00:00 h m", "2024-03-14T01:00:00Z|h||m")]);
}

#[test]
fn a_time_that_does_not_fit_the_custom_format_is_marked() {
    let format = "format.regex = <(1)>()(.+?) (web) (.*)\nformat.dateFormat = dd.MM.yyyy";
    check(format, &[("<1>31.02.2024 web m", "||Invalid|<1>31.02.2024 web m")]);
}

#[test]
fn a_message_without_a_priority_gets_no_severity() {
    let event = receive("", "Mar 14 2024 09:26:53 db02 su: m");
    assert_eq!(
        summary(&event),
        "2024-03-14T09:26:53Z|db02|Invalid|Mar 14 2024 09:26:53 db02 su: m"
    );
    assert_eq!(["Severity", "Facility", "priority"].map(|name| event.header(name)), [None; 3]);
}

#[test]
fn a_byte_order_mark_hides_no_header() {
    for message in ["\u{feff}<13>1 - h m\r\n", "<13>\u{feff}1 - h m", "\u{feff}11 <13>1 - h m"] {
        check("", &[(message, "|h||m")]);
    }
}

#[test]
fn a_nul_ends_a_message_at_once() {
    let collector = Collector::new("type = syslogtcp");
    let mut client = connect(collector.port);
    client.write_all(b"<12>stock is low\0<11>payment failed\0<11>trace\n  line 1\n\0").unwrap();
    wait_until("all have come", || collector.sink.events().len() == 3);
    let expected = ["<12>stock is low", "<11>payment failed", "<11>trace\n  line 1"];
    assert_eq!(collector.stop_for_bodies(), expected);

    let collector = Collector::new("type = syslogudp");
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.send_to(b"<12>1 - h low\r\n\0", ("127.0.0.1", collector.port)).unwrap();
    assert_eq!(collector.stop_for_bodies(), ["low"]);
}

#[test]
fn a_nul_is_text_from_a_sender_that_ends_with_lf() {
    let collector = Collector::new("type = syslogtcp");
    exchange(collector.port, b"<1>1 - h a\n<1>1 - h b\0c\n<1>1 - h d\0<1>1 - h e\n");
    assert_eq!(collector.stop_for_bodies(), ["a", "b\0c", "d", "e"]);
}
