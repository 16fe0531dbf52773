//! A position advances only past events that are durable.

use std::fs;

use flumix::Agent;
use flumix::channel::File;
use flumix::lifecycle::Health;
use flumix::testkit::CollectingSink;

use crate::doubles::{ChannelFault, collecting, marked_source};
use crate::support::Site;
use crate::{builder, config, distinct, finishes, lines, numbers, until};

/// A spooldir source with a file of 1,000 lines that no mapping matches. It waits, because its
/// dead-letter file is at its limit.
struct UnmappedSpool {
    site: Site,
    sink: CollectingSink,
    agent: Agent,
    /// The running config, with a default channel for the unmapped lines.
    mended: String,
}

impl UnmappedSpool {
    async fn start() -> Self {
        let (site, sink) = (Site::new(""), CollectingSink::new());
        site.write("spool/file", lines(0..1000));
        let letters = "state/sources/r/dead-letters/letters.jsonl";
        site.write(letters, "");
        fs::File::create(site.path(letters)).unwrap().set_len(1 << 30).unwrap();
        let unmapped = format!(
            "sources = r\nchannels = c\nsinks = k
            sources.r.type = spooldir
            sources.r.spoolDir = {}
            sources.r.settleTime = 0
            sources.r.deletePolicy = immediate
            sources.r.channels = c
            sources.r.selector.type = multiplexing
            sources.r.selector.header = kind
            sources.r.selector.mapping.known = c
            channels.c.type = memory
            {}",
            site.path("spool").display(),
            collecting("k", "c", &sink)
        );
        let agent = builder(&site, &unmapped).start().await.unwrap();
        let is_failing = || agent.status().source("r").unwrap().health == Health::Failing;
        until("the source cannot set its lines aside", is_failing).await;
        Self { site, sink, agent, mended: format!("{unmapped}sources.r.selector.default = c") }
    }
}

#[actix::test]
async fn lines_that_cannot_be_set_aside_are_read_again_after_a_stop() {
    let UnmappedSpool { site, sink, agent, mended } = UnmappedSpool::start().await;
    let report = finishes("the agent stops", agent.shutdown()).await;
    assert!(site.path("spool/file").exists(), "the input is deleted: {report}");
    assert_eq!(report.dropped, 0);

    let _agent = builder(&site, &mended).start().await.unwrap();
    finishes("the lines are delivered", sink.wait_for(1000)).await;
    assert!(sink.bodies() == numbers(0..1000));
}

#[actix::test]
async fn lines_that_cannot_be_set_aside_are_read_again_after_a_reload() {
    let UnmappedSpool { site, sink, agent, mended } = UnmappedSpool::start().await;
    finishes("the reload answers", agent.reload(config(&mended))).await.unwrap();
    until("the file is complete", || !site.path("spool/file").exists()).await;
    let report = agent.shutdown().await;
    assert!(sink.bodies() == numbers(0..1000) && report.is_lossless(), "{report}");
}

#[actix::test]
async fn a_mark_holds_only_for_the_routing_that_made_it() {
    let (site, sink) = (Site::new(""), CollectingSink::new());
    site.write("in", "");
    let all_to_c = format!(
        "sources = r\nchannels = c\nsinks = k
        sources.r.type = taildir
        sources.r.filegroups = g
        sources.r.filegroups.g = {}
        sources.r.positionFile = {}
        sources.r.channels = c
        channels.c.type = file
        {}",
        site.path("in").display(),
        site.path("positions").display(),
        collecting("k", "c", &sink)
    );
    let balanced = format!(
        "{all_to_c}
        channels = c d
        sources.r.channels = c d
        sources.r.selector.type = load_balancing
        {}",
        ChannelFault::PutsHang.config("d")
    );
    let agent = builder(&site, &balanced).start().await.unwrap();
    site.write("in", lines(0..1000));
    finishes("`c` delivers its share", sink.wait_for(1)).await;
    finishes("the agent stops", agent.shutdown()).await;
    assert!(sink.bodies().len() < 1000);

    site.write("in", lines(0..1001));
    let _agent = builder(&site, &all_to_c).start().await.unwrap();
    until("the last line is delivered", || sink.bodies().contains(&"1000".to_owned())).await;
    assert_eq!(distinct(sink.bodies()), 1001);
}

#[actix::test]
async fn a_put_whose_offset_does_not_rise_is_stored_or_refused() {
    let (site, sink, (source, marked)) = (Site::new(""), CollectingSink::new(), marked_source());
    let builder = Agent::builder().source("r", source, "c").sink("k", sink.clone(), "c");
    let agent = builder.channel("c", File::new(site.path("data"))).start().await.unwrap();
    let puts = [("first", 100), ("second", 101), ("same", 101), ("lower", 50), ("last", 102)];
    let mut accepted = Vec::new();
    for (body, offset) in puts {
        let outcome = marked.put(body, offset).await;
        if outcome.is_ok() {
            accepted.push(body);
        }
        // Waiting for each put that must be stored lets the channel store its mark too.
        if !["same", "lower"].contains(&body) {
            outcome.unwrap();
            until("it is delivered", || sink.bodies().last().is_some_and(|it| it == body)).await;
        }
    }
    agent.shutdown().await;
    assert_eq!(sink.bodies(), accepted);
}
