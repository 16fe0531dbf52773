//! Reloads from the library, beside components that were built in code.

use std::sync::Barrier;

use flumix::sink::SinkContext;
use flumix::testkit::CollectingSink;
use flumix::{Agent, AgentError, Batch, BoxError, Config, Event, Sink, Types};
use parking_lot::Mutex;

use crate::support::until;

fn config(channels: &str, more: &str) -> Config {
    let text = format!(
        "a.sources = r\na.sources.r.type = input\na.channels = {channels}\na.sources.r.channels = {channels}
        a.channels.c.type = memory\na.channels.d.type = memory\n{more}"
    );
    Config::from_properties(&text).unwrap()
}

#[actix::test]
async fn a_sender_and_a_sink_from_code_outlive_a_reload() {
    let sink = CollectingSink::new();
    let builder = Agent::builder().config(config("c", "")).sink("k", sink.clone(), "c");
    let agent = builder.start().await.unwrap();
    let sender = agent.sender("r").unwrap();
    sender.send(Event::new("before")).await.unwrap();

    let tagged = "a.sources.r.interceptors = i\na.sources.r.interceptors.i.type = static";
    assert_eq!(agent.reload(config("c", tagged)).await.unwrap().to_string(), "adjusted source r");
    let refused = agent.reload(config("d", "")).await.unwrap_err();
    assert!(
        matches!(refused, AgentError::Channel { .. }) && refused.to_string().contains("sink k")
    );
    sender.send_safe(Event::new("after")).await.unwrap();
    assert_eq!(
        sink.events(),
        [Event::new("before"), Event::new("after").with_header("key", "value")]
    );
}

#[actix::test]
async fn with_no_state_folder_a_removed_channel_stays_open_for_its_events() {
    let agent = Agent::builder().config(config("c", "")).start().await.unwrap();
    agent.sender("r").unwrap().send(Event::new("waiting")).await.unwrap();
    agent.reload(config("d", "")).await.unwrap();
    assert_eq!(crate::counter(&agent, "c", "ChannelSize"), 1);

    agent
        .reload(config("c", "a.sinks = k\na.sinks.k.type = null\na.sinks.k.channel = c"))
        .await
        .unwrap();
    let report = agent.shutdown().await;
    assert_eq!((report.delivered, report.undelivered), (1, 0));
    assert!(matches!(agent.reload(config("c", "")).await, Err(AgentError::Stopped)));
}

#[actix::test]
async fn a_sink_waits_for_a_predecessor_that_is_stuck_but_not_under_another_name() {
    static CALLS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    static KERNEL: Barrier = Barrier::new(2);

    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }

    impl Sink for Versioned {
        async fn open(&mut self, _: &SinkContext) -> Result<(), BoxError> {
            CALLS.lock().push(format!("{} opens", self.version));
            Ok(())
        }

        async fn write(&mut self, _: &Batch) -> Result<(), BoxError> {
            CALLS.lock().push(format!("{} writes", self.version));
            if self.version == 1 {
                KERNEL.wait();
            }
            CALLS.lock().push(format!("{} has written", self.version));
            Ok(())
        }
    }

    let with = |name: &str, version: u32| {
        let keys = format!("type = versioned\nchannel = c\nversion = {version}");
        let keys = crate::support::prefixed(&format!("a.sinks.{name}."), &keys);
        config("c", &format!("a.sinks = {name}\n{keys}"))
    };
    let builder = Agent::builder().types(Types::default().sink::<Versioned>("versioned"));
    let agent = builder.config(with("k", 1)).stop_timeout(crate::SECOND).start().await.unwrap();
    let has = |call: &str| CALLS.lock().iter().any(|it| it == call);
    agent.sender("r").unwrap().send(Event::new("one")).await.unwrap();
    until("it is stuck", || has("1 writes")).await;

    agent.reload(with("other", 2)).await.unwrap();
    until("the other one runs", || has("2 opens")).await;
    agent.reload(with("k", 3)).await.unwrap();
    let fault = || agent.status().sink("k").unwrap().fault.clone().unwrap_or_default();
    until("it says why it waits", || fault().contains("which is stuck")).await;
    assert!(!has("3 opens"));

    KERNEL.wait();
    until("the successor runs", || has("3 opens")).await;
    assert_eq!(CALLS.lock()[..5], ["1 opens", "1 writes", "2 opens", "1 has written", "3 opens"]);
}

#[actix::test]
async fn sources_are_added_and_removed_after_a_reload_that_is_under_way() {
    let agent = Agent::builder().config(config("c", "")).start().await.unwrap();
    let more = "a.sources = r s\na.sources.s.type = input\na.sources.s.channels = c";
    let (reloaded, added, removed) = futures::join!(
        agent.reload(config("c", more)),
        agent.add_source("s", flumix::source::Input::new(), "c"),
        agent.remove_source("s"),
    );
    assert_eq!(reloaded.unwrap().to_string(), "added source s");
    assert!(added.unwrap_err().to_string().contains("already a source called `s`"));
    assert!(removed.is_ok() && agent.status().source("s").is_none());
}
