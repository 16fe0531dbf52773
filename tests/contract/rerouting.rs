//! What a reload does with the events that a source has in hand.

use flumix::lifecycle::Health;
use flumix::testkit::CollectingSink;
use flumix::{Agent, Event};

use crate::doubles::collecting;
use crate::support::Site;
use crate::{builder, config, distinct, finishes, lines, numbers, until};

/// A source `r` with `settings`, the small channel `c` without a sink, and `d` with `sink`.
fn two_channels(settings: &str, sink: &CollectingSink) -> String {
    format!(
        "sources = r\nchannels = c d\nsinks = k
        channels.c.type = memory
        channels.c.capacity = 10
        channels.d.type = memory
        {}{}",
        collecting("k", "d", sink),
        crate::prefixed("sources.r.", settings),
    )
}

async fn until_blocked(agent: &Agent) {
    let is_blocked = || agent.status().source("r").unwrap().health == Health::Blocked;
    until("the source waits for room", is_blocked).await;
}

const ROUTED_BY_A_NEW_HEADER: &str = "
type = input
channels = d
interceptors = i
interceptors.i.type = static
interceptors.i.key = to
interceptors.i.value = d
selector.type = multiplexing
selector.header = to
selector.mapping.d = d
selector.unmapped = drop";

#[actix::test]
async fn a_waiting_batch_meets_the_new_interceptors_before_the_new_selector() {
    let (site, sink) = (Site::new(""), CollectingSink::new());
    let before = two_channels("type = input\nchannels = c", &sink);
    let agent = builder(&site, &before).start().await.unwrap();
    let sender = agent.sender("r").unwrap();
    sender.send_batch(crate::batch(0..10)).await.unwrap();
    let waiting = actix::spawn(async move { sender.send(Event::new("waiting")).await });
    until_blocked(&agent).await;

    agent.reload(config(&two_channels(ROUTED_BY_A_NEW_HEADER, &sink))).await.unwrap();
    finishes("the send is answered", waiting).await.unwrap().unwrap();
    finishes("the event is delivered", sink.wait_for(1)).await;
    assert_eq!(sink.events(), [Event::new("waiting").with_header("to", "d")]);
}

#[actix::test]
async fn a_batch_that_a_rate_limit_has_begun_ends_when_the_limit_is_removed() {
    let (site, sink) = (Site::new(""), CollectingSink::new());
    let free = "type = exec\ncommand = seq 0 4999\nchannels = d";
    let limit =
        "interceptors = i\ninterceptors.i.type = rate_limit\ninterceptors.i.eventsPerSecond = 10";
    let limited = two_channels(&format!("{free}\n{limit}"), &sink);
    let agent = builder(&site, &limited).start().await.unwrap();
    finishes("the first events pass", sink.wait_for(2)).await;

    agent.reload(config(&two_channels(free, &sink))).await.unwrap();
    finishes("the rest pass", sink.wait_for(5000)).await;
    assert!(sink.bodies() == numbers(0..5000));
}

/// TAILDIR has read ten lines into the full channel `c`. After `reloads`, each a change to its
/// settings, `d` must get the whole file.
async fn assert_tailing_goes_on(first: &str, reloads: &[&str]) {
    let (site, sink) = (Site::new(""), CollectingSink::new());
    site.write("in", lines(0..10));
    let tail = |settings: &str| {
        let file = site.path("in");
        let source = format!("type = taildir\nfilegroups = g\nfilegroups.g = {}", file.display());
        two_channels(&format!("{source}\n{settings}"), &sink)
    };
    let agent = builder(&site, &tail(first)).start().await.unwrap();
    until("the lines are read", || agent.status().channel("c").unwrap().backlog() == 10).await;
    for settings in reloads {
        agent.reload(config(&tail(settings))).await.unwrap();
    }
    let file = std::fs::OpenOptions::new().append(true).open(site.path("in"));
    std::io::Write::write_all(&mut file.unwrap(), lines(10..20).as_bytes()).unwrap();
    until("the other channel has every line", || distinct(sink.bodies()) == 20).await;
}

#[actix::test]
async fn a_polled_source_goes_on_when_its_stalled_channel_becomes_optional() {
    assert_tailing_goes_on("channels = c d", &["channels = c d\nselector.optional = c"]).await;
}

#[actix::test]
async fn a_polled_source_goes_on_when_a_second_reload_takes_it_off_its_stalled_channel() {
    assert_tailing_goes_on("channels = c", &["channels = c\nbatchSize = 7", "channels = d"]).await;
}
