//! The ids of events that leave a file channel.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use flumix::channel::{File, Memory};
use flumix::dead_letter::DeadLetterFile;
use flumix::source::Input;
use flumix::testkit::CollectingSink;
use flumix::{Agent, AgentBuilder, Batch, Event, EventId, sink};
use futures::StreamExt;
use proptest::prelude::*;

use crate::batches::seeded;
use crate::support::files_in;

fn file_channel(folder: &Path) -> AgentBuilder {
    let channel = File::new(folder).minimum_required_space(1 << 20);
    Agent::builder().source("r", Input::new(), "c").channel("c", channel)
}

/// Stores each body in a put of its own, and stops.
async fn store(builder: AgentBuilder, bodies: &[&'static str]) {
    let agent = builder.start().await.unwrap();
    for body in bodies {
        agent.sender("r").unwrap().send(Event::new(*body)).await.unwrap();
    }
    agent.shutdown().await;
}

fn ids_of(batch: &Batch) -> Vec<EventId> {
    batch.iter().map(|event| event.id().unwrap()).collect()
}

/// The ids in the first delivery, which is not acknowledged.
async fn peek(builder: AgentBuilder) -> Vec<EventId> {
    let (sink, mut deliveries) = sink::stream();
    let agent = builder.sink("k", sink, "c").start().await.unwrap();
    let ids = ids_of(&deliveries.next().await.unwrap());
    drop(deliveries);
    agent.shutdown().await;
    ids
}

fn copy(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    fs::create_dir(to).unwrap();
    for file in files_in(from) {
        fs::copy(&file, to.join(file.file_name().unwrap())).unwrap();
    }
}

#[track_caller]
fn assert_distinct(ids: &[EventId], count: usize) {
    assert_eq!([ids.len(), BTreeSet::from_iter(ids).len()], [count; 2], "{ids:?}");
}

#[actix::test]
async fn ids_stay_through_restarts_and_rollbacks_in_batches_of_any_size() {
    let folder = tempfile::tempdir().unwrap();
    store(file_channel(folder.path()), &["same"; 3]).await;
    store(file_channel(folder.path()), &["same"; 2]).await;
    let joined = peek(file_channel(folder.path())).await;
    assert_distinct(&joined, 5);

    let (sink, mut deliveries) = sink::stream();
    let builder = file_channel(folder.path()).sink("k", sink.batch_size(2), "c");
    let _agent = builder.start().await.unwrap();
    assert_eq!(ids_of(&deliveries.next().await.unwrap()), joined[..2]);
    for expected in joined.chunks(2) {
        let delivery = deliveries.next().await.unwrap();
        assert_eq!(ids_of(&delivery), expected);
        assert_eq!(delivery.to_events()[0].id(), Some(expected[0]));
        delivery.ack();
    }
}

#[actix::test]
async fn no_id_comes_back_after_a_restored_backup_a_torn_tail_or_a_deleted_channel() {
    let root = tempfile::tempdir().unwrap();
    let [data, backup] = ["data", "backup"].map(|name| root.path().join(name));
    // The backup is of a running channel, so its segment is not sealed.
    let agent = file_channel(&data).start().await.unwrap();
    for _ in 0..2 {
        agent.sender("r").unwrap().send(Event::new("same")).await.unwrap();
    }
    copy(&data, &backup);
    agent.sender("r").unwrap().send(Event::new("same")).await.unwrap();
    agent.shutdown().await;
    let mut all = peek(file_channel(&data)).await;

    copy(&backup, &data);
    store(file_channel(&data), &["same"]).await;
    let restored = peek(file_channel(&data)).await;
    assert_eq!(restored[..2], all[..2]);
    all.extend(&restored[2..]);

    copy(&backup, &data);
    let segment = data.join("0000000000-0.events");
    let bytes = fs::read(&segment).unwrap();
    fs::write(&segment, &bytes[..bytes.len() - 40]).unwrap();
    store(file_channel(&data), &["same"]).await;
    let torn = peek(file_channel(&data)).await;
    assert_eq!(torn[0], all[0]);
    all.extend(&torn[1..]);

    fs::remove_dir_all(&data).unwrap();
    store(file_channel(&data), &["same"]).await;
    all.extend(peek(file_channel(&data)).await);
    assert_distinct(&all, 6);
}

#[actix::test]
async fn a_channel_of_the_first_release_gets_ids_that_survive_a_crash() {
    let root = tempfile::tempdir().unwrap();
    let [data, crashed] = ["data", "crashed"].map(|name| root.path().join(name));
    let old = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/channel-v1");
    copy(&old, &data);
    let (sink, mut deliveries) = sink::stream();
    let agent = file_channel(&data).sink("k", sink, "c").start().await.unwrap();
    let first = ids_of(&deliveries.next().await.unwrap());
    copy(&data, &crashed);
    drop(deliveries);
    agent.shutdown().await;

    store(file_channel(&crashed), &["new"]).await;
    let mut all = peek(file_channel(&crashed)).await;
    assert_eq!(all[..3], first);
    // That release could have written the same bytes for other events.
    copy(&old, &data);
    all.extend(peek(file_channel(&data)).await);
    assert_distinct(&all, 7);
}

#[actix::test]
async fn a_spill_has_ids_which_it_keeps_as_an_earlier_store() {
    let root = tempfile::tempdir().unwrap();
    let [state, data] = ["state", "data"].map(|name| root.path().join(name));
    let memory = || {
        let builder = Agent::builder().source("r", Input::new(), "c");
        builder.channel("c", Memory::new()).state_dir(&state)
    };
    store(memory(), &["same"; 2]).await;
    let spilled = peek(memory()).await;
    store(file_channel(&data).state_dir(&state), &["same"; 2]).await;
    let all = peek(file_channel(&data).state_dir(&state)).await;
    assert_eq!(all[..2], spilled);
    assert_distinct(&all, 4);
}

#[actix::test]
async fn a_dead_letter_keeps_its_id() {
    let root = tempfile::tempdir().unwrap();
    let [state, data] = ["state", "data"].map(|name| root.path().join(name));
    let reject_second = async |builder: AgentBuilder| {
        store(file_channel(&data), &["good", "bad"]).await;
        let (sink, mut deliveries) = sink::stream();
        let agent = builder.sink("k", sink, "c").start().await.unwrap();
        let mut delivery = deliveries.next().await.unwrap();
        let id = ids_of(&delivery)[1];
        delivery.reject(1, "not yet");
        delivery.ack();
        agent.shutdown().await;
        id
    };
    let dead = CollectingSink::new();
    let builder =
        file_channel(&data).channel("dead", Memory::new()).sink("d", dead.clone(), "dead");
    let id = reject_second(builder.dead_letter_channel("k", "dead")).await;
    assert_eq!(dead.events()[0].header("flumix.deadLetter.id"), Some(&*id.to_string()));
    assert_eq!(dead.events()[0].id(), None);

    let id = reject_second(file_channel(&data).state_dir(&state)).await;
    DeadLetterFile::find(&state).unwrap().remove(0).resend().unwrap();
    assert_eq!(peek(file_channel(&data).state_dir(&state)).await, [id]);
}

#[test]
fn ids_follow_their_events_through_slices_and_copies() {
    let (first, mut batch) = (EventId::random(), Batch::from(vec![Event::new("same"); 6]));
    batch.set_ids(first);
    assert_eq!(ids_of(&batch.split_to(1)), [first]);
    batch.annotate(|_, headers| _ = headers.set("seen", "yes"));
    batch.retain(|event| event.id() != Some(first.plus(3)));
    let mut events = batch.to_events();
    events.insert(1, Event::new("no id"));
    let ids = Vec::from_iter(Batch::from(events).iter().map(|event| event.id()));
    assert_eq!(ids, [Some(1), None, Some(2), Some(4), Some(5)].map(|at| Some(first.plus(at?))));
}

#[test]
fn the_text_of_an_id_is_fixed_and_other_text_is_refused() {
    let id = |number: u128| EventId::from_bytes(number.to_be_bytes()).unwrap();
    assert_eq!(id(32 + 18).to_string(), "0000000000000000000000001j");
    assert_eq!(id(u128::MAX).to_string(), "7zzzzzzzzzzzzzzzzzzzzzzzzz");
    for text in [String::new(), "1j".into(), "1".repeat(27), "é".repeat(13)] {
        assert!(text.parse::<EventId>().is_err(), "{text}");
    }
    for digit in ["0", "8", "u", "A"] {
        assert!(digit.repeat(26).parse::<EventId>().is_err(), "{digit}");
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn an_id_comes_back_from_its_text(number in 1..=u128::MAX) {
        let id = EventId::from_bytes(number.to_be_bytes()).unwrap();
        prop_assert_eq!(id.to_string().parse(), Ok(id));
        prop_assert_eq!(serde_json::from_str::<EventId>(&serde_json::to_string(&id)?)?, id);
    }
}
