//! The model test: a replayable source and two sinks with cursors, on a disk that fails.

mod disk;
mod edge_cases;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use futures::FutureExt;

use self::disk::{FakeDisk, Fault};
use super::appender::Appender;
use super::committer::Committer;
use super::folders::Folders;
use super::log::{Layout, Log};
use super::positions::MarkChange;
use crate::channel::{Capacity, ChannelContext, CheckpointStore, Commit, Permit, TakeId, Usage};
use crate::event::{Batch, Cursor, Event, EventId, Mark, Token};

const SINKS: [&str; 2] = ["left", "right"];

fn event(number: u64) -> Event {
    let event = Event::new(format!("{number} {}", "\n.".repeat(number as usize % 9)));
    if number.is_multiple_of(3) { event.with_header("n", number.to_string()) } else { event }
}

/// The source's and the sinks' state, which is outside the channel and survives a power cut.
#[derive(Default)]
struct World {
    acknowledged: u64,
    outputs: [Vec<Event>; 2],
    committed: [usize; 2],
    /// The ids under which each body has been taken.
    ids: BTreeMap<Vec<u8>, BTreeSet<Option<EventId>>>,
}

/// One run of an agent.
struct Run {
    log: Arc<Log>,
    appender: Appender,
    committer: Committer,
    sent: u64,
    puts: Vec<(u64, Commit)>,
    takes: [Vec<TakeId>; 2],
    commits: Vec<(usize, usize, Commit)>,
}

fn ensure(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn open(disk: &FakeDisk, segment_bytes: u64) -> std::io::Result<(Arc<Log>, Appender, Committer)> {
    let context = ChannelContext::new(&crate::env::Env::channel("c"));
    let (folders, max_bytes) = (vec!["/c".into()], 7 * segment_bytes);
    let layout = Layout { folders, segment_bytes, max_bytes, min_free_bytes: 0 };
    Log::open(
        Arc::new(disk.clone()),
        Folders::default(),
        layout,
        Capacity::new(Usage::default()),
        context,
    )
}

impl Run {
    fn start(disk: &FakeDisk, world: &mut World) -> Result<Option<Self>, &'static str> {
        let Ok((log, appender, committer)) = open(disk, 700) else { return Ok(None) };
        let sent = log.offset("source", "stream").unwrap_or(0);
        ensure(sent >= world.acknowledged, "an acknowledged put is lost")?;
        let (puts, takes, commits) = Default::default();
        let mut run = Self { log, appender, committer, sent, puts, takes, commits };
        for sink in 0..2 {
            run.roll_back(sink, world);
            let kept = world.outputs[sink].len() >= world.committed[sink];
            ensure(kept, "an acknowledged commit is lost")?;
        }
        Ok(Some(run))
    }

    fn act(&mut self, rng: &mut Rng, world: &mut World) {
        let sink = rng.usize(..2);
        match rng.u8(..12) {
            0..4 => {
                let end = self.sent + rng.u64(1..5);
                let batch: Batch = (self.sent..end).map(event).collect();
                let change = MarkChange::Mark("source".into(), Mark::new("stream", end));
                self.puts
                    .push((end, self.log.put(batch, change, Token::default(), Permit::default())));
                self.sent = end;
            }
            4..6 => drop(self.appender.step()),
            6..9 => drop(self.take(sink, rng.usize(1..6), world)),
            9 => self.roll_back(sink, world),
            _ => {
                let length = world.outputs[sink].len();
                let (takes, cursor) =
                    (self.takes[sink].split_off(0), Cursor::new("", length as u64));
                self.commits.push((
                    sink,
                    length,
                    self.log.commit(SINKS[sink], takes, Some(cursor)),
                ));
                if rng.bool() {
                    drop(self.committer.step());
                }
            }
        }
        let succeeded = |commit: &mut Commit| commit.now_or_never().is_some_and(|end| end.is_ok());
        for (end, _) in self.puts.extract_if(.., |(_, commit)| succeeded(commit)) {
            world.acknowledged = end;
        }
        for (sink, length, _) in self.commits.extract_if(.., |(_, _, commit)| succeeded(commit)) {
            world.committed[sink] = length;
        }
    }

    fn take(&mut self, sink: usize, limit: usize, world: &mut World) -> Option<()> {
        let take = self.log.take(limit).expect("reads do not fail")?;
        world.outputs[sink].extend(take.batch.to_events());
        for event in take.batch.iter() {
            world.ids.entry(event.body().to_vec()).or_default().insert(event.id());
        }
        self.takes[sink].push(take.id);
        Some(())
    }

    fn roll_back(&mut self, sink: usize, world: &mut World) {
        self.log.roll_back(self.takes[sink].split_off(0));
        let cursor = self.log.cursor(SINKS[sink]).map_or(0, |cursor| cursor.offset);
        world.outputs[sink].truncate(cursor as usize);
    }
}

/// Runs three times, with a kill or a power cut after each, and then drains. Gives the steps taken.
fn simulate(
    seed: u64,
    fault: Option<(usize, Fault)>,
    skip_syncs_of: Option<&'static str>,
) -> Result<usize, &'static str> {
    let (disk, mut world) = (FakeDisk(Arc::default()), World::default());
    disk.0.lock().fault = fault;
    disk.0.lock().skip_syncs_of = skip_syncs_of;
    let mut rng = Rng::with_seed(seed);
    let mut crash_rng = Rng::with_seed(seed + fault.map_or(0, |(at, _)| at as u64));
    for round in 0..3 {
        if let Some(mut run) = Run::start(&disk, &mut world)? {
            for _ in 0..40 {
                run.act(&mut rng, &mut world);
                if disk.0.lock().is_off() {
                    break;
                }
            }
        }
        let mut disk = disk.0.lock();
        // After a mere kill, the cache would pass off what a failed sync dropped as written.
        if round > 0 || disk.is_off() || matches!(fault, Some((_, Fault::Io))) {
            disk.reboot(&mut crash_rng);
        }
        if disk.is_off() {
            disk.fault = None;
        }
    }
    disk.0.lock().fault = None;
    let steps = disk.0.lock().steps;
    let mut run = Run::start(&disk, &mut world)?.ok_or("the channel does not open")?;
    while run.take(0, 100, &mut world).is_some() {}
    let (mut delivered, mut sent) =
        (world.outputs.concat(), Vec::from_iter((0..run.sent).map(event)));
    for events in [&mut delivered, &mut sent] {
        events.sort_by(|a, b| a.body().cmp(b.body()));
    }
    ensure(delivered == sent, "events are lost, repeated or invented")?;
    ensure(world.ids.values().all(|ids| ids.len() == 1), "an event has had two ids")?;
    let ids = BTreeSet::from_iter(world.ids.values().flatten().flatten());
    ensure(ids.len() == sent.len(), "an event has no id of its own").map(|()| steps)
}

fn at_every_step(fault: Fault, skip_syncs_of: Option<&'static str>) -> Result<(), String> {
    for seed in 0..3 {
        let steps = simulate(seed, None, skip_syncs_of)?;
        assert!(steps > 80, "only {steps} steps");
        for step in 0..steps {
            simulate(seed, Some((step, fault)), skip_syncs_of)
                .map_err(|error| format!("{error}: seed {seed}, step {step}"))?;
        }
    }
    Ok(())
}

#[test]
fn a_power_cut_at_any_step_leaves_each_event_once() {
    assert_eq!(at_every_step(Fault::PowerCut, None), Ok(()));
}

#[test]
fn an_io_error_at_any_step_leaves_each_event_once() {
    assert_eq!(at_every_step(Fault::Io, None), Ok(()));
}

#[test]
fn a_full_disk_at_any_step_leaves_each_event_once() {
    assert_eq!(at_every_step(Fault::Full, None), Ok(()));
}

#[test]
fn the_model_fails_when_any_kind_of_sync_is_removed() {
    for skipped in [".events", "takes", "marks", "the folder"] {
        assert!(at_every_step(Fault::PowerCut, Some(skipped)).is_err(), "{skipped}");
    }
}
