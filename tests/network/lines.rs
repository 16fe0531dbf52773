//! The netcat and syslog sources.

use std::io::Write;
use std::net::UdpSocket;

use flumix::testkit::CollectingSink;
use flumix::{Agent, Event, channel::Memory, source::MultiportSyslogTcp};
use serde_json::Value;

use crate::support::{Site, golden, wait_until};
use crate::{Collector, LOCAL, connect, exchange, exchange_text, http_request, numbers, port_of};

fn send_datagram(port: u16, bytes: &[u8]) {
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(bytes, ("127.0.0.1", port)).unwrap();
}

fn syslog_events(type_name: &str, row: &Value) -> Vec<Event> {
    let zone = row["tz"].as_str().unwrap_or("UTC");
    let settings = golden::properties(row, "");
    let collector = Collector::new(&format!("type = {type_name}\ntimeZone = {zone}\n{settings}"));
    let input = golden::bytes(row, "input").unwrap();
    match type_name {
        "syslogudp" => send_datagram(collector.port, &input),
        _ => drop(exchange(collector.port, &input)),
    }
    collector.stop()
}

#[test]
fn netcat_answers_as_flume_does() {
    for row in golden::table("netcat") {
        let collector = Collector::new(&format!("type = netcat\n{}", golden::properties(&row, "")));
        let input = golden::bytes(&row, "input").unwrap();
        let expected = match row["name"].as_str().unwrap() {
            // Flume loses lines in these.
            "no-final-newline" | "invalid-utf8" | "channel-full" => {
                let lines =
                    input.strip_suffix(b"\n").unwrap_or(&input).split(|byte| *byte == b'\n');
                let events = Vec::from_iter(lines.map(|line| Event::new(line.to_vec())));
                ("OK\n".repeat(events.len()), events)
            }
            // Flume keeps the CR of a CRLF.
            "crlf" => ("OK\nOK\n".to_owned(), vec![Event::new("a"), Event::new("b\rc")]),
            _ => (row["reply"].as_str().unwrap().to_owned(), golden::events(&row["events"])),
        };
        assert_eq!((exchange_text(collector.port, input), collector.stop()), expected, "{row}");
    }
}

#[test]
fn netcat_has_the_line_end_that_is_set() {
    let input = b"a\rb\r\nc\n\nd\0e";
    let cases = [("cr", &["a", "b", "c", "", "d\0e"][..]), ("nul", &["a\rb\r\nc\n\nd", "e"])];
    for (line_end, expected) in cases {
        let tcp = Collector::new(&format!("type = netcat\nlineEnd = {line_end}"));
        assert_eq!(exchange_text(tcp.port, input), "OK\n".repeat(expected.len()));
        assert_eq!(tcp.stop_for_bodies(), expected);

        let udp = Collector::new(&format!("type = netcatudp\nlineEnd = {line_end}"));
        send_datagram(udp.port, input);
        assert_eq!(udp.stop_for_bodies(), expected);
    }
}

#[test]
fn a_byte_order_mark_and_crlf_give_clean_lines() {
    let text = "\u{feff}1 ਊ\r\n\r\n2 日\r\n";
    let wide = |unit: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(unit));
    for bytes in [text.into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
        let [tcp, udp, http] = ["netcat", "netcatudp", "http\nhandler = lines"]
            .map(|settings| Collector::new(&format!("type = {settings}")));
        let mut client = connect(tcp.port);
        client.set_nodelay(true).unwrap();
        for byte in bytes.chunks(1) {
            client.write_all(byte).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        wait_until("all have come", || tcp.sink.events().len() == 3);
        send_datagram(udp.port, &bytes);
        let mut client = connect(http.port);
        client.write_all(&http_request("POST /", "Connection: close\r\n", &bytes)).unwrap();
        assert!(std::io::read_to_string(client).unwrap().starts_with("HTTP/1.1 200"));
        for collector in [tcp, udp, http] {
            assert_eq!(collector.stop_for_bodies(), ["1 ਊ", "", "2 日"]);
        }
    }
}

/// What a table's row should give, which is what Flume gave unless that is an oddity.
fn expected(type_name: &str, row: &Value) -> Option<Vec<Event>> {
    let recorded = |type_name: &str| golden::events(&row["events"][type_name]);
    let renamed = |event: Event| {
        let rename = |name: &str| match (name, type_name) {
            ("priority" | "Priority", "multiport_syslogtcp") => "Priority".to_owned(),
            ("version" | "Version", "multiport_syslogtcp") => "Version".to_owned(),
            ("Priority" | "Version", _) => name.to_lowercase(),
            _ => name.to_owned(),
        };
        let bare = Event::new(event.body().to_vec());
        event
            .headers()
            .iter()
            .fold(bare, |event, (name, value)| event.with_header(rename(name), value))
    };
    let marked = |event: Event| event.with_header("flume.syslog.status", "Invalid");
    let events = match row["name"].as_str().unwrap() {
        // Only Flume's other parser gets these right.
        "5424-millis-offset"
        | "5424-micros-offset"
        | "5424-one-digit-fraction"
        | "5424-nanos"
        | "5424-ipv6-host"
        | "5424-millis-in-local-zone" => recorded("multiport_syslogtcp"),
        "priority-then-text" => recorded("syslogtcp").into_iter().map(marked).collect(),
        // Flume makes an emergency of these.
        "no-priority" | "empty-priority" | "letters-in-priority" => {
            vec![marked(Event::new(recorded("syslogtcp")[0].body().to_vec()))]
        }
        // Flume drops the time that it cannot read, and leaves no mark.
        "3164-bad-month" => {
            let whole = Event::new(row["input"].as_str().unwrap().trim_end().to_owned());
            vec![marked(whole.with_header("Severity", "5").with_header("Facility", "1"))]
        }
        "no-final-newline" => recorded("syslogudp"),
        "crlf" | "good-then-bad" | "octet-counted" | "invalid-utf8" | "over-event-size"
        | "keep-nil-fields" | "3164-no-host" => return None,
        _ => recorded("syslogtcp"),
    };
    Some(events.into_iter().map(renamed).collect())
}

#[test]
fn syslog_is_parsed_as_flume_does() {
    // The year of a date that has none depends on the day that this runs.
    let yearless = |mut event: Event| {
        let time = event.header("timestamp").map(|millis| millis.parse().unwrap());
        if let Some(time) = time.map(|millis| jiff::Timestamp::from_millisecond(millis).unwrap()) {
            event.headers_mut().insert("timestamp", &time.to_string()[5..]);
        }
        event
    };
    for type_name in ["syslogtcp", "syslogudp", "multiport_syslogtcp"] {
        for row in golden::table("syslog") {
            let Some(expected) = expected(type_name, &row) else { continue };
            let mut events = syslog_events(type_name, &row);
            if type_name == "multiport_syslogtcp" && expected[0].header("timestamp").is_none() {
                let is_marked = events[0].header("flumix.untimed").is_some();
                assert_eq!(events[0].header("timestamp").is_some(), is_marked);
                events[0]
                    .headers_mut()
                    .retain(|name| !["timestamp", "flumix.untimed"].contains(&name));
            }
            let [events, expected] =
                [events, expected].map(|all| Vec::from_iter(all.into_iter().map(yearless)));
            assert_eq!(events, expected, "{type_name} {}", row["name"]);
        }
    }
}

#[test]
fn a_syslog_time_that_does_not_exist_is_marked_and_kept() {
    let messages = ["<13>1 2023-13-14T22:13:20Z web01 m", "<13>Feb 30 22:13:20 web01 m"];
    let collector = Collector::new("type = syslogtcp");
    exchange(collector.port, (messages.join("\n") + "\n").as_bytes());
    let events = collector.stop();
    let found =
        Vec::from_iter(events.iter().map(|it| (it.body(), it.header("flume.syslog.status"))));
    assert_eq!(found, messages.map(|message| (message.as_bytes(), Some("Invalid"))));
}

#[test]
fn syslog_keeps_what_flume_garbles() {
    type BodyAndStatus<'a> = (&'a [u8], Option<&'a str>);
    let expected: [(&str, &[BodyAndStatus<'_>]); _] = [
        ("crlf", &[(b"app: m", None)]),
        (
            "good-then-bad",
            &[
                (b"app - - - m", None),
                (b"garbage", Some("Invalid")),
                (b"<30>loose", Some("Invalid")),
            ],
        ),
        ("octet-counted", &[(b"app - - - body", None)]),
        ("invalid-utf8", &[(b"caf\xe9", None)]),
        (
            "over-event-size",
            &[
                (b"012345678901234", Some("Incomplete")),
                (b"5678901234567890123456789", Some("Invalid")),
                (b"next", None),
            ],
        ),
        ("keep-nil-fields", &[(b"- - app - - - m", None)]),
    ];
    for (name, expected) in expected {
        let row = golden::table("syslog").into_iter().find(|row| row["name"] == name).unwrap();
        let events = syslog_events("syslogtcp", &row);
        let found = events.iter().map(|event| (event.body(), event.header("flume.syslog.status")));
        assert_eq!(Vec::from_iter(found), expected, "{name}");
    }
}

#[test]
fn large_messages_and_datagrams_stay_whole() {
    let body = format!("{}\nmore", "x".repeat(64_000));
    let message = format!("<13>Jan  1 03:04:05 db02 {body}");
    let [tcp, udp, netcat] = ["syslogtcp", "syslogudp", "netcatudp\nremoteAddress = from"]
        .map(|settings| Collector::new(&format!("type = {settings}")));
    exchange(tcp.port, format!("{} {message}", message.len()).as_bytes());
    send_datagram(udp.port, message.as_bytes());
    send_datagram(netcat.port, body.as_bytes());
    assert_eq!([tcp.stop_for_bodies(), udp.stop_for_bodies()], [[body.clone()], [body.clone()]]);
    let events = netcat.stop();
    assert!(events.iter().map(Event::body).eq(body.lines().map(str::as_bytes)));
    assert!(events[1].header("from").unwrap().starts_with("/127.0.0.1:"));
}

#[test]
fn a_stop_delivers_what_waits_in_the_sockets() {
    for type_name in ["syslogtcp", "netcat"] {
        let collector = Collector::blocked(&format!("type = {type_name}"));
        let mut client = connect(collector.port);
        client.set_nodelay(true).unwrap();
        numbers(2000)
            .iter()
            .for_each(|line| client.write_all(format!("{line}\n").as_bytes()).unwrap());
        let bodies = collector.stop_for_bodies();
        assert!(bodies == numbers(2000), "{type_name} delivered {}", bodies.len());
    }
}

#[test]
fn a_line_that_a_stop_cuts_short_is_marked_or_left_unanswered() {
    for (type_name, mark) in [
        ("netcat\nack-every-event = false", "flumix.continues"),
        ("syslogtcp", "flume.syslog.status"),
    ] {
        let collector = Collector::new(&format!("type = {type_name}"));
        let mut client = connect(collector.port);
        client.write_all(b"<13>1 - web01 whole\n<13>1 - web01 ha").unwrap();
        let events = collector.stop();
        let marked = Vec::from_iter(events.iter().map(|event| event.header(mark).is_some()));
        assert_eq!(marked, [false, true], "{type_name}");
    }
    let collector = Collector::new("type = netcat");
    let mut client = connect(collector.port);
    client.write_all(b"one\ntw").unwrap();
    assert_eq!(collector.stop_for_bodies(), ["one"]);
    assert_eq!(std::io::read_to_string(client).unwrap(), "OK\n");
}

#[test]
fn each_datagram_of_a_burst_names_its_own_sender() {
    let collector = Collector::new("type = netcatudp\nremoteAddress = from");
    let senders = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    for sender in (0..100).map(|turn| &senders[turn / 3 % 2]) {
        let own = format!("/{}", sender.local_addr().unwrap());
        sender.send_to(own.as_bytes(), ("127.0.0.1", collector.port)).unwrap();
    }
    let events = collector.stop();
    assert_eq!(events.len(), 100);
    assert!(events.iter().all(|event| event.header("from").unwrap().as_bytes() == event.body()));
}

#[test]
fn a_custom_syslog_format_comes_first() {
    let format = r"timeZone = UTC
        format.regex = <(\\d+)>(?:(\\d) )?(\\S+ at \\S+) \\[(\\w+)\\] (.*)
        format.search = [ ]at[ ]
        format.replace = T
        format.dateFormat = dd.MM.yyyy'T'HH:mm:ss";
    let messages = ["<13>14.11.2023 at 22:13:20 [web01] own", "<14>1 - web02 usual"];
    let usual = Event::new("usual").with_header("host", "web02").with_header("version", "1");
    let own =
        Event::new("own").with_header("host", "web01").with_header("timestamp", "1700000000000");
    let expected = [(own, "13", "5"), (usual, "14", "6")].map(|(event, priority, severity)| {
        event
            .with_header("priority", priority)
            .with_header("Severity", severity)
            .with_header("Facility", "1")
    });
    let tcp = Collector::new(&format!("type = syslogtcp\n{format}"));
    exchange(tcp.port, messages.join("\n").as_bytes());
    assert_eq!(tcp.stop(), expected);
    let udp = Collector::new(&format!("type = syslogudp\n{format}"));
    messages.iter().for_each(|message| send_datagram(udp.port, message.as_bytes()));
    assert_eq!(udp.stop(), expected);

    let broken = Site::with_source(&format!("type = syslogudp\n{LOCAL}\nformat.regex = <(a"));
    broken.check().with_status(1).logged("format.regex");
}

#[test]
fn datagrams_past_the_backlog_are_counted() {
    let collector = Collector::blocked("type = netcatudp");
    wait_until("some are dropped", || {
        (0..3).for_each(|_| send_datagram(collector.port, &[b'x'; 60_000]));
        collector.counter("events.dropped") > 0
    });
    assert!(collector.stop().len() > 30);
}

#[test]
#[cfg(target_os = "linux")]
fn datagrams_that_the_kernel_drops_are_counted() {
    use rustix::process::Signal;
    const SENT: usize = 30_000;
    let site = Site::with_source(&format!("type = netcatudp\n{}", LOCAL));
    let agent = site.start();
    let port = port_of(&agent);
    agent.signal(Signal::STOP);
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", agent.id())).unwrap();
    wait_until("it is frozen", || state().contains(") T "));
    (0..SENT).for_each(|_| send_datagram(port, b"x"));
    agent.signal(Signal::CONT);
    agent.wait_for_log("the kernel dropped ");
    let log = agent.stop().log;
    let dropped = log.split("the kernel dropped ").nth(1).unwrap().split(' ').next().unwrap();
    assert_eq!(site.lines().len() + dropped.parse::<usize>().unwrap(), SENT);
}

#[actix::test]
async fn a_typed_source_tells_its_ports() {
    let source = MultiportSyslogTcp::new([127, 0, 0, 1], [0, 0]).port_header("port");
    let (bound, sink) = (source.bound(), CollectingSink::new());
    let builder = Agent::builder().source("r", source, "c").channel("c", Memory::new());
    let agent = builder.sink("k", sink.clone(), "c").start().await.unwrap();
    let ports = Vec::from_iter(bound.addresses().await.iter().map(|address| address.port()));
    for (index, port) in ports.iter().enumerate() {
        exchange(*port, b"<13>1 - web01 m\n");
        sink.wait_for(index + 1).await;
        assert_eq!(sink.events()[index].header("port"), Some(&*port.to_string()));
    }
    assert_eq!(agent.shutdown().await.delivered, 2);
}
