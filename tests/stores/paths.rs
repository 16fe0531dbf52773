//! Escapes, and what a header cannot do with them.

use flumix::Event;

use crate::support::{files_in, golden};
use crate::{contents, deliver, embedded, names, site};

#[test]
fn expands_paths_as_flume_did() {
    let this_year = jiff::Zoned::now().with_time_zone(jiff::tz::TimeZone::UTC).year().to_string();
    for mut row in golden::table("bucket-path") {
        let name = row["name"].as_str().unwrap().to_owned();
        let path = row["config"]["hdfs.path"].as_str().unwrap();
        row["config"]["hdfs.path"] = format!("OUT/{path}").into();
        row["body"] = "x".into();
        let site = site(&format!("hdfs.timeZone = UTC\n{}", golden::properties(&row, "")));
        let expected = match name.as_str() {
            // These depend on the machine, and have tests of their own.
            "host-escapes" | "zone-default" | "local-timestamp" => continue,
            "unknown-host-escape" | "round-bad-unit" | "round-value-zero" => {
                assert!(embedded(&site).check().is_err(), "{name}");
                continue;
            }
            // Flume fails on these events for ever.
            "percent-without-timestamp" => "100%",
            "timestamp-not-a-number" => &this_year,
            // Flume moves this event an hour ahead, into the second 01:30.
            "round-first-repeated-hour" => "2023-11-05 01:30:00 -0400 1699162200",
            _ => row["output"].as_str().unwrap(),
        };
        deliver(&site, &[vec![golden::event(&row)]]);
        let expected =
            format!("{}/FlumeData.N", expected.trim_start_matches('/').replace("//", "/"));
        assert_eq!(names(&site), [expected], "{name}");
    }
}

#[test]
fn takes_the_zone_and_the_names_of_the_machine() {
    let site = site("hdfs.path = OUT/%z/%[localhost]\nhdfs.filePrefix = %[fqdn]");
    site.write("in", "x\n");
    let mut command = site.command("agent -f agent.conf --exit-when-done");
    site.spawn(command.env("TZ", "Asia/Tokyo")).wait().succeeded().logged("no `timestamp` header");
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    assert!(names(&site)[0].starts_with(&format!("+0900/{host}/")), "{:?}", names(&site));
}

#[test]
fn the_local_time_replaces_the_header() {
    let site = site("hdfs.path = OUT/%t\nhdfs.useLocalTimeStamp = true");
    let before = jiff::Timestamp::now().as_millisecond();
    let status = deliver(&site, &[vec![Event::new("x").with_header("timestamp", "5")]]);
    assert!(names(&site)[0].split('/').next().unwrap().parse::<i64>().unwrap() >= before);
    assert_eq!(status.counter("EventMissingTimestampCount"), 0);
}

#[test]
fn mixed_buckets_each_keep_their_order() {
    let site = site("hdfs.path = OUT/%H\nhdfs.filePrefix = %{app}/log\nhdfs.timeZone = UTC");
    let event = |n: i64| {
        let event = Event::new(n.to_string()).with_header("app", if n < 6 { "a" } else { "b" });
        event.with_header("timestamp", (n % 2 * 3_600_000 + n).to_string())
    };
    deliver(&site, &[(0..4).map(event).collect(), (4..8).map(event).collect()]);
    assert_eq!(names(&site), ["00/a/log.N", "00/b/log.N", "01/a/log.N", "01/b/log.N"]);
    assert_eq!(contents(&site), ["0\n2\n4\n", "6\n", "1\n3\n5\n", "7\n"]);
}

#[test]
fn no_header_leads_outside_the_root_or_blocks_the_channel() {
    let site = site("hdfs.path = OUT/root/%{a}%{b}\nhdfs.filePrefix = %{prefix}");
    let (long, deep) = ("é".repeat(5000), "d/".repeat(5000));
    let values = ["..", "../..", "/../x", "x/../../y", ".", "a\0b\n", &long, &deep];
    let mut events = vec![Event::new("x").with_header("a", ".").with_header("b", ".")];
    for name in ["a", "prefix"] {
        events.extend(values.map(|value| Event::new("x").with_header(name, value)));
    }
    deliver(&site, std::slice::from_ref(&events));
    assert_eq!(contents(&site).concat().lines().count(), events.len());
    assert_eq!(files_in(&site.path("out")), files_in(&site.path("out/root")));
    assert!(names(&site).contains(&"root/%2E%2E/.N".to_owned()), "{:?}", names(&site));
}

#[test]
fn an_event_whose_folder_is_a_file_is_set_aside() {
    let site = site("hdfs.path = OUT/%{app}");
    site.write("out/_SUCCESS", "");
    let events =
        ["_SUCCESS", "_SUCCESS/x", "web"].map(|app| Event::new(app).with_header("app", app));
    deliver(&site, &[events.into()]);
    assert_eq!(contents(&site), ["", "web\n"]);
    let kept = String::from_utf8_lossy(&crate::support::read_all(&site.path("state"))).into_owned();
    assert_eq!(kept.matches("not a folder").count(), 2, "{kept}");
}
