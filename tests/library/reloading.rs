//! Reloads from the library, beside components that were built in code.

use flumix::testkit::CollectingSink;
use flumix::{Agent, AgentError, Config, Event};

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
