//! Faults that are over at once, and the losses and duplicates that each allows.

use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};

use super::Outage;
use crate::audit::Ledger;
use crate::config::Toggle;
use crate::feeds::{Feed, Rotation};
use crate::layout::{Channel, Sink, Stream, Tier};
use crate::rig::Rig;
use crate::{coprocesses, log};

/// How long a reload waits for the answers of a network sink.
const NETWORK_SINK_CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstantFault {
    Rotate(Rotation),
    CrashCommands,
    KillSteps,
    KillSinkCommands,
    Reload(Tier),
    ReloadMistake,
    Stop(Tier),
    Kill(Tier),
}

impl InstantFault {
    pub const ALL: &[Self] = &[
        Self::Rotate(Rotation::Rename),
        Self::Rotate(Rotation::RenameAway),
        Self::Rotate(Rotation::Delete),
        Self::Rotate(Rotation::CopyTruncate),
        Self::CrashCommands,
        Self::KillSteps,
        Self::KillSinkCommands,
        Self::Reload(Tier::Edge),
        Self::Reload(Tier::Hub),
        Self::ReloadMistake,
        Self::Stop(Tier::Edge),
        Self::Stop(Tier::Hub),
        Self::Kill(Tier::Edge),
        Self::Kill(Tier::Hub),
    ];

    pub fn restarts(self) -> bool {
        matches!(self, Self::Stop(_) | Self::Kill(_))
    }

    pub fn can_come_during(self, outage: Outage) -> bool {
        let needs_hub =
            [Self::Reload, Self::Stop, Self::Kill].iter().any(|it| it(Tier::Hub) == self);
        !(needs_hub && outage == Outage::Hub)
    }

    pub fn inject(self, rig: &mut Rig, outage: Outage) {
        match self {
            Self::Rotate(rotation) => rotate(rig, rotation),
            Self::CrashCommands => crash_commands(rig),
            Self::KillSteps => kill_all(rig, coprocesses::STEP, "kill of an interceptor"),
            Self::KillSinkCommands => {
                kill_all(rig, coprocesses::SINK, "kill of a sink's command");
                allow_duplicates(rig, |stream| stream.route.sink == Sink::Exec);
            }
            Self::Reload(tier) => reload(rig, tier, outage),
            Self::ReloadMistake => {
                rig.note("reload with a mistake", "");
                assert!(!load_config(
                    rig,
                    Tier::Edge,
                    "edge.channels.file-roll.type = no-such-type"
                ));
            }
            Self::Stop(tier) => {
                stop(rig, tier, outage);
                rig.launch(tier);
            }
            Self::Kill(tier) => {
                rig.note(&format!("SIGKILL of the {}", tier.name()), "");
                rig.end(tier, Signal::KILL);
                rig.audit.ledgers.iter_mut().for_each(|ledger| ledger.note_kill(tier));
                rig.agent(tier).config.is_renamed ^= true;
                rig.launch(tier);
            }
        }
    }
}

/// Rotates each log for which the docs promise that this loses nothing.
fn rotate(rig: &mut Rig, rotation: Rotation) {
    for index in 0..rig.feeds.len() {
        let Feed::Log(log) = &rig.feeds[index] else { continue };
        let (path, ledger) = (log.path.clone(), &rig.audit.ledgers[index]);
        let (stream, (arrived, _)) = (ledger.stream, ledger.progress(ledger.part()));
        let is_safe = match rotation {
            Rotation::Rename | Rotation::CopyTruncate => true,
            // Only a file channel is sure to know the file by now.
            Rotation::RenameAway => arrived > 0 && stream.route.channel == Channel::File,
            // After a truncation, what is open may not yet be known as the current part.
            Rotation::Delete => arrived > 0 && rig.agent(Tier::Edge).has_open(&path),
        };
        if is_safe && let Feed::Log(log) = &mut rig.feeds[index] {
            log.rotate(rotation, &mut rig.audit.ledgers[index]);
            rig.note(&format!("rotation: {rotation:?}"), stream.name);
        }
    }
}

fn crash_commands(rig: &mut Rig) {
    for index in 0..rig.feeds.len() {
        let ledger = &mut rig.audit.ledgers[index];
        if let Feed::Pipe(pipe) = &mut rig.feeds[index]
            && pipe.is_running()
        {
            pipe.crash(ledger);
            let name = ledger.stream.name;
            rig.note("crash of a command", name);
        } else if let Feed::History(history) = &rig.feeds[index]
            && history.crash()
        {
            let name = ledger.stream.name;
            rig.note("crash of a resuming command", name);
        }
    }
}

/// Kills each process that runs `script`, while events are on their way to it.
fn kill_all(rig: &mut Rig, script: &str, kind: &str) {
    let processes = rig.until(|_| match coprocesses::running(script) {
        none if none.is_empty() => Err(format!("{script} does not run")),
        processes => Ok(processes),
    });
    rig.feed();
    std::thread::sleep(Duration::from_micros(rig.random.u64(..5000)));
    for process in processes {
        if kill_process(process, Signal::KILL).is_ok() {
            rig.note(kind, "");
        }
    }
}

/// Changes about a third of an agent's components.
fn reload(rig: &mut Rig, tier: Tier, outage: Outage) {
    let mut toggles = rig.agent(tier).config.toggles();
    toggles.retain(|_| rig.random.u8(..3) == 0);
    rig.note(&format!("reload of the {}", tier.name()), &format!("{toggles:?}"));
    for &toggle in &toggles {
        rig.agent(tier).config.flip(toggle);
    }
    rig.pause(|stream| toggles.contains(&Toggle::Source(stream.name)));
    let begun = Instant::now();
    assert!(load_config(rig, tier, ""));
    let was_slow = begun.elapsed() >= NETWORK_SINK_CLOSE_TIMEOUT;
    // A network sink sends again what its peer had not acknowledged.
    allow_duplicates(rig, |Stream { route, .. }| {
        let is_replaced = tier == Tier::Edge && toggles.contains(&Toggle::Sink(route.name));
        let is_cut_off = route.is_rpc() && toggles.contains(&Toggle::Source(route.name));
        is_cut_off || is_replaced && route.hop.is_some() && (was_slow || outage.hits(route, tier))
    });
    rig.resume(tier);
}

/// Has an agent read its config, with `more` at its end. Says whether the reload succeeded.
fn load_config(rig: &mut Rig, tier: Tier, more: &str) -> bool {
    let before = log::length();
    rig.agent(tier).write_config(more);
    rig.agent(tier).signal(Signal::HUP);
    rig.until(|_| match log::since(before) {
        said if said.contains("not reloaded") => Ok(false),
        said if said.contains("reloaded: ") => Ok(true),
        _ => Err("the reload goes on".into()),
    })
}

pub(super) fn stop(rig: &mut Rig, tier: Tier, outage: Outage) {
    rig.note(&format!("SIGTERM of the {}", tier.name()), "");
    let status = rig.end(tier, Signal::TERM);
    let ledgers = rig.audit.ledgers.iter_mut();
    match (tier, status.code()) {
        (Tier::Edge, Some(0)) => ledgers.for_each(Ledger::note_stop),
        // The agent has said that it could not keep everything.
        (Tier::Edge, Some(1)) if outage == Outage::FullDisk => {
            ledgers.for_each(|ledger| ledger.note_kill(tier));
        }
        // When its connection ends, a sink sends again all that its channel has not committed.
        (Tier::Hub, Some(0)) => allow_duplicates(rig, |stream| stream.route.is_rpc()),
        _ => panic!("the {} ended with {status}", tier.name()),
    }
}

pub(super) fn allow_duplicates(rig: &mut Rig, chosen: impl Fn(&Stream) -> bool) {
    rig.audit.ledgers.iter_mut().filter(|it| chosen(&it.stream)).for_each(Ledger::allow_duplicates);
}
