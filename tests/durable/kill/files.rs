//! File to file, with TAILDIR and spooldir.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;

use super::{LINES, is_complete, kill_repeatedly, output_after_kills, site_reading, start};
use crate::support::{Running, Site, read_all, wait_until};
use crate::{assert_output, line, lines};

const TAILDIR: &str =
    "type = TAILDIR\nfilegroups = g\nfilegroups.g = spool/in\nwritePosInterval = 30";
const SPOOLDIR: &str = "type = spooldir\nspoolDir = spool\nsettleTime = 0";

const SECOND_CHANNEL: &str = "
a.channels = c d
a.sinks = k l
a.sources.r.channels = c d
a.channels.d.type = file
a.channels.d.dataDirs = more
a.channels.d.minimumRequiredSpace = 1MiB
a.channels.d.capacity = 20000
a.sinks.l.type = file_roll
a.sinks.l.channel = d
a.sinks.l.sink.directory = other
";

fn finish(site: &Site) {
    let agent = start(site);
    wait_until("the last line is out", || is_complete(site));
    agent.stop().succeeded();
}

fn bytes_read(agent: &Running) -> u64 {
    let counts = fs::read_to_string(format!("/proc/{}/io", agent.id())).unwrap();
    counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

/// Puts a memory channel in the file channel's place.
fn in_memory(source: &str) -> Site {
    let site = site_reading(source);
    let config = site.read("agent.conf");
    let kept = config.lines().filter(|line| !line.starts_with("a.channels.c."));
    site.write("agent.conf", Vec::from_iter(kept).join("\n"));
    site.and("a.channels.c.type = memory\na.channels.c.capacity = 5000")
}

#[test]
fn a_file_channel_gives_each_line_once() {
    for source in [TAILDIR, SPOOLDIR] {
        assert!(output_after_kills(&site_reading(source), finish) == lines(0..LINES), "{source}");
    }
}

#[test]
fn two_file_channels_each_give_each_line_once() {
    for source in [TAILDIR, SPOOLDIR] {
        let site = site_reading(source).and(SECOND_CHANNEL);
        kill_repeatedly(&site, || start(&site));
        let (agent, expected) = (start(&site), lines(0..LINES));
        let outputs = || ["out", "other"].map(|folder| read_all(&site.path(folder)));
        let last = line(LINES - 1);
        wait_until("both end", || outputs().iter().all(|it| it.ends_with(last.as_bytes())));
        agent.stop().succeeded();
        assert!(outputs() == [expected.as_bytes(); 2], "{source}");
    }
}

#[test]
fn renames_between_kills_cost_and_repeat_nothing() {
    const EACH: usize = LINES / 10;
    for pattern in ["in", "in.*"] {
        let site = site_reading(&format!("{TAILDIR}\nfilegroups.g = spool/{pattern}"));
        site.write("spool/in", lines(0..EACH));
        let runs = Cell::new(0);
        kill_repeatedly(&site, || {
            let run = runs.replace(runs.get() + 1);
            if run > 0 {
                fs::rename(site.path("spool/in"), site.path(&format!("spool/in.{run}"))).unwrap();
                site.write("spool/in", lines(run * EACH..(run + 1) * EACH));
            }
            let (agent, first) = (start(&site), line(run * EACH));
            // Under a name that does not match, a file is only found if the agent has seen it.
            wait_until("the file is begun", || {
                pattern != "in" || memchr::memmem::find(&site.output(), first.as_bytes()).is_some()
            });
            agent
        });
        let (agent, count) = (start(&site), runs.get() * EACH);
        wait_until("all are out", || BTreeSet::from_iter(site.lines()).len() >= count);
        agent.stop().succeeded();
        let mut output = site.lines();
        output.sort();
        assert!(output.join("\n") + "\n" == lines(0..count), "{pattern}");
    }
}

#[test]
fn a_memory_channel_loses_nothing() {
    for source in [TAILDIR, SPOOLDIR] {
        let output = output_after_kills(&in_memory(source), finish);
        let written = BTreeSet::from_iter(output.split_inclusive('\n'));
        assert!((0..LINES).all(|number| written.contains(&*line(number))), "{source}");
    }
}

#[test]
fn a_stop_with_a_dead_sink_repeats_nothing() {
    for source in [TAILDIR, SPOOLDIR] {
        let site = in_memory(source);
        site.write("out", "in the sink's way");
        for _ in 0..2 {
            let agent = start(&site);
            wait_until("it has read events", || bytes_read(&agent) > 200_000);
            agent.stop().succeeded();
        }
        assert!(!read_all(&site.path("kept/channels/c")).is_empty());
        fs::remove_file(site.path("out")).unwrap();
        finish(&site);
        assert_output(&site, &lines(0..LINES));
    }
}
