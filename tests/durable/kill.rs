//! SIGKILL at random moments.

use std::fs;
use std::time::Duration;

use flumix::channel::File;
use flumix::event::Mark;
use flumix::sink::FileRoll;
use flumix::source::{PollContext, PollableSource, Status};
use flumix::{Agent, BoxError, Event, Source};

use crate::support::{Running, Site, files_in, prefixed, read_all, wait_until};
use crate::{drain, file_site, line, lines};

#[cfg(feature = "tail")]
mod files;

const LINES: usize = 150_000;

/// Kills each run a random moment after it has changed the output.
fn kill_repeatedly(site: &Site, start: impl Fn() -> Running) {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..8 {
        let before = files_in(&site.path("out"));
        let agent = start();
        wait_until("it writes", || files_in(&site.path("out")) != before || is_complete(site));
        std::thread::sleep(Duration::from_micros(rng.u64(..60_000)));
        agent.kill();
    }
}

fn is_complete(site: &Site) -> bool {
    site.output().ends_with(line(LINES - 1).as_bytes())
}

/// A source whose `settings` make it read `spool/in`, and a small file channel.
fn site_reading(settings: &str) -> Site {
    let site = file_site("maxFileSize = 1MB\ncapacity = 5000");
    site.write("agent.conf", site.read("agent.conf").replace("a.sources.r.command = cat in", ""));
    site.write("spool/in", lines(0..LINES));
    site.and(&prefixed("a.sources.r.", settings)).and("a.sinks.k.sink.rollInterval = 40ms")
}

fn start(site: &Site) -> Running {
    site.spawn(&mut site.command("agent -f agent.conf --state-dir kept"))
}

/// Kills the binary again and again, and gives the output. `finish` makes the last run.
fn output_after_kills(site: &Site, finish: impl Fn(&Site)) -> String {
    kill_repeatedly(site, || start(site));
    finish(site);
    String::from_utf8(site.output()).unwrap()
}

/// A command starts again from the top, so each run must give a clean beginning of the input.
#[test]
fn exec_gives_no_torn_or_repeated_line_within_a_run() {
    let site = site_reading("type = exec\ncommand = cat spool/in");
    let output = output_after_kills(&site, |site| drop(drain(site).succeeded()));
    let mut next = 0;
    for written in output.split_inclusive('\n') {
        next = if written == line(0) { 0 } else { next };
        assert_eq!(written, line(next));
        next += 1;
    }
    assert_eq!(next, LINES);
}

/// Counts to [`LINES`], and keeps no position but its marks.
#[derive(Default)]
struct Counter {
    next: usize,
    cuts: Vec<u64>,
}

impl PollableSource for Counter {
    async fn start(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        if let Some(point) = context.resume_points().pop() {
            (self.next, self.cuts) = (point.offset as usize, point.cuts);
        }
        Ok(())
    }

    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        let cuts = self.cuts.iter().map(|&cut| cut as usize).filter(|&cut| cut > self.next);
        // Some batches take several frames.
        let size = if fastrand::u8(..40) == 0 { 12_000 } else { fastrand::usize(1..300) };
        let end = cuts.fold(LINES.min(self.next + size), usize::min);
        if end == self.next {
            return Ok(Status::Done);
        }
        let batch = lines(self.next..end).lines().map(|line| Event::new(line.to_owned())).collect();
        context.put_marked(batch, Mark::new("numbers", end as u64)).await?;
        self.next = end;
        Ok(Status::Ready)
    }
}

async fn run_two_channels() {
    let channel = |folder| File::new(folder).minimum_required_space(0);
    let sink = |folder| FileRoll::new(folder).roll_interval(Duration::from_millis(30));
    let agent = Agent::builder()
        .source("r", Source::pollable(Counter::default()), ["roomy", "tight"])
        .channel("roomy", channel("roomy").byte_capacity(4 << 20))
        .channel("tight", channel("tight").capacity(2000))
        .sink("k", sink("out"), "roomy")
        .sink("l", sink("other"), "tight");
    let agent = agent.start().await.unwrap();
    agent.until_done().await;
    agent.shutdown().await;
}

#[test]
fn a_replayable_source_gives_each_line_once_in_each_of_two_channels() {
    const AS_AGENT: &str = "FLUMIX_TEST_AS_AGENT";
    if std::env::var_os(AS_AGENT).is_some() {
        return actix::System::new().block_on(run_two_channels());
    }
    let (site, thread) = (Site::new(""), std::thread::current());
    let start = || {
        let mut this_test = site.program(std::env::current_exe().unwrap());
        site.spawn(this_test.args(["--exact", thread.name().unwrap()]).env(AS_AGENT, "1"))
    };
    site.write("other", "not a folder, so the tight channel fills");
    let agent = start();
    site.wait_for_lines(1);
    std::thread::sleep(Duration::from_millis(200));
    agent.kill();
    fs::remove_file(site.path("other")).unwrap();
    kill_repeatedly(&site, start);
    start().wait().succeeded();
    for folder in ["out", "other"] {
        assert!(read_all(&site.path(folder)) == lines(0..LINES).as_bytes(), "{folder} differs");
    }
}
