//! A reload answers, takes effect on a source that is waiting, and loses no backlog.

use flumix::testkit::CollectingSink;
use flumix::{Agent, Event};

use crate::doubles::{ChannelFault, Latch, collecting};
use crate::support::{Running, Site, wait_until};
use crate::{batch, builder, config, counter, distinct, finishes, lines, numbers, until};

/// The source `r` waits for the channel `d`, which has no sink, until a reload adds `change`.
async fn assert_unblocked_by(change: &str) {
    let (site, sink) = (Site::new(""), CollectingSink::new());
    let before = format!(
        "sources = r\nchannels = c d\nsinks = k
        sources.r.type = input
        sources.r.channels = c d
        channels.c.type = memory
        channels.d.type = memory
        channels.d.capacity = 1000
        {}",
        collecting("k", "c", &sink)
    );
    let agent = builder(&site, &before).start().await.unwrap();
    let sender = agent.sender("r").unwrap();
    sender.send_batch(batch(0..1000)).await.unwrap();
    let waiting = actix::spawn(async move {
        for start in [1000, 2000, 3000] {
            sender.send_batch(batch(start..start + 1000)).await.unwrap();
        }
    });
    let is_blocked =
        || agent.status().source("r").unwrap().health == flumix::lifecycle::Health::Blocked;
    until("the source waits for room", is_blocked).await;

    let reload = agent.reload(config(&format!("{before}\n{change}")));
    finishes("the reload answers", reload).await.unwrap();
    finishes("the source goes on", waiting).await.unwrap();
    finishes("its events are delivered", sink.wait_for(4000)).await;
    assert!(sink.bodies() == numbers(0..4000));
}

#[actix::test]
async fn a_waiting_source_goes_on_when_the_full_channel_leaves_its_route() {
    assert_unblocked_by("sources.r.channels = c").await;
}

#[actix::test]
async fn a_waiting_source_goes_on_when_the_full_channel_becomes_optional() {
    assert_unblocked_by("sources.r.selector.optional = d").await;
}

const MEMORY_WITHOUT_SINK: &str = "
sources = r
channels = c
sources.r.type = input
sources.r.channels = c
channels.c.type = memory
";

/// An agent whose memory channel `c` has a backlog of the numbers below 1,000.
struct Backlogged {
    site: Site,
    agent: Agent,
}

impl Backlogged {
    async fn start() -> Self {
        let site = Site::new("");
        let agent = builder(&site, MEMORY_WITHOUT_SINK).start().await.unwrap();
        for start in (0..1000).step_by(100) {
            agent.sender("r").unwrap().send_batch(batch(start..start + 100)).await.unwrap();
        }
        Self { site, agent }
    }

    /// Reloads with `changes` to the first config, and says whether they were applied.
    async fn reload(&self, changes: &str) -> bool {
        let reload = self.agent.reload(config(&format!("{MEMORY_WITHOUT_SINK}{changes}")));
        finishes("the reload answers", reload).await.is_ok()
    }

    /// Stops the agent, which must report the backlog as kept, and has the next start deliver it.
    async fn assert_backlog_survives_a_stop(self) {
        let report = finishes("the agent stops", self.agent.shutdown()).await;
        assert!(report.kept == 1000 && report.is_lossless(), "{report}");

        let sink = CollectingSink::new();
        let next = builder(&self.site, MEMORY_WITHOUT_SINK).sink("k", sink.clone(), "c");
        let next = next.start().await.unwrap();
        finishes("the next start delivers the backlog", sink.wait_for(1000)).await;
        next.shutdown().await;
        assert!(sink.bodies() == numbers(0..1000));
    }
}

#[actix::test]
async fn a_backlog_survives_a_reload_into_a_channel_that_never_answers_and_back() {
    let backlogged = Backlogged::start().await;
    assert!(backlogged.reload(&ChannelFault::PutsHang.config("c")).await);
    assert!(backlogged.reload("").await);
    backlogged.assert_backlog_survives_a_stop().await;
}

#[actix::test]
async fn a_backlog_survives_a_stop_after_a_reload_into_a_channel_that_never_answers() {
    let backlogged = Backlogged::start().await;
    assert!(backlogged.reload(&ChannelFault::PutsHang.config("c")).await);
    backlogged.assert_backlog_survives_a_stop().await;
}

#[actix::test]
async fn a_backlog_is_delivered_after_a_reload_into_a_channel_that_never_answers() {
    let (backlogged, sink) = (Backlogged::start().await, CollectingSink::new());
    let silent = ChannelFault::PutsHang.config("c");
    let changes = format!("{silent}sinks = k\n{}", collecting("k", "c", &sink));
    assert!(backlogged.reload(&changes).await);
    finishes("the backlog is delivered", sink.wait_for(1000)).await;
    assert!(sink.bodies() == numbers(0..1000));
}

#[actix::test]
async fn a_reload_gives_up_on_a_channel_that_never_opens_and_can_be_followed_by_another() {
    let (backlogged, latch) = (Backlogged::start().await, Latch::default());
    assert!(!backlogged.reload(&ChannelFault::OpenBlocks(latch.clone()).config("c")).await);
    assert!(backlogged.reload("channels.c.capacity = 5000").await);
    backlogged.assert_backlog_survives_a_stop().await;
    latch.release();
}

#[actix::test]
async fn a_stop_need_not_wait_for_a_channel_that_a_reload_is_opening() {
    let (backlogged, latch) = (Backlogged::start().await, Latch::default());
    let blocked = ChannelFault::OpenBlocks(latch.clone()).config("c");
    let (agent, blocked) = (backlogged.agent.clone(), format!("{MEMORY_WITHOUT_SINK}{blocked}"));
    let reload = actix::spawn(async move { agent.reload(config(&blocked)).await });
    latch.reached().await;
    backlogged.assert_backlog_survives_a_stop().await;
    assert!(finishes("the reload answers", reload).await.unwrap().is_err());
    latch.release();
}

#[actix::test]
async fn a_backlog_moves_into_a_shared_channel_that_has_no_sink_here() {
    let (backlogged, bodies) = (Backlogged::start().await, std::sync::Arc::default());
    assert!(backlogged.reload(&ChannelFault::Shared(Clone::clone(&bodies)).config("c")).await);
    finishes("the agent drains", backlogged.agent.drain()).await.unwrap();
    assert!(*bodies.lock() == numbers(0..1000));
    assert_eq!(backlogged.agent.shutdown().await.kept, 0);
}

/// `is_alive` is what feeds systemd's watchdog.
#[actix::test]
async fn the_agent_answers_and_delivers_while_a_reload_opens_a_channel() {
    let (site, sink, latch) = (Site::new(""), CollectingSink::new(), Latch::default());
    let builder = builder(&site, MEMORY_WITHOUT_SINK).sink("k", sink.clone(), "c");
    // The reload must not reach its deadline, and so free the agent, before the test has failed.
    let agent = builder.stop_timeout(4 * crate::HANG_TIMEOUT).start().await.unwrap();
    let slow = ChannelFault::OpenBlocks(latch.clone()).config("d");
    let (reloading, slow) = (agent.clone(), format!("{MEMORY_WITHOUT_SINK}channels = c d\n{slow}"));
    let reload = actix::spawn(async move { reloading.reload(config(&slow)).await });
    latch.reached().await;

    assert!(finishes("the agent says that it is alive", agent.is_alive()).await);
    let sender = agent.sender("r").unwrap();
    finishes("an event is delivered", sender.send_safe(Event::new("meanwhile"))).await.unwrap();
    assert_eq!(agent.status().source("r").unwrap().events(), 1);
    assert!(!reload.is_finished());

    latch.release();
    finishes("the reload answers", reload).await.unwrap().unwrap();
    assert!(agent.status().channel("d").is_some());
}

/// Starts the binary with a sink that cannot write until the file `out` is removed, and waits until
/// the channel `c` holds the `count` lines of the file `in`.
fn start_backlogged(site: &Site, count: usize) -> Running {
    site.write("in", lines(0..count));
    site.write("out", "");
    let agent = site.spawn(&mut site.command("agent -f agent.conf --no-reload-conf"));
    wait_until("the channel has the lines", || counter(site, "c", "ChannelSize") == count as u64);
    agent
}

fn reload_binary(site: &Site, config: &str) {
    site.write("agent.conf", config);
    site.run("reload -f agent.conf").succeeded();
}

/// Lets the sink write, and has a new agent deliver `count` lines, each at least once.
fn assert_next_start_delivers(site: &Site, count: usize) {
    std::fs::remove_file(site.path("out")).unwrap();
    let _agent = site.start();
    wait_until("every line is delivered", || distinct(site.lines()) == count);
}

/// Reloads a file channel with a backlog of 20,000 lines to `memory`, and kills the agent. Gives
/// the site, and the config from before the reload.
fn killed_after_a_reload_to_memory() -> (Site, String) {
    let site = Site::with_source("type = taildir\nfilegroups = g\nfilegroups.g = in");
    let site = site.and("a.sources.r.positionFile = positions\na.sources.r.writePosInterval = 50");
    let in_memory = site.read("agent.conf");
    let site = site.and("a.channels.c.type = file\na.channels.c.dataDirs = data");
    let (on_disk, agent) = (site.read("agent.conf"), start_backlogged(&site, 20_000));
    let end = lines(0..20_000).len().to_string();
    wait_until("the position is saved", || site.read("positions").contains(&end));
    reload_binary(&site, &in_memory);
    agent.kill();
    (site, on_disk)
}

#[test]
fn a_durable_backlog_stays_on_disk_when_its_channel_is_reloaded_to_memory() {
    let (site, on_disk) = killed_after_a_reload_to_memory();
    site.write("agent.conf", on_disk);
    assert_next_start_delivers(&site, 20_000);
}

#[test]
fn a_memory_channel_delivers_the_backlog_of_the_file_channel_that_it_replaced_after_a_kill() {
    let (site, _) = killed_after_a_reload_to_memory();
    assert_next_start_delivers(&site, 20_000);
}

const COMMAND: &str = "type = exec\nshell = sh -c\ncommand = cat in; exec sleep 600";

#[test]
fn a_backlog_becomes_durable_when_its_channel_is_reloaded_from_memory_to_file() {
    let site = Site::with_source(COMMAND);
    let (in_memory, agent) = (site.read("agent.conf"), start_backlogged(&site, 1000));
    reload_binary(&site, &format!("{in_memory}a.channels.c.type = file"));
    agent.kill();
    site.write("in", "");
    assert_next_start_delivers(&site, 1000);
}

#[test]
fn a_refused_reload_back_to_an_earlier_folder_leaves_its_backlog_on_record() {
    let site = Site::with_source(COMMAND).and("a.channels.c.type = file");
    let base = site.read("agent.conf");
    let in_folder = |folder: &str| format!("{base}a.channels.c.dataDirs = {folder}\n");
    site.write("agent.conf", in_folder("first"));
    let agent = start_backlogged(&site, 1000);
    reload_binary(&site, &in_folder("second"));
    let broken = "a.channels = c d\na.channels.d.type = file\na.channels.d.dataDirs = in/below";
    site.write("agent.conf", in_folder("first") + broken);
    site.run("reload -f agent.conf").with_status(1);
    agent.kill();
    site.write("in", "");
    site.write("agent.conf", in_folder("second"));
    assert_next_start_delivers(&site, 1000);
}

#[cfg(feature = "kafka")]
#[test]
fn a_backlog_survives_a_reload_into_kafka_with_a_silent_broker_and_back() {
    let broker = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site::with_source(COMMAND);
    let (in_memory, agent) = (site.read("agent.conf"), start_backlogged(&site, 1000));
    let kafka = format!(
        "a.channels.c.type = org.apache.flume.channel.kafka.KafkaChannel
        a.channels.c.kafka.bootstrap.servers = {}",
        broker.local_addr().unwrap()
    );
    reload_binary(&site, &format!("{in_memory}{kafka}"));
    reload_binary(&site, &in_memory);
    agent.stop().succeeded();
    site.write("in", "");
    assert_next_start_delivers(&site, 1000);
}
