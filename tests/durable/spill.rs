//! What a memory channel keeps over a stop.

use crate::support::{Site, wait_until};
use crate::{assert_output, drain, lines, queue, segments, site};

const READ_THEN_TELL: &str = "a.sources.r.shell = sh -c\na.sources.r.command = cat in; touch read";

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
fn a_copied_config_does_not_start_empty_over_the_originals_events() {
    let site = site("").and(READ_THEN_TELL);
    site.write("in", "one\ntwo\n");
    site.write("out", "not a folder");
    let agent = site.start();
    wait_until("the input is read", || site.path("read").exists());
    agent.stop().succeeded();
    std::fs::remove_file(site.path("out")).unwrap();
    site.write("moved.conf", site.read("agent.conf"));
    site.run("agent -f moved.conf --exit-when-done")
        .with_status(1)
        .logged("left 2 undelivered events");
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_spill_on_a_full_disk_reports_what_it_kept_and_what_it_lost() {
    const LINES: usize = 60_000;
    let site = site("").and(READ_THEN_TELL);
    site.write("in", lines(0..LINES));
    site.write("out", "not a folder");
    let script = "mkdir small && mount -t tmpfs -o size=3m tmpfs small || exit
                  \"$0\" agent -f agent.conf --state-dir small &
                  until [ -e read ]; do sleep 0.01; done
                  kill $!; wait; cp -r small kept";
    let arguments = ["--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_flumix")];
    let stopped = site.spawn(site.program("unshare").args(arguments)).wait().succeeded();
    let kept = drain_what_is_left(&site);
    stopped.logged(&format!(" {kept} kept for the next start, {} not delivered", LINES - kept));
}

#[test]
fn a_spill_that_runs_out_of_time_keeps_at_least_what_it_reports() {
    const LINES: usize = 300_000;
    let site = site("byteCapacity = 100MB").and(READ_THEN_TELL);
    site.write("in", lines(0..LINES));
    site.write("out", "not a folder");
    let command = "agent -f agent.conf --state-dir kept --stop-timeout 40ms";
    let agent = site.spawn(&mut site.command(command));
    wait_until("the input is read", || site.path("read").exists());
    let stopped = agent.stop();
    let before = stopped.log.rsplit_once(" kept for the next start").map(|(before, _)| before);
    let reported = before.map_or(0, |text| text.rsplit(' ').next().unwrap().parse().unwrap());
    let kept = drain_what_is_left(&site);
    assert!(kept >= reported, "{kept} events, not {reported}");
    assert!(kept == reported || !stopped.status.success());
}

/// Gives the number of lines, which must be the oldest.
fn drain_what_is_left(site: &Site) -> usize {
    std::fs::remove_file(site.path("out")).unwrap();
    site.write("in", "");
    drain(site).succeeded();
    let kept = site.lines().len();
    // The stop may have cut the source off within a line.
    assert!(lines(0..kept).starts_with(String::from_utf8(site.output()).unwrap().trim_end()));
    kept
}
