//! The two agents with their feeds, broker and audit. While the rig waits for something, it goes on
//! sending and auditing events.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{fs, thread};

use fastrand::Rng;
use rustix::process::Signal;

use crate::agent::{Agent, Component};
use crate::audit::{Audit, Ledger};
use crate::broker::Broker;
use crate::faults::DiskFiller;
use crate::feeds::{Feed, must_pause, running_commands};
use crate::layout::{STREAMS, Source, Stream, Tier};
use crate::{coprocesses, log, outputs};

/// Long enough for a busy machine. A soak that reaches it has failed.
pub const HANG_TIMEOUT: Duration = Duration::from_secs(90);
const TICK: Duration = Duration::from_millis(50);
/// The time between calls of [`Ledger::age`]: ten times what a source takes to save its position.
const AGING_INTERVAL: Duration = Duration::from_secs(30);
const TIERS: [Tier; 2] = [Tier::Edge, Tier::Hub];

/// Counters that no fault of the soak gives a reason to raise.
const ZERO_COUNTERS: [&str; 5] =
    ["runner.panics", "events.dropped", "events.setAside", "events.damaged", "events.unreadable"];

pub struct Rig {
    pub random: Rng,
    pub audit: Audit,
    /// One for each of the audit's ledgers.
    pub feeds: Vec<Feed>,
    pub broker: Broker,
    /// Keeps the edge's disk full.
    pub disk_filler: Option<DiskFiller>,
    agents: [Agent; 2],
    /// The streams that send nothing new.
    paused: BTreeSet<&'static str>,
    faults: BTreeMap<String, u64>,
    aged: Instant,
}

impl Rig {
    /// Sets everything up in the current folder.
    pub fn start(seed: u64) -> Self {
        let disk = Tier::Edge.name();
        fs::create_dir(disk).unwrap();
        let mount =
            Command::new("mount").args(["-t", "tmpfs", "-o", "size=48m", "tmpfs", disk]).status();
        assert!(mount.unwrap().success());
        coprocesses::install();
        let (mut audit, broker) = (Audit::new(STREAMS), Broker::start());
        let mut rig = Self {
            random: Rng::with_seed(seed).fork(),
            feeds: audit.ledgers.iter_mut().map(Feed::new).collect(),
            agents: TIERS.map(|tier| Agent::new(tier, broker.address())),
            audit,
            broker,
            disk_filler: None,
            paused: BTreeSet::new(),
            faults: BTreeMap::new(),
            aged: Instant::now(),
        };
        rig.pause(|_| true);
        rig.launch(Tier::Hub);
        rig.launch(Tier::Edge);
        rig.settle();
        rig
    }

    pub fn agent(&mut self, tier: Tier) -> &mut Agent {
        &mut self.agents[tier as usize]
    }

    /// Logs and counts a fault.
    pub fn note(&mut self, kind: &str, detail: &str) {
        log::note(&format!("{kind} {detail}"));
        *self.faults.entry(kind.to_owned()).or_default() += 1;
    }

    /// Has each feed send a little.
    pub fn feed(&mut self) {
        for (feed, ledger) in self.feeds.iter_mut().zip(&mut self.audit.ledgers) {
            let is_paused = self.paused.contains(ledger.stream.name);
            let events = if is_paused { 0 } else { self.random.usize(1..16) };
            feed.tick(events, ledger, &mut self.random);
        }
    }

    fn tick(&mut self) {
        self.feed();
        outputs::collect_finished(&mut self.audit);
        self.disk_filler.iter_mut().for_each(DiskFiller::top_up);
        thread::sleep(TICK);
    }

    pub fn pass(&mut self, time: Duration) {
        let end = Instant::now() + time;
        self.until(|_| if Instant::now() < end { Err(String::new()) } else { Ok(()) });
    }

    /// Sends and audits until `attempt` succeeds. An error of `attempt` says what is still wrong.
    pub fn until<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T, String>) -> T {
        let begun = Instant::now();
        loop {
            match attempt(self) {
                Ok(outcome) => return outcome,
                Err(wrong) => {
                    assert!(begun.elapsed() < HANG_TIMEOUT, "after {HANG_TIMEOUT:?}: {wrong}")
                }
            }
            self.agents.iter_mut().for_each(Agent::assert_no_crash);
            self.tick();
        }
    }

    /// Sends and audits until `is_wrong` holds for no component of an agent.
    pub fn until_none(&mut self, tier: Tier, what: &str, is_wrong: impl Fn(&Component) -> bool) {
        self.until(|rig| {
            let components = rig.agent(tier).status();
            match components.iter().find(|it| is_wrong(it)) {
                Some(component) => Err(format!("{what}: {component:?}")),
                None if components.is_empty() => Err(format!("{} is silent", tier.name())),
                None => Ok(()),
            }
        });
    }

    /// Pauses those of the chosen streams that cannot go on while their source is away.
    pub fn pause(&mut self, chosen: impl Fn(&Stream) -> bool) {
        for (feed, stream) in self.feeds.iter_mut().zip(STREAMS) {
            if must_pause(stream) && chosen(stream) {
                feed.hang_up();
                self.paused.insert(stream.name);
            }
        }
    }

    /// Waits until an agent's sources listen, and resumes the paused streams.
    pub fn resume(&mut self, tier: Tier) {
        let portless = ["taildir", "spooldir", "exec", "seq", "stress", "kafka"];
        self.until_none(tier, "not listening", |it| {
            it.kind == "source" && !portless.contains(&&*it.type_name) && it.counter("port") == 0
        });
        if tier == Tier::Edge {
            self.paused.clear();
        }
    }

    pub fn launch(&mut self, tier: Tier) {
        if tier == Tier::Edge {
            self.seq().begin_part();
            self.agent(tier).config.seq_part = self.seq().part();
        }
        self.agent(tier).spawn();
        self.resume(tier);
    }

    /// Sends a signal while events are on their way, and waits for the agent and its commands to end.
    pub fn end(&mut self, tier: Tier, signal: Signal) -> ExitStatus {
        self.read_counters(tier);
        self.feed();
        self.pause(|_| tier == Tier::Edge);
        thread::sleep(Duration::from_micros(self.random.u64(..5000)));
        self.agent(tier).ask_to_end(signal);
        let status = self.until(|rig| rig.agent(tier).reap().ok_or("the agent goes on".into()));
        if tier == Tier::Edge {
            self.until_commands(0);
            for script in [coprocesses::STEP, coprocesses::SINK] {
                let is_gone = || coprocesses::running(script).is_empty();
                self.until(|_| is_gone().then_some(()).ok_or(format!("{script} still runs")));
            }
        }
        status
    }

    /// With the faults over, waits until every required event has arrived and all is healthy again.
    pub fn settle(&mut self) {
        self.until_commands(STREAMS.iter().filter(|it| it.source == Source::Exec).count());
        // Events that are sent after the faults arrive after the repeats that those caused.
        for feed in &mut self.feeds {
            if let Feed::Spool(spool) = feed {
                spool.flush_at_next_tick();
            }
        }
        self.pass(Duration::from_millis(200));
        TIERS.into_iter().for_each(|tier| self.read_counters(tier));
        self.audit.mark_due();
        self.until(|rig| rig.audit.check_due().map_err(|violation| format!("{violation:?}")));
        for tier in TIERS {
            self.until_none(tier, "not healthy", |it| it.health != "ok");
            let usage = self.agent(tier).usage();
            log::note(&format!("settled; {} uses {usage:?}", tier.name()));
            if let Err(excess) = self.agent(tier).history.record(usage) {
                panic!("{}: {excess}", tier.name());
            }
        }
        self.audit.ledgers.iter_mut().for_each(Ledger::end_round);
        if self.aged.elapsed() > AGING_INTERVAL {
            self.audit.ledgers.iter_mut().for_each(Ledger::age);
            self.aged = Instant::now();
        }
    }

    /// Lets the last events arrive, stops the agents, and prints the result.
    pub fn finish(mut self) {
        self.paused.extend(STREAMS.iter().map(|stream| stream.name));
        self.settle();
        for tier in TIERS {
            assert!(self.end(tier, Signal::TERM).success());
        }
        outputs::collect_rest(&mut self.audit);
        self.audit.mark_due();
        assert_eq!(self.audit.check_due(), Ok(()));
        assert!(!log::since(0).contains("panicked"), "an agent has panicked");

        println!("\n{}", self.audit);
        self.faults.iter().for_each(|(kind, count)| println!("{kind:26}{count:>13}"));
        for tier in TIERS {
            print!("\n{:16}{}", tier.name(), self.agent(tier).history);
        }
    }

    pub fn progress(&self) -> String {
        let [_, arrived, repeats, lost, _] = self.audit.totals();
        let faults: u64 = self.faults.values().sum();
        let [edge, hub] = self.agents.each_ref().map(|agent| {
            let [memory, descriptors, threads, state] = agent.history.last;
            format!("{memory} KiB, {descriptors} fds, {threads} threads, {state} KiB of state")
        });
        format!(
            "{arrived} events, {repeats} repeats, {lost} allowed losses, {faults} faults; \
             edge {edge}; hub {hub}"
        )
    }

    fn until_commands(&mut self, expected: usize) {
        self.until(|_| match running_commands() {
            running if running == expected => Ok(()),
            running => Err(format!("{running} commands run, and {expected} should")),
        });
    }

    /// Checks the counters that must stay 0, and learns how many events `seq` has made.
    fn read_counters(&mut self, tier: Tier) {
        for component in self.agent(tier).status() {
            assert!(ZERO_COUNTERS.iter().all(|name| component.counter(name) == 0), "{component:?}");
            if component.type_name == "seq" {
                self.seq().require(component.counter("EventAcceptedCount"));
            }
        }
    }

    fn seq(&mut self) -> &mut Ledger {
        self.audit.ledgers.iter_mut().find(|it| it.stream.source == Source::Seq).unwrap()
    }
}

impl Drop for Rig {
    /// After a failure, keeps what is on the edge's disk, which ends with the namespace.
    fn drop(&mut self) {
        if thread::panicking() {
            self.agents
                .iter_mut()
                .filter(|it| it.is_running())
                .for_each(|it| it.signal(Signal::KILL));
            self.disk_filler = None;
            let _ = Command::new("cp").args(["-a", Tier::Edge.name(), "edge-at-failure"]).status();
            eprintln!("the log ends with:\n{}", log::since(log::length().saturating_sub(8000)));
        }
    }
}
