//! The actors that drive sources and sinks, and supervise them.
//!
//! Every runner stops in two steps. At [`Stop`] a source flushes and a sink drains its channel. At
//! [`Finish`] a sink syncs and closes, and a source saves the positions that this has made safe.

mod event_driven;
mod group;
mod lane;
mod poison;
mod pollable;
mod poller;
mod source;

use actix::dev::ToEnvelope;
use actix::prelude::*;
use tokio::time::Instant;

use self::group::Member;
pub(crate) use self::group::Place;
use self::lane::Lane;
use self::poller::{Poller, Task};
pub(crate) use self::source::{SourceRunner, SourceSurroundings};
use crate::lifecycle::{Control, Stop, Wakeup};
use crate::policy::Backoff;
use crate::sink::{BoxSink, SinkContext};

/// Polls a sink's channel, and is woken by it.
type SinkRunner<T> = Poller<T>;

/// The last message to a runner. It waits for what is under way until the deadline.
#[derive(Clone, Copy, Debug, Message)]
#[rtype(result = "()")]
struct Finish {
    deadline: Instant,
}

/// The address of a runner of any kind.
#[derive(Clone)]
pub(crate) struct Runner {
    control: Recipient<Control>,
    stop: Recipient<Stop>,
    finish: Recipient<Finish>,
}

impl Runner {
    /// Starts a sink, by itself or at its `place` in a group.
    pub(crate) fn for_sink(
        sink: BoxSink,
        context: SinkContext,
        place: Option<Place>,
        arbiter: &ArbiterHandle,
    ) -> Self {
        match place {
            None => {
                Self::drive(context, Wakeup::default(), arbiter, |at| Lane::new(sink, at, None))
            }
            Some(place) => {
                Self::drive(context, place.wakeup(), arbiter, |at| Member::new(sink, at, place))
            }
        }
    }

    fn drive<T: Task>(
        context: SinkContext,
        wakeup: Wakeup,
        arbiter: &ArbiterHandle,
        task: impl FnOnce(SinkContext) -> T + Send + 'static,
    ) -> Self {
        context.channel.notify(wakeup.clone());
        Self::at(SinkRunner::start_in_arbiter(arbiter, |_| {
            let monitor = context.monitor.clone();
            SinkRunner::new(task(context), monitor, Backoff::default(), wakeup)
        }))
    }

    fn at<A>(address: Addr<A>) -> Self
    where
        A: Handler<Control> + Handler<Stop> + Handler<Finish>,
        A::Context: ToEnvelope<A, Control> + ToEnvelope<A, Stop> + ToEnvelope<A, Finish>,
    {
        Self {
            control: address.clone().recipient(),
            stop: address.clone().recipient(),
            finish: address.recipient(),
        }
    }

    pub(crate) fn wake(&self) {
        self.control.do_send(Control::Wake);
    }

    pub(crate) async fn stop(&self, deadline: Instant) {
        let _ = self.stop.send(Stop { deadline }).await;
    }

    pub(crate) async fn finish(&self, deadline: Instant) {
        let _ = self.finish.send(Finish { deadline }).await;
    }
}
