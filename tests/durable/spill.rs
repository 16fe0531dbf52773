//! What a memory channel keeps over a stop.

use crate::support::wait_until;
use crate::{assert_output, drain, lines, queue, segments, site};

#[test]
fn spills_add_up_and_come_out_before_newer_events() {
    let site = site("");
    queue(&site, &lines(0..5000));
    queue(&site, &lines(5000..6000));
    assert!(site.run("channel inspect kept/channels/c").stdout.starts_with("6000 events"));
    let site = site.and("a.channels.c.capacity = 10");
    site.write("in", lines(6000..7000));
    drain(&site).succeeded();
    assert_output(&site, &lines(0..7000));
    assert!(segments(&site, "kept").is_empty());
}

#[test]
fn a_kill_during_its_delivery_does_not_lose_a_spill() {
    let site = site("");
    queue(&site, &lines(0..50_000));
    let agent = site.spawn(&mut site.command("agent -f agent.conf --state-dir kept"));
    site.wait_for_lines(1);
    agent.kill();
    drain(&site).succeeded();
    let delivered = std::collections::HashSet::<_>::from_iter(site.lines());
    assert!(lines(0..50_000).lines().all(|line| delivered.contains(line)));
}

#[test]
fn events_under_another_config_path_are_reported() {
    let site = site("").and("a.sources.r.shell = sh -c\na.sources.r.command = cat in; touch read");
    site.write("in", "one\ntwo\n");
    site.write("out", "not a folder");
    let agent = site.start();
    wait_until("the input is read", || site.path("read").exists());
    agent.stop().succeeded();
    std::fs::remove_file(site.path("out")).unwrap();
    site.write("moved.conf", site.read("agent.conf"));
    site.run("agent -f moved.conf --exit-when-done").logged("left 2 undelivered events");
}
