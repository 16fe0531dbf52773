//! Any stream as an event-driven source.

use futures::stream::{BoxStream, Fuse};
use futures::{FutureExt, Stream, StreamExt};

use super::{Call, EventDrivenSource, Source, SourceContext};
use crate::event::{BatchBuilder, BoxError, Event};
use crate::metrics::DROPPED;

/// How many batches of ready items are still taken at a stop. An endless stream is always ready.
const LAST_BATCHES: usize = 32;

impl Source {
    /// An event-driven source that sends the items of a stream, and ends with it.
    ///
    /// The stream is polled only as fast as the channels take its events. At a stop, the items that
    /// it has ready are still sent, up to 8 MiB of them.
    ///
    /// ```
    /// use flumix::{Event, Source};
    ///
    /// let (sender, receiver) = futures::channel::mpsc::channel::<Event>(64);
    /// let source = Source::stream(receiver);
    /// ```
    pub fn stream(events: impl Stream<Item = Event> + Send + 'static) -> Self {
        let (events, gathered) = (events.boxed().fuse(), BatchBuilder::default());
        Self::event_driven(StreamSource { events, gathered })
    }
}

struct StreamSource {
    events: Fuse<BoxStream<'static, Event>>,
    /// Kept here, so that a panic in the stream loses none of its earlier items.
    gathered: BatchBuilder,
}

impl StreamSource {
    fn gather(&mut self, event: &Event, context: &SourceContext) {
        match event.check_size() {
            Ok(()) => self.gathered.push_event(event),
            Err(cause) => context.monitor.report(DROPPED, 1, cause),
        }
    }

    /// Sends what is gathered and what else is ready, and says whether there was anything.
    async fn send_ready(&mut self, context: &SourceContext) -> Result<bool, BoxError> {
        while !self.gathered.is_full()
            && let Some(Some(event)) = tokio::task::unconstrained(self.events.next()).now_or_never()
        {
            self.gather(&event, context);
        }
        let batch = self.gathered.finish();
        let events = batch.len();
        if events > 0 {
            let put = context.sender.put(batch).await;
            put.inspect_err(|cause| context.monitor.report(DROPPED, events, cause))?;
        }
        Ok(events > 0)
    }
}

impl EventDrivenSource for StreamSource {
    fn run(&mut self, context: SourceContext) -> Call<'_, ()> {
        Box::pin(async move {
            context.monitor.recover();
            self.send_ready(&context).await?;
            while let Some(Some(event)) =
                context.stopping.run_until_cancelled(self.events.next()).await
            {
                self.gather(&event, &context);
                self.send_ready(&context).await?;
            }
            for _ in 0..LAST_BATCHES {
                if !self.send_ready(&context).await? {
                    break;
                }
            }
            Ok(())
        })
    }
}
