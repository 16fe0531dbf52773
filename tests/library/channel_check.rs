//! The conformance test for channels passes sound ones, and names what is wrong with others.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use flumix::channel::{
    Capacity, Channel, Commit, File, Memory, Put, Take, TakeId, TakeTracker, Usage, committed,
};
use flumix::event::Cursor;
use flumix::sink::Exec;
use flumix::source::{Input, Sequence};
use flumix::testkit::{CollectingSink, check_channel};
use flumix::{Agent, Batch, BoxError, Event, Restart, RestartPolicy};
use parking_lot::Mutex;

use crate::{numbers, start_paused};

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    None,
    NewestFirst,
    IgnoresLimit,
    IgnoresRollback,
    NeverCommits,
    DropsPermit,
    CountsWrongly,
    ReleasesEarly,
    ClaimsToSpill,
    ClaimsDurability,
}

struct Queue {
    bug: Bug,
    capacity: Capacity,
    puts: Mutex<VecDeque<Put>>,
    takes: TakeTracker,
}

fn queue(bug: Bug) -> Queue {
    let capacity = Capacity::new(Usage { events: 1000, bytes: 1 << 20 });
    Queue { bug, capacity, puts: Mutex::default(), takes: TakeTracker::default() }
}

impl Channel for Queue {
    fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    fn put(&self, mut put: Put) -> Commit {
        match self.bug {
            Bug::DropsPermit => put.permit = Default::default(),
            Bug::CountsWrongly => put.permit.release(Usage::events(1)),
            Bug::ReleasesEarly => std::mem::take(&mut put.token).release(),
            _ => {}
        }
        self.puts.lock().push_back(put);
        committed()
    }

    fn take(&self, limit: usize) -> Result<Option<Take>, BoxError> {
        let limit = if self.bug == Bug::IgnoresLimit { usize::MAX } else { limit };
        Ok(self.takes.take(limit, || match self.bug {
            Bug::NewestFirst => self.puts.lock().pop_back(),
            _ => self.puts.lock().pop_front(),
        }))
    }

    fn commit(&self, _: &str, takes: Vec<TakeId>, _: Option<Cursor>) -> Commit {
        if self.bug == Bug::NeverCommits { committed() } else { self.takes.commit(takes) }
    }

    fn roll_back(&self, takes: Vec<TakeId>) {
        if self.bug != Bug::IgnoresRollback {
            self.takes.roll_back(takes);
        }
    }

    fn can_spill(&self) -> bool {
        self.bug == Bug::ClaimsToSpill
    }

    fn survives_stop(&self) -> bool {
        self.bug == Bug::ClaimsDurability
    }
}

#[actix::test]
async fn the_built_in_channels_conform() {
    check_channel(|_| Memory::new()).await.unwrap();
    check_channel(|folder| File::new(folder).minimum_required_space(1 << 20)).await.unwrap();
}

#[actix::test]
async fn a_channel_that_counts_nothing_conforms_and_delivers() {
    check_channel(|_| queue(Bug::None)).await.unwrap();
    let sink = CollectingSink::new();
    sink.fail_next(2);
    let builder = Agent::builder().source("r", Sequence::up_to(10_000), "c");
    let builder = builder.channel("c", queue(Bug::None)).sink("k", sink.clone(), "c");
    let agent = start_paused(builder).await;
    agent.until_done().await;
    assert!(agent.shutdown().await.is_lossless());
    assert_eq!(sink.bodies(), numbers(0..10_000));
}

#[actix::test]
async fn each_bug_breaks_its_rule() {
    tokio::time::pause();
    for (bug, rule) in [
        (Bug::NewestFirst, "in order"),
        (Bug::IgnoresLimit, "its limit"),
        (Bug::IgnoresRollback, "a rollback returns"),
        (Bug::NeverCommits, "hold their space"),
        (Bug::CountsWrongly, "the backlog"),
        (Bug::DropsPermit, "hold their space"),
        (Bug::ReleasesEarly, "a token is released"),
        (Bug::ClaimsToSpill, "a spill"),
        (Bug::ClaimsDurability, "survives a stop"),
    ] {
        let broken = check_channel(|_| queue(bug)).await.unwrap_err();
        assert!(broken.rule.contains(rule), "{rule}: {broken}");
    }
}

#[actix::test]
async fn a_dying_command_gets_past_its_bad_event_in_a_channel_that_cannot_cut_a_take() {
    let folder = tempfile::tempdir().unwrap();
    let command = Exec::shell("while read n; do [ $n = 40 ] && exit 3; echo $n >> out; done");
    let at_once = RestartPolicy::new(Restart::Always).throttle(Duration::ZERO);
    let agent = Agent::builder()
        .state_dir(folder.path().join("state"))
        .source("r", Input::new(), "c")
        .channel("c", queue(Bug::None))
        .sink("k", command.working_directory(folder.path()).restart(at_once), "c");
    let agent = agent.start().await.unwrap();
    let events = Batch::from_iter((0..100).map(|number| Event::new(number.to_string())));
    agent.sender("r").unwrap().send_batch(events).await.unwrap();
    agent.drain().await.unwrap();
    let report = agent.shutdown().await;
    assert_eq!((report.delivered, report.set_aside), (99, 1));
    let out = std::fs::read_to_string(folder.path().join("out")).unwrap();
    let arrived = BTreeSet::from_iter(out.lines().map(|line| line.parse::<u32>().unwrap()));
    assert!(arrived.into_iter().eq((0..40).chain(41..100)));
}
