//! The conformance test for a [`Channel`].

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;
use tokio::time::{sleep, timeout};

use crate::channel::{Channel, ChannelHandle, Commit, Put, Take, TakeId, Usage};
use crate::config::Build;
use crate::env::Env;
use crate::event::{Batch, BoxError, Cursor, Event, EventId, Mark, Safety, Token};
use crate::lifecycle::guard;

/// The time for one rule. A channel that loses an event shows by reaching it.
const RULE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const SOURCE: &str = "source";
const SINK: &str = "sink";

type Outcome<T = ()> = Result<T, BoxError>;

/// The first rule that [`check_channel`] has found broken.
#[derive(Debug, thiserror::Error)]
#[error("the channel breaks the rule that {rule}: {finding}")]
#[non_exhaustive]
pub struct BrokenRule {
    /// What every channel must do.
    pub rule: &'static str,
    /// What this one did.
    pub finding: String,
}

/// Tests that a channel keeps the rules on which sources and sinks rely: order, limits, rollbacks,
/// acknowledgements, space and use from several threads. A channel that says that it spills, or
/// survives a stop, is held to that too, with its ids, marks and cursors. No crash is simulated.
///
/// `make` gives the channel, or its settings, for a temporary folder, which is also the channel's
/// state folder. For a new folder the channel must be empty. For the same folder again, it must use
/// the same storage. [`TakeTracker`](crate::channel::TakeTracker) has an example.
pub async fn check_channel<C: Build<Box<dyn Channel>>>(
    make: impl Fn(&Path) -> C,
) -> Result<(), BrokenRule> {
    let open = |folder: &Path| {
        ChannelHandle::open(make(folder), Env::channel("checked").state_dir(folder)).map(Subject)
    };
    check("events leave unchanged and in order", &open, order).await?;
    check("a take keeps to its limit", &open, limit).await?;
    check("a rollback returns events to their places", &open, rollback).await?;
    check("events hold their space until they leave", &open, space).await?;
    check("the backlog is the events that are not committed", &open, backlog).await?;
    check("a token is released when its events are durable, and no sooner", &open, tokens).await?;
    check("a written take that rolls back is not lost in silence", &open, failed_sync).await?;
    check("each event leaves once when threads share the channel", &open, threads).await?;
    check("a spill has every event that is not committed", &open, spill).await?;
    check("what is not committed survives a stop", &open, stop).await
}

type Open<'a> = &'a dyn Fn() -> Outcome<Subject>;

async fn check(
    rule: &'static str,
    open: &dyn Fn(&Path) -> Outcome<Subject>,
    test: impl AsyncFnOnce(Open<'_>) -> Outcome,
) -> Result<(), BrokenRule> {
    let outcome = guard(async {
        let folder = TempFolder::create()?;
        let late = |_| "an event, a commit or a token that was due did not come";
        timeout(RULE_TIMEOUT, test(&|| open(&folder.0))).await.map_err(late)?
    });
    outcome.await.map_err(|failure| BrokenRule { rule, finding: failure.to_string() })
}

async fn order(open: Open<'_>) -> Outcome {
    let subject = open()?;
    subject.expect_nothing()?;
    let unusual = vec![Event::new(""), Event::new(&b"\0\xff\r\n"[..]).with_header("é", "")];
    let mut with_common_header = events(0..500);
    with_common_header.set_header("host", "web01");
    let batches = [events(0..1), Batch::from(unusual), with_common_header];
    for batch in &batches {
        subject.put(batch.clone()).await?;
    }
    let sent = Batch::concat(&batches);
    expect_events(&subject.take(sent.len(), usize::MAX).await?, &sent)?;
    subject.expect_nothing()
}

async fn limit(open: Open<'_>) -> Outcome {
    let subject = open()?;
    subject.put(events(0..20)).await?;
    expect_events(&subject.take(2, 1).await?, &events(0..2))?;
    expect_events(&subject.take(18, 7).await?, &events(2..20))
}

async fn rollback(open: Open<'_>) -> Outcome {
    let subject = open()?;
    subject.put(events(0..6)).await?;
    subject.put(events(6..10)).await?;
    let first = subject.take(2, 2).await?;
    let second = subject.take(2, 2).await?;
    let third = subject.take(3, 3).await?;
    subject.channel().roll_back(take_ids(&first));
    subject.commit(&second).await?;
    subject.channel().roll_back(take_ids(&third));
    let again = subject.take(8, 8).await?;
    expect_events(&again, &events((0..2).chain(4..10)))?;
    let before = [event_ids(&first), event_ids(&third)].concat();
    ensure(event_ids(&again).starts_with(&before), "the events came again with other ids")?;
    subject.expect_nothing()
}

async fn backlog(open: Open<'_>) -> Outcome {
    let subject = open()?;
    let expect = |events: u64, when: &str| match subject.channel().backlog() {
        backlog if backlog == events => Ok(()),
        backlog => Err(format!("it is {backlog} {when}, and not {events}")),
    };
    subject.put(events(0..10)).await?;
    expect(10, "after a put")?;
    let takes = subject.take(4, 4).await?;
    expect(10, "with an open take")?;
    subject.channel().roll_back(take_ids(&takes));
    expect(10, "after a rollback")?;
    subject.commit(&subject.take(3, 3).await?).await?;
    Ok(expect(7, "after a commit")?)
}

async fn space(open: Open<'_>) -> Outcome {
    let subject = open()?;
    let used = || subject.channel().capacity().used();
    let when_empty = used();
    subject.put(events(0..10)).await?;
    // What a shared channel has stored elsewhere takes no space in this agent.
    let is_held = || subject.channel().is_shared() || used() != when_empty;
    ensure(is_held(), "the permit was dropped at the put, so the channel is never full")?;
    subject.channel().roll_back(take_ids(&subject.take(10, 4).await?));
    ensure(is_held(), "events that rolled back hold no space")?;
    subject.commit(&subject.take(10, 3).await?).await?;
    ensure(used() == when_empty, &format!("the empty channel still uses {:?}", used()))
}

async fn tokens(open: Open<'_>) -> Outcome {
    let subject = open()?;
    let mut safety = subject.put(events(0..4)).await?;
    let takes = [subject.take(2, 2).await?, subject.take(2, 2).await?];
    for takes in &takes {
        subject.written(takes);
        if !subject.channel().survives_stop() {
            ensure(takes.iter().all(Take::is_urgent), "a take does not say that it is urgent")?;
            let is_open = (&mut safety).now_or_never().is_none();
            ensure(is_open, "the token was gone before all its events were committed")?;
        }
        subject.commit(takes).await?;
    }
    ensure(safety.await.is_ok(), "the token was dropped, and not released")
}

async fn failed_sync(open: Open<'_>) -> Outcome {
    let subject = open()?;
    let safety = subject.put(events(0..4)).await?;
    let takes = subject.take(4, 4).await?;
    subject.written(&takes);
    subject.channel().roll_back(take_ids(&takes));
    match safety.now_or_never() {
        // The sender knows that it has to send them again.
        Some(Err(_)) => Ok(()),
        _ => expect_events(&subject.take(4, 4).await?, &events(0..4)),
    }
}

async fn threads(open: Open<'_>) -> Outcome {
    const THREADS: usize = 4;
    const PUTS: usize = 100;
    let subject = open()?;
    let work = |thread: usize| -> Outcome<(Vec<Commit>, Vec<Take>)> {
        let (mut commits, mut takes) = (Vec::new(), Vec::new());
        for put in thread * PUTS..(thread + 1) * PUTS {
            commits.push(subject.begin_put(events(3 * put..3 * put + 3), None).0);
            takes.extend(subject.channel().take(2)?);
        }
        Ok((commits, takes))
    };
    let outcomes = std::thread::scope(|scope| {
        let threads: [_; THREADS] = std::array::from_fn(|it| scope.spawn(move || work(it)));
        threads.map(|thread| thread.join())
    });
    let mut takes = Vec::new();
    for outcome in outcomes {
        let (commits, taken) = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        try_join_all(commits).await?;
        takes.extend(taken);
    }
    let mut sent = events(0..3 * THREADS * PUTS).to_events();
    let left = sent.len().saturating_sub(joined(&takes).len());
    takes.extend(subject.take(left, usize::MAX).await?);
    let mut taken = joined(&takes).to_events();
    for events in [&mut sent, &mut taken] {
        events.sort_by(|a, b| a.body().cmp(b.body()));
    }
    ensure(taken == sent, "events were lost or repeated")?;
    let mut ids = Vec::from_iter(event_ids(&takes).into_iter().flatten());
    ids.sort_unstable();
    ensure(ids.windows(2).all(|pair| pair[0] != pair[1]), "two events have the same id")?;
    subject.commit(&takes).await?;
    subject.expect_nothing()
}

async fn spill(open: Open<'_>) -> Outcome {
    let subject = open()?;
    if !subject.channel().can_spill() {
        return Ok(());
    }
    let safety = subject.put(events(0..10)).await?;
    subject.commit(&subject.take(2, 2).await?).await?;
    subject.take(3, 3).await?;
    let (batches, tokens): (Vec<_>, Vec<_>) = subject.channel().spill().into_iter().unzip();
    expect_batch(&Batch::concat(&batches), &events(2..10))?;
    for token in tokens {
        token.release();
    }
    ensure(safety.await.is_ok(), "a token was dropped, and not handed over")
}

async fn stop(open: Open<'_>) -> Outcome {
    let subject = open()?;
    if !subject.channel().survives_stop() {
        return Ok(());
    }
    let (mark, cursor) = (Mark::new("stream", 10).with_note("note"), Cursor::new("target", 3));
    subject.begin_put(events(0..10), Some(mark.clone())).0.await?;
    let uncommitted = subject.take(2, 2).await?;
    let committed = subject.take(3, 3).await?;
    subject.channel().commit(SINK, take_ids(&committed), Some(cursor.clone())).await?;
    drop(subject);

    let subject = open()?;
    let again = subject.take(7, 7).await?;
    expect_events(&again, &events((0..2).chain(5..10)))?;
    let has_same_ids = event_ids(&again).starts_with(&event_ids(&uncommitted));
    ensure(has_same_ids, "the events came again with other ids")?;
    if let Some(checkpoints) = subject.channel().checkpoints() {
        let has_offset = checkpoints.offset(SOURCE, "stream") == Some(mark.offset);
        ensure(has_offset && checkpoints.marks(SOURCE) == [mark], "the source's mark is lost")?;
        ensure(checkpoints.cursor(SINK) == Some(cursor), "the sink's cursor is lost")?;
    }
    subject.expect_nothing()
}

/// The channel under test. Dropping it closes the channel.
struct Subject(ChannelHandle);

impl Subject {
    fn channel(&self) -> &dyn Channel {
        self.0.current().channel()
    }

    fn begin_put(&self, batch: Batch, mark: Option<Mark>) -> (Commit, Safety) {
        let (token, safety) = Token::new(true);
        let permit = self.channel().capacity().overdraw(Usage::of(&batch));
        (self.channel().put(Put { batch, token, source: SOURCE.into(), mark, permit }), safety)
    }

    async fn put(&self, batch: Batch) -> Outcome<Safety> {
        let (commit, safety) = self.begin_put(batch, None);
        commit.await.map(|()| safety)
    }

    /// Takes `events` events, at most `limit` at a time. It waits for them, since a channel may have
    /// to fetch them first.
    async fn take(&self, mut events: usize, limit: usize) -> Outcome<Vec<Take>> {
        let mut takes = Vec::new();
        while events > 0 {
            let limit = limit.min(events);
            let Some(take) = self.channel().take(limit)? else {
                sleep(POLL_INTERVAL).await;
                continue;
            };
            let size = take.batch().len();
            ensure((1..=limit).contains(&size), &format!("a take of up to {limit} had {size}"))?;
            ensure(!take_ids(&takes).contains(&take.id()), "two open takes have the same id")?;
            events -= size;
            takes.push(take);
        }
        Ok(takes)
    }

    fn written(&self, takes: &[Take]) {
        for take in takes {
            self.channel().written(take.id());
        }
    }

    fn commit(&self, takes: &[Take]) -> Commit {
        self.channel().commit(SINK, take_ids(takes), None)
    }

    fn expect_nothing(&self) -> Outcome {
        let take = self.channel().take(usize::MAX)?;
        ensure(take.is_none(), "it gave a take when every event was taken or committed")
    }
}

struct TempFolder(PathBuf);

impl TempFolder {
    fn create() -> Outcome<Self> {
        let path = std::env::temp_dir().join(format!("flumix-check-{}", EventId::random()));
        crate::storage::create_private_dir(&path)?;
        Ok(Self(path))
    }
}

impl Drop for TempFolder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

fn events(numbers: impl Iterator<Item = usize>) -> Batch {
    numbers.map(|number| Event::new(number.to_string())).collect()
}

fn joined(takes: &[Take]) -> Batch {
    Batch::concat(&Vec::from_iter(takes.iter().map(|take| take.batch().clone())))
}

fn take_ids(takes: &[Take]) -> Vec<TakeId> {
    takes.iter().map(Take::id).collect()
}

fn event_ids(takes: &[Take]) -> Vec<Option<EventId>> {
    joined(takes).iter().map(|event| event.id()).collect()
}

fn expect_events(takes: &[Take], expected: &Batch) -> Outcome {
    expect_batch(&joined(takes), expected)
}

fn expect_batch(found: &Batch, expected: &Batch) -> Outcome {
    let (found, expected) = (found.to_events(), expected.to_events());
    let differs = |&index: &usize| found.get(index) != expected.get(index);
    let Some(index) = (0..found.len().max(expected.len())).find(differs) else { return Ok(()) };
    Err(format!("it gave {:?} where {:?} was due", found.get(index), expected.get(index)).into())
}

fn ensure(holds: bool, otherwise: &str) -> Outcome {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}
