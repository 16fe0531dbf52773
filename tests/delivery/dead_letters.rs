use std::os::unix::fs::MetadataExt;

use flumix::{Batch, Event, channel::Memory};

use crate::probe::{Mood, Probe, send};
use crate::support::{Site, files_in, until, wait_until};

const LETTERS: &str = "st/sinks/k/dead-letters/letters.jsonl";
const FIXTURE: &str = include_str!("../data/dead-letters-v1.jsonl");

#[actix::test]
async fn letters_are_kept_whole_and_go_again_to_their_sink_alone() {
    let (site, sink, other) = (Site::new(""), Probe::new(Mood::RejectsBad), Probe::default());
    site.write("st/lock", "");
    let agent = sink.agent().channel("d", Memory::new()).sink("other", other.clone(), "d");
    let agent = agent.state_dir(site.path("st")).start().await.unwrap();
    let bad = Event::new(&b"bad\xFF\n"[..]).with_header("é", "\"\n");
    let batch = Batch::from(vec![Event::new("good"), bad.clone()]);
    agent.sender("in").unwrap().send_safe(batch).await.unwrap();
    assert!(site.read(LETTERS).contains(r#""reason":"it is bad""#));
    assert_eq!(site.path(LETTERS).metadata().unwrap().mode() & 0o777, 0o600);
    assert!(site.run("dead-letters --state-dir st").stdout.starts_with("sinks/k: 1 event"));

    sink.state().mood = Mood::Works;
    site.run("dead-letters resend --state-dir st").succeeded();
    until("it is sent again", || sink.count() == 2).await;
    assert_eq!(agent.shutdown().await.delivered, 2);
    assert_eq!((&sink.state().events[1], other.count()), (&bad, 0));
}

#[actix::test]
async fn the_first_format_is_read_past_a_torn_line() {
    for component in ["sinks/k", "sources/in"] {
        let (site, sink) = (Site::new(""), Probe::default());
        site.write(&format!("st/{component}/dead-letters/letters.jsonl"), FIXTURE);
        site.run("dead-letters resend --state-dir st").succeeded();
        let agent = sink.agent().state_dir(site.path("st")).start().await.unwrap();
        let torn = format!("st/{component}/dead-letters/unreadable.txt");
        until("the torn line is kept", || site.read(&torn).ends_with("\"rea\n")).await;
        agent.shutdown().await;
        let events = [Event::new("text").with_header("kéy", "a\nb"), Event::new(&b"\xFF\0\n"[..])];
        assert_eq!(sink.state().events, events);
    }
}

#[actix::test]
async fn the_channel_keeps_what_cannot_be_set_aside() {
    tokio::time::pause();
    for (content, length, cause) in [("{\"version\":2}\n", 14, "upgrade"), ("", 1 << 30, "limit")] {
        let site = Site::new("");
        site.write(LETTERS, content);
        let file = std::fs::File::options().write(true).open(site.path(LETTERS)).unwrap();
        file.set_len(length).unwrap();
        let agent = Probe::new(Mood::RejectsBad).agent().state_dir(site.path("st"));
        let agent = agent.start_here().await.unwrap();
        send(&agent, &["bad"]).await;
        let report = agent.shutdown().await;
        assert_eq!(report.undelivered + report.kept, 1);
        assert!(report.status.sink("k").unwrap().fault.as_ref().unwrap().contains(cause));
        assert_eq!(file.metadata().unwrap().len(), length);
    }
}

#[actix::test]
async fn events_that_panic_a_sink_go_to_the_dead_letter_channel() {
    tokio::time::pause();
    let (sink, rejects) = (Probe::new(Mood::PanicsOnBad), Probe::default());
    let agent =
        sink.agent().channel("dead", Memory::new()).sink("rejects", rejects.clone(), "dead");
    let agent = agent.dead_letter_channel("k", "dead").start_here().await.unwrap();
    let mut bodies = ["good"; 1000];
    (bodies[3], bodies[4], bodies[999]) = ("bad", "bad", "bad");
    send(&agent, &bodies).await;
    until("all are through", || (sink.count(), rejects.count()) == (997, 3)).await;
    let status = agent.shutdown().await.status;
    let counters = ["EventDrainSuccessCount", "events.setAside"];
    assert_eq!(counters.map(|name| status.sink("k").unwrap().counter(name)), [997, 3]);
    assert!(
        rejects.state().events[0].header("flumix.deadLetter.reason").unwrap().contains("poisoned")
    );
}

#[actix::test]
async fn letters_reach_their_channels_sink_during_a_stop() {
    tokio::time::pause();
    let (sink, rejects) = (Probe::new(Mood::Fails), Probe::default());
    let agent =
        sink.agent().channel("dead", Memory::new()).sink("rejects", rejects.clone(), "dead");
    let agent = agent.dead_letter_channel("k", "dead").start_here().await.unwrap();
    send(&agent, &["bad", "good"]).await;
    let recover = async {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        sink.state().mood = Mood::RejectsBad;
    };
    let (report, ()) = tokio::join!(agent.shutdown(), recover);
    assert_eq!((report.undelivered, sink.count(), rejects.count()), (0, 1, 1));
}

#[actix::test]
async fn a_take_stays_open_while_its_letters_are_only_in_memory() {
    tokio::time::pause();
    let (sink, rejects) = (Probe::new(Mood::RejectsBad), Probe::new(Mood::Fails));
    let agent =
        sink.agent().channel("dead", Memory::new()).sink("rejects", rejects.clone(), "dead");
    let agent = agent.dead_letter_channel("k", "dead").start_here().await.unwrap();
    let sender = agent.sender("in").unwrap();
    let mut safe = std::pin::pin!(sender.send_safe(vec![Event::new("bad")]));
    assert!(tokio::time::timeout(std::time::Duration::from_secs(600), &mut safe).await.is_err());
    rejects.state().mood = Mood::Works;
    safe.await.unwrap();
    assert_eq!(rejects.count(), 1);
}

fn letters(count: usize) -> String {
    (0..count).map(|number| format!("{{\"version\":1,\"body\":\"{number}\"}}\n")).collect()
}

#[actix::test]
async fn a_resend_goes_on_after_a_fault_in_its_files() {
    let (site, sink) = (Site::new(""), Probe::default());
    site.write(LETTERS, letters(3) + "torn\n");
    let obstacle = site.path("st/sinks/k/dead-letters/unreadable.txt");
    std::fs::create_dir(&obstacle).unwrap();
    site.run("dead-letters resend --state-dir st").succeeded();
    let agent = sink.agent().state_dir(site.path("st")).start().await.unwrap();
    until("they are sent", || sink.count() == 3).await;
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    std::fs::remove_dir(&obstacle).unwrap();
    site.write(LETTERS, letters(2));
    site.run("dead-letters resend --state-dir st").succeeded();
    until("the next are sent", || sink.count() >= 5).await;
    assert_eq!(agent.shutdown().await.delivered, 5);
}

#[test]
fn a_kill_during_a_resend_loses_nothing_and_repeats_one_batch_at_most() {
    const COUNT: usize = 3000;
    const BATCH: usize = 10;
    const KILLS: usize = 4;
    let site = Site::with_source("type = exec\ncommand = true")
        .and(&format!("a.sinks.k.sink.batchSize = {BATCH}"));
    site.write(LETTERS, letters(COUNT));
    site.run("dead-letters resend --state-dir st").succeeded();
    let start = || site.spawn(&mut site.command("agent -f agent.conf --state-dir st"));
    for _ in 0..KILLS {
        let (before, agent) = (site.lines().len(), start());
        site.wait_for_lines(COUNT.min(before + 3 * BATCH));
        agent.kill();
    }
    let agent = start();
    wait_until("the outbox is empty", || {
        files_in(&site.path("st/sinks/k/dead-letters")).is_empty()
    });
    agent.stop().succeeded();
    let mut numbers =
        Vec::from_iter(site.lines().iter().map(|line| line.parse::<usize>().unwrap()));
    assert!(numbers.len() <= COUNT + KILLS * BATCH);
    numbers.sort_unstable();
    numbers.dedup();
    assert!(numbers.into_iter().eq(0..COUNT));
}

#[test]
fn letters_that_are_to_go_again_are_listed_and_waited_for() {
    let site =
        Site::with_source("type = exec\ncommand = true").and("a.sinks.k.sink.batchSize = 50");
    site.write(LETTERS, letters(200));
    site.write("st/sources/r/dead-letters/letters.jsonl", letters(300));
    site.write("st/sinks/gone/dead-letters/letters.jsonl", letters(1));
    site.run("dead-letters resend --state-dir st").succeeded();
    let waiting =
        || site.run("dead-letters --state-dir st").stdout.matches("yet to be sent").count();
    assert_eq!(waiting(), 3);

    site.write("out", "not a folder");
    let agent =
        site.spawn(&mut site.command("agent -f agent.conf --state-dir st --exit-when-done"));
    agent.wait_for_log("add a sink called `gone`");
    agent.wait_for_log("cannot create");
    std::fs::remove_file(site.path("out")).unwrap();
    agent.wait().succeeded().logged("500 events delivered");
    assert_eq!(waiting(), 1);
}

#[test]
#[cfg(feature = "java-regex")]
fn a_resend_skips_the_interceptors_that_have_acted_unless_they_were_changed() {
    let site = Site::with_source(
        "type = exec
        command = echo card
        interceptors = prefix kind
        interceptors.prefix.type = search_replace
        interceptors.prefix.searchPattern = ^
        interceptors.prefix.replaceString = app:
        interceptors.kind.type = static
        interceptors.kind.key = kind
        interceptors.kind.value = wrong
        interceptors.kind.preserveExisting = false
        selector.type = multiplexing
        selector.header = kind
        selector.mapping.right = c",
    );
    let agent = site.start();
    agent.wait_for_log("aside");
    site.drain().wait().with_status(1).logged("1 dead letter(s) are left");
    agent.wait().succeeded();

    // The second attempt fails too, and its letter still knows of the first.
    let site = site.and("a.sources.r.command = true");
    for kind in ["other", "right"] {
        let config = site.read("agent.conf");
        site.write("agent.conf", format!("{config}a.sources.r.interceptors.kind.value = {kind}\n"));
        site.run("dead-letters resend -f agent.conf").succeeded();
        site.run_to_end().succeeded();
    }
    assert_eq!(site.lines(), ["app:card"]);
}
