//! Reloads that change where a command's lines go, while it prints.

use rustix::process::Signal;

use crate::support::{Running, Site, read_all, wait_until};
use crate::{FILE_CHANNEL, assert_same, script};

const COUNTS_ON: &str =
    "n=$((FLUMIX_CURSOR + 1)); while :; do seq $n $((n + 49)); n=$((n + 50)); sleep 0.002; done";
const SETTINGS: &str = "cursor.regex = (.+)";

fn numbers(count: usize) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

fn reload(site: &Site, agent: &Running, change: &str) {
    let reloads = || agent.log().matches("reloaded: restarted source r").count();
    let before = reloads();
    site.write("agent.conf", format!("{}\n{change}\n", site.read("agent.conf")));
    agent.signal(Signal::HUP);
    wait_until("the source is replaced", || reloads() > before);
}

fn stamp(value: usize) -> String {
    let key = "a.sources.r.interceptors";
    format!("{key} = i\n{key}.i.type = static\n{key}.i.value = {value}")
}

#[test]
fn other_interceptors_repeat_nothing_behind_a_memory_channel() {
    let site = script(COUNTS_ON, SETTINGS);
    let agent = site.start();
    for round in 0..3 {
        site.wait_for_lines(site.lines().len() + 200);
        reload(&site, &agent, &stamp(round));
    }
    site.wait_for_lines(site.lines().len() + 200);
    agent.stop().succeeded();
    assert_same(&site.output(), &numbers(site.lines().len()));
}

#[test]
fn a_kill_just_after_a_reload_repeats_nothing() {
    let site = script(COUNTS_ON, SETTINGS).and(FILE_CHANNEL);
    for round in 0..4 {
        let agent = site.start();
        site.wait_for_lines(site.lines().len() + 200);
        reload(&site, &agent, &stamp(round));
        site.wait_for_lines(site.lines().len() + 100 * round);
        agent.kill();
    }
    site.write("script", "");
    site.run_to_end().succeeded();
    assert_same(&site.output(), &numbers(site.lines().len()));
}

#[test]
fn another_channel_goes_on_where_the_first_ended() {
    let second = "a.channels = c d\na.sinks = k l
        a.channels.d.type = file\na.channels.d.minimumRequiredSpace = 1MiB
        a.sinks.l.type = file_roll\na.sinks.l.channel = d\na.sinks.l.sink.directory = other";
    let site = script(COUNTS_ON, SETTINGS).and(FILE_CHANNEL).and(second);
    let other = || read_all(&site.path("other"));
    let agent = site.start();
    site.wait_for_lines(200);
    reload(&site, &agent, "a.sources.r.channels = d");
    wait_until("the other channel gets lines", || other().len() > 2000);
    agent.kill();

    let (before, agent) = (other().len(), site.start());
    wait_until("it goes on", || other().len() > before + 2000);
    agent.stop().succeeded();
    site.write("script", "");
    site.run_to_end().succeeded();
    let both = [site.output(), other()].concat();
    assert_same(&both, &numbers(memchr::memchr_iter(b'\n', &both).count()));
}
