//! The running `http` sink: it splits a batch into requests, and acts on each status.

use std::time::Duration;

use hyper::StatusCode;

use super::client::Client;
use super::{Http, HttpFormat};
use crate::event::{Batch, BatchBuilder, BoxError};
use crate::net::BatchSizer;
use crate::sink::{Sink, SinkContext, SinkOptions};

/// The pause before a request in the middle of a batch is sent again.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct HttpSink {
    settings: Http,
    client: Client,
    sizer: BatchSizer,
    context: Option<SinkContext>,
}

enum Outcome {
    Delivered,
    /// The peer rejects some of the events, and would do so again.
    Rejected(String),
    /// The request may have been too large, so a smaller one follows at once.
    Shrink,
    /// The request may succeed if it is sent again later.
    Retry(String),
}

impl HttpSink {
    pub(super) fn new(settings: Http, client: Client) -> Self {
        Self { sizer: BatchSizer::new(settings.max_events()), settings, client, context: None }
    }

    /// The events at the front of `part` that the next request takes.
    fn front(&mut self, part: &Batch) -> Batch {
        let mut front = part.clone().split_to(self.sizer.limit());
        match self.settings.batch_size {
            Some(_) => front,
            // A little more than a source reads at a time, so that its batches stay whole.
            None => front.split_to_size(2 * BatchBuilder::TARGET_SIZE),
        }
    }

    async fn post(&mut self, events: &Batch, context: &SinkContext) -> Result<Outcome, BoxError> {
        if self.settings.format == HttpFormat::Json && !is_text(events) {
            return Ok(Outcome::Rejected(
                "the body is not UTF-8, so JSON cannot hold it".to_owned(),
            ));
        }
        let status = match self.client.post(self.settings.body(events)?, &context.monitor).await {
            Ok(status) => status,
            Err(error) => return Ok(Outcome::Retry(error.to_string())),
        };
        let answer = || format!("{} answered {status}", self.client.dialer);
        Ok(match self.settings.is_retried(status) {
            false if status.is_success() => {
                self.sizer.stored(events.len());
                Outcome::Delivered
            }
            false => Outcome::Rejected(answer()),
            // This is also Flume's answer to a request over its `transactionCapacity`.
            true if status == StatusCode::SERVICE_UNAVAILABLE => {
                self.sizer.refused(events.len(), self.sizer.is_trial(events.len()));
                if events.len() > 1 { Outcome::Shrink } else { Outcome::Retry(answer()) }
            }
            true => Outcome::Retry(answer()),
        })
    }
}

fn is_text(events: &Batch) -> bool {
    let is_utf8 = |bytes| simdutf8::basic::from_utf8(bytes).is_ok();
    events.as_lines().map_or_else(|| events.iter().all(|event| is_utf8(event.body())), is_utf8)
}

impl Sink for HttpSink {
    async fn open(&mut self, context: &SinkContext) -> Result<(), BoxError> {
        self.context = Some(context.clone());
        self.client.dialer.jitter().await;
        Ok(())
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        let context = self.context.clone().ok_or("the sink is not open")?;
        // A stack of the parts still to send, with the next one on top.
        let mut parts = vec![batch.clone()];
        let mut has_begun = false;
        while let Some(part) = parts.last_mut() {
            let events = self.front(part);
            match self.post(&events, &context).await? {
                Outcome::Delivered => {}
                Outcome::Rejected(reason) if events.len() == 1 => {
                    context.set_aside(events.clone(), &reason).await?;
                }
                // The request is halved until each rejected event is alone in one.
                Outcome::Rejected(_) => {
                    let mut second = part.split_to(events.len());
                    let first = second.split_to(events.len() / 2);
                    parts.pop_if(|part| part.is_empty());
                    parts.extend([second, first]);
                    continue;
                }
                Outcome::Shrink => continue,
                // Failing now would roll back the whole batch, and repeat the parts that the peer
                // has stored.
                Outcome::Retry(reason) if has_begun => {
                    context.monitor.fault(reason);
                    tokio::time::sleep(RETRY_PAUSE).await;
                    continue;
                }
                Outcome::Retry(reason) => return Err(reason.into()),
            }
            let _sent = part.split_to(events.len());
            has_begun = true;
            parts.pop_if(|part| part.is_empty());
        }
        Ok(())
    }

    fn options(&self) -> SinkOptions {
        SinkOptions::new().remote().batch_size(self.settings.max_events())
    }

    async fn close(&mut self) -> Result<(), BoxError> {
        self.client.disconnect();
        Ok(())
    }
}
