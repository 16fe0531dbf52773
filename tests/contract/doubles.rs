//! Components that a test steers, and the way to name them in a config.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use flumix::channel::{
    Capacity, Channel, ChannelContext, CheckpointStore, Commit, Memory, Put, Take, TakeId,
};
use flumix::config::{Build, Validator};
use flumix::event::{Cursor, EventRef, Mark};
use flumix::sink::BoxSink;
use flumix::source::{PollContext, Status};
use flumix::testkit::CollectingSink;
use flumix::{BoxError, DeliveryError, Event, PollableSource, Types};
use parking_lot::{Condvar, Mutex};
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};

use crate::finishes;

static REGISTERED: Mutex<Vec<Box<dyn Any + Send>>> = Mutex::new(Vec::new());

/// Gives a number by which a config can refer to `value`.
pub(crate) fn register(value: &(impl Clone + Send + 'static)) -> usize {
    let mut registered = REGISTERED.lock();
    registered.push(Box::new(value.clone()));
    registered.len() - 1
}

/// The value for which [`register`] gave `id`.
pub(crate) fn registered<T: Clone + 'static>(id: usize) -> T {
    REGISTERED.lock()[id].downcast_ref::<T>().unwrap().clone()
}

/// The built-in types, the sink `collecting` and the channel `faulty`.
pub(crate) fn types() -> Types {
    Types::default().sink::<CollectingSettings>("collecting").channel::<FaultySettings>("faulty")
}

/// The config lines that make `sink` the sink `name`, which takes from `channel`.
pub(crate) fn collecting(name: &str, channel: &str, sink: &CollectingSink) -> String {
    let settings = format!("type = collecting\nchannel = {channel}\nid = {}", register(sink));
    crate::prefixed(&format!("sinks.{name}."), &settings)
}

#[derive(Deserialize)]
struct CollectingSettings {
    id: usize,
}

impl Build<BoxSink> for CollectingSettings {
    fn build(self, _: &mut Validator<'_>) -> BoxSink {
        BoxSink::new(registered::<CollectingSink>(self.id))
    }
}

/// Blocks the threads that [`wait`](Self::wait) until it is released. Clones share their state.
#[derive(Clone, Default)]
pub(crate) struct Latch(Arc<LatchState>);

#[derive(Default)]
struct LatchState {
    reached: AtomicBool,
    released: Mutex<bool>,
    changed: Condvar,
}

impl Latch {
    pub(crate) fn wait(&self) {
        self.0.reached.store(true, SeqCst);
        self.0.changed.wait_while(&mut self.0.released.lock(), |released| !*released);
    }

    /// Resolves once a thread has called [`wait`](Self::wait).
    pub(crate) async fn reached(&self) {
        crate::until("a thread reaches the latch", || self.0.reached.load(SeqCst)).await;
    }

    pub(crate) fn release(&self) {
        *self.0.released.lock() = true;
        self.0.changed.notify_all();
    }
}

/// What is wrong with a `faulty` channel, which is otherwise a memory channel.
#[derive(Clone)]
pub(crate) enum ChannelFault {
    /// No put is ever stored or answered, as with a broker that is silent.
    PutsHang,
    /// `open` blocks its thread at the latch, as a long import does.
    OpenBlocks(Latch),
    /// The next call of `checkpoints` panics whenever the flag is set, and clears the flag.
    CheckpointsPanic(Arc<AtomicBool>),
    /// Other agents take from it, as from Kafka. They are stood for by this list of bodies.
    Shared(Arc<Mutex<Vec<String>>>),
}

impl ChannelFault {
    /// The config lines that give the channel `name` this fault.
    pub(crate) fn config(&self, name: &str) -> String {
        format!("channels.{name}.type = faulty\nchannels.{name}.id = {}\n", register(self))
    }
}

impl Build<Box<dyn Channel>> for ChannelFault {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Channel> {
        let inner = Memory::new().build(validator);
        Box::new(FaultyChannel { inner, fault: self, unanswered: Mutex::default() })
    }
}

#[derive(Deserialize)]
struct FaultySettings {
    id: usize,
}

impl Build<Box<dyn Channel>> for FaultySettings {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Channel> {
        registered::<ChannelFault>(self.id).build(validator)
    }
}

/// The inner channel is never opened, so it keeps nothing in the state folder.
struct FaultyChannel {
    inner: Box<dyn Channel>,
    fault: ChannelFault,
    /// Held, because dropping a put would tell its sender that it has failed.
    unanswered: Mutex<Vec<Put>>,
}

impl Channel for FaultyChannel {
    fn open(&mut self, _: ChannelContext) -> Result<(), BoxError> {
        if let ChannelFault::OpenBlocks(latch) = &self.fault {
            latch.wait();
        }
        Ok(())
    }

    fn capacity(&self) -> &Capacity {
        self.inner.capacity()
    }

    fn put(&self, put: Put) -> Commit {
        if let ChannelFault::PutsHang = self.fault {
            self.unanswered.lock().push(put);
            return Box::pin(std::future::pending());
        }
        if let ChannelFault::Shared(bodies) = &self.fault {
            let text = |event: EventRef| String::from_utf8_lossy(event.body()).into_owned();
            bodies.lock().extend(put.batch.iter().map(text));
            put.token.release();
            return flumix::channel::committed();
        }
        self.inner.put(put)
    }

    fn is_shared(&self) -> bool {
        matches!(self.fault, ChannelFault::Shared(_))
    }

    fn take(&self, limit: usize) -> Result<Option<Take>, BoxError> {
        self.inner.take(limit)
    }

    fn commit(&self, sink: &str, takes: Vec<TakeId>, cursor: Option<Cursor>) -> Commit {
        self.inner.commit(sink, takes, cursor)
    }

    fn roll_back(&self, takes: Vec<TakeId>) {
        self.inner.roll_back(takes);
    }

    fn backlog(&self) -> u64 {
        self.inner.backlog()
    }

    fn checkpoints(&self) -> Option<&dyn CheckpointStore> {
        if let ChannelFault::CheckpointsPanic(armed) = &self.fault {
            assert!(!armed.swap(false, SeqCst), "`checkpoints` panics, as the test asked");
        }
        None
    }
}

type MarkedPut = (Event, Mark, oneshot::Sender<Result<(), DeliveryError>>);

/// A polled source that calls `put_marked` whenever its [`MarkedSender`] says so.
pub(crate) struct MarkedSource(mpsc::UnboundedReceiver<MarkedPut>);

pub(crate) struct MarkedSender(mpsc::UnboundedSender<MarkedPut>);

pub(crate) fn marked_source() -> (MarkedSource, MarkedSender) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (MarkedSource(receiver), MarkedSender(sender))
}

impl MarkedSender {
    /// What `put_marked` returned, or a failure if it panicked.
    pub(crate) async fn put(&self, body: &str, offset: u64) -> Result<(), DeliveryError> {
        let (reply, outcome) = oneshot::channel();
        self.0.send((Event::new(body.to_owned()), Mark::new("stream", offset), reply)).unwrap();
        let outcome = finishes("the put is answered", outcome).await;
        outcome.unwrap_or_else(|cause| Err(DeliveryError::failed(cause)))
    }
}

impl PollableSource for MarkedSource {
    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        let next = tokio::select! {
            next = self.0.recv() => next,
            () = context.stopping() => None,
        };
        let Some((event, mark, reply)) = next else { return Ok(Status::Done) };
        let _ = reply.send(context.put_marked(event.into(), mark).await);
        Ok(Status::Ready)
    }
}
