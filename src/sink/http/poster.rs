//! Cuts a batch into requests, and acts on each status.

use std::time::Duration;

use hyper::StatusCode;

use super::client::Client;
use super::{Http, HttpFormat};
use crate::event::{Batch, BatchBuilder, BoxError};
use crate::net::Sizing;
use crate::sink::{Pacing, Sink, SinkContext};

/// The pause before a request in the middle of a batch is sent again.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Poster {
    settings: Http,
    client: Client,
    sizing: Sizing,
    context: Option<SinkContext>,
}

enum Verdict {
    Delivered,
    /// Some of the events will never be taken.
    Blamed(String),
    /// The request may have been too large, so a smaller one follows at once.
    Shrink,
    Later(String),
}

impl Poster {
    pub(super) fn new(settings: Http, client: Client) -> Self {
        Self { sizing: Sizing::new(settings.most_events()), settings, client, context: None }
    }

    /// The events at the front of `part` that the next request takes.
    fn front(&mut self, part: &Batch) -> Batch {
        let mut front = part.clone().split_to(self.sizing.limit());
        match self.settings.batch_size {
            Some(_) => front,
            // A little more than a source reads at a time, so that its batches stay whole.
            None => front.split_to_size(2 * BatchBuilder::TARGET_SIZE),
        }
    }

    async fn post(&mut self, events: &Batch, context: &SinkContext) -> Result<Verdict, BoxError> {
        if self.settings.format == HttpFormat::Json && !is_text(events) {
            return Ok(Verdict::Blamed("the body is not UTF-8, so JSON cannot hold it".to_owned()));
        }
        let status = self.client.post(self.settings.body(events)?, &context.monitor).await?;
        let answer = || format!("{} answered {status}", self.client.dialer);
        Ok(match self.settings.is_retried(status) {
            false if status.is_success() => {
                self.sizing.stored(events.len());
                Verdict::Delivered
            }
            false => Verdict::Blamed(answer()),
            // This is also Flume's answer to a request over its `transactionCapacity`.
            true if status == StatusCode::SERVICE_UNAVAILABLE => {
                self.sizing.refused(events.len(), self.sizing.is_trial(events.len()));
                if events.len() > 1 { Verdict::Shrink } else { Verdict::Later(answer()) }
            }
            true => Verdict::Later(answer()),
        })
    }
}

fn is_text(events: &Batch) -> bool {
    let is_utf8 = |bytes| simdutf8::basic::from_utf8(bytes).is_ok();
    events.as_lines().map_or_else(|| events.iter().all(|event| is_utf8(event.body())), is_utf8)
}

impl Sink for Poster {
    async fn open(&mut self, context: &SinkContext) -> Result<(), BoxError> {
        self.context = Some(context.clone());
        self.client.dialer.jitter().await;
        Ok(())
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        let context = self.context.clone().ok_or("the sink is not open")?;
        // The last part is the next to go.
        let (mut parts, mut has_begun) = (vec![batch.clone()], false);
        while let Some(part) = parts.last_mut() {
            let events = self.front(part);
            match self.post(&events, &context).await? {
                Verdict::Delivered => {}
                Verdict::Blamed(reason) if events.len() == 1 => {
                    context.set_aside(events.clone(), &reason).await?;
                }
                // It is halved until the events to blame stand alone.
                Verdict::Blamed(_) => {
                    let mut second = part.split_to(events.len());
                    let first = second.split_to(events.len() / 2);
                    parts.pop_if(|part| part.is_empty());
                    parts.extend([second, first]);
                    continue;
                }
                Verdict::Shrink => continue,
                // An error would roll back the whole batch, and so repeat what the peer has.
                Verdict::Later(reason) if has_begun => {
                    context.monitor.fault(reason);
                    tokio::time::sleep(PAUSE).await;
                    continue;
                }
                Verdict::Later(reason) => return Err(reason.into()),
            }
            (_, has_begun) = (part.split_to(events.len()), true);
            parts.pop_if(|part| part.is_empty());
        }
        Ok(())
    }

    fn pacing(&self) -> Pacing {
        Pacing::new().remote().batch_size(self.settings.most_events())
    }

    async fn close(&mut self) -> Result<(), BoxError> {
        self.client.disconnect();
        Ok(())
    }
}
