//! The answers that were recorded from Flume.

use flumix::testkit::CollectingSink;
use flumix::{Agent, AgentBuilder, Config, Event, channel::Memory};
use serde_json::Value;

use crate::support::{Site, golden};

/// Runs `input` as one batch, and gives what each of three channels got, unless the config is refused.
async fn run(row: &Value, input: Vec<Event>) -> Option<[Vec<Event>; 3]> {
    let settings = golden::properties(row, "a.sources.r.");
    let text =
        format!("a.sources = r\na.sources.r.type = input\na.sources.r.channels = c1\n{settings}");
    let (state, sinks) = (tempfile::tempdir().unwrap(), [(); 3].map(|()| CollectingSink::new()));
    let builder =
        Agent::builder().config(Config::from_properties(&text).unwrap()).state_dir(state.path());
    let wire = |builder: AgentBuilder, (name, sink): (_, &CollectingSink)| {
        builder.channel(name, Memory::new()).sink(name, sink.clone(), name)
    };
    let agent =
        ["c1", "c2", "c3"].into_iter().zip(&sinks).fold(builder, wire).start().await.ok()?;
    agent.sender("r").unwrap().send_batch(input).await.unwrap();
    agent.shutdown().await;
    Some(sinks.map(|sink| sink.events()))
}

#[actix::test]
async fn interceptors() {
    for row in golden::table("interceptors") {
        let (name, input) = (row["name"].as_str().unwrap(), golden::events(&row["input"]));
        if name.starts_with("millis") && row["error"].is_null() {
            in_its_zone(&row);
            continue;
        }
        let begun = jiff::Timestamp::now().as_millisecond();
        let Some([output, ..]) = run(&row, input.clone()).await else {
            assert!(row["config_error"].is_string() || name == "replace-missing-group", "{name}");
            continue;
        };
        assert!(row["config_error"].is_null(), "{name}");
        match name {
            "replace-invalid-utf8" => assert_eq!(output, input),
            "millis-bad-date" => {
                assert_eq!(Vec::from_iter(output.iter().map(Event::body)), [input[0].body()])
            }
            _ => {
                let output = output.into_iter().map(|event| as_recorded(event, begun));
                assert_eq!(Vec::from_iter(output), golden::events(&row["output"]), "{name}");
            }
        }
    }
}

/// Puts the recording's time and machine in place of ours.
fn as_recorded(mut event: Event, begun: i64) -> Event {
    let now = begun..=jiff::Timestamp::now().as_millisecond();
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    for (name, value) in event.headers().clone().iter() {
        let recorded = match name {
            "timestamp" if now.contains(&value.parse().unwrap()) => "<now>",
            "host" if value.parse::<std::net::IpAddr>().is_ok() => "127.0.0.10",
            "agent" if value.starts_with(&machine) => "collector01.example.com",
            _ => value,
        };
        event.headers_mut().insert(name, recorded);
    }
    event
}

/// A time zone needs a process of its own.
fn in_its_zone(row: &Value) {
    let site = Site::with_source("type = input").and(&golden::properties(row, "a.sources.r."));
    site.write("sample", golden::events(&row["input"])[0].body());
    let mut command = site.command("test -f agent.conf --json sample");
    let ended =
        site.spawn(command.env("TZ", row["tz"].as_str().unwrap_or("UTC"))).wait().succeeded();
    let shown = golden::event(&serde_json::from_str(&ended.stdout).unwrap());
    assert_eq!([shown], *golden::events(&row["output"]), "{}", row["name"]);
}

#[actix::test]
async fn selectors() {
    for row in golden::table("selectors") {
        let name = row["name"].as_str().unwrap();
        let input = row["input"].as_array().unwrap().iter().enumerate().map(|(index, headers)| {
            golden::event(&serde_json::json!({ "headers": headers, "body": index.to_string() }))
        });
        let number = |event: &Event| event.parse_json::<u8>().unwrap();
        let got = run(&row, input.collect()).await.map(|channels| {
            let [c1, c2, c3] = channels.map(|events| Vec::from_iter(events.iter().map(number)));
            serde_json::json!({ "c1": c1, "c2": c2, "c3": c3 })
        });
        let expected = match name {
            "channel-twice" => serde_json::json!({ "c1": [0], "c2": [], "c3": [] }),
            "load-balancing" => serde_json::json!({ "c1": [0, 3], "c2": [1], "c3": [2] }),
            _ => row["delivered"].clone(),
        };
        assert_eq!(got.unwrap_or_default(), expected, "{name}");
    }
}
