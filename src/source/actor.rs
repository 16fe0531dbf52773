//! Any actor as an event-driven source.

use std::sync::Arc;

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, fut};

use super::{Call, EventDrivenSource, Source, SourceContext};
use crate::lifecycle::catch_panic;

impl Source {
    /// An event-driven source that is an actor of yours.
    ///
    /// `create` is called for each run: at the start, and by the [restart policy](Self::restart). By
    /// default the source ends when the actor stops itself, and after a panic or
    /// [`SourceContext::fail`] it waits 1 s, doubling up to 30 s.
    ///
    /// The actor sends through [`SourceContext::sender`], and shares its thread with other sources.
    /// When the agent stops, so does the actor; one that has more to send returns
    /// `Running::Continue` from `stopping`, and stops again when it is done.
    ///
    /// ```
    /// use std::time::Duration;
    /// use actix::prelude::*;
    /// use flumix::{Event, EventSender, Source};
    ///
    /// struct Heartbeat(EventSender);
    ///
    /// impl Actor for Heartbeat {
    ///     type Context = Context<Self>;
    ///
    ///     fn started(&mut self, ctx: &mut Context<Self>) {
    ///         ctx.run_interval(Duration::from_secs(1), |this, _| this.0.do_send(Event::new("beat")));
    ///     }
    /// }
    ///
    /// let source = Source::actor(|context, _| Heartbeat(context.sender().clone()));
    /// ```
    pub fn actor<A: Actor<Context = Context<A>>>(
        create: impl FnMut(SourceContext, &mut Context<A>) -> A + Send + 'static,
    ) -> Self {
        Self::event_driven(ActorSource::new(create))
    }
}

type Create<A> = dyn FnMut(SourceContext, &mut Context<A>) -> A + Send;

pub(crate) struct ActorSource<A: Actor<Context = Context<A>>>(Box<Create<A>>);

impl<A: Actor<Context = Context<A>>> ActorSource<A> {
    pub(crate) fn new(
        create: impl FnMut(SourceContext, &mut Context<A>) -> A + Send + 'static,
    ) -> Self {
        Self(Box::new(create))
    }
}

impl<A: Actor<Context = Context<A>>> EventDrivenSource for ActorSource<A> {
    fn run(&mut self, context: SourceContext) -> Call<'_, ()> {
        Box::pin(async move {
            let (stopping, failure) = (context.stopping.child_token(), Arc::default());
            let context =
                SourceContext { stopping, failure: Some(Arc::clone(&failure)), ..context };
            let mut ctx = Context::new();
            let stopping = fut::wrap_future(context.stopping.clone().cancelled_owned());
            ctx.spawn(stopping.map(|(), _: &mut A, ctx: &mut Context<A>| ctx.stop()));
            context.monitor.recover();
            let actor = (self.0)(context, &mut ctx);
            let mut running = Contained(Some(ctx.into_future(actor)));
            futures::future::OptionFuture::from(running.0.as_mut()).await;
            failure.lock().take().map_or(Ok(()), Err)
        })
    }
}

/// Dropping an actor's future polls it once more. After a panic that can panic again, which would
/// abort the process if it were not caught here.
struct Contained<F>(Option<F>);

impl<F> Drop for Contained<F> {
    fn drop(&mut self) {
        let _ = catch_panic(|| self.0 = None);
    }
}
