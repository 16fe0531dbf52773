//! The `forward` sink, which chains two pipelines of one agent.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{BoxSink, Sink, SinkContext, SinkOptions, Syncing};
use crate::config::{Build, Validator};
use crate::event::{Batch, BoxError, Receipt};
use crate::processor::EventSender;

/// Passes events on to an `input` source of the same agent, and so through that source's
/// interceptors into its channels. An event leaves this sink's channel only when it is safe there.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Forward {
    /// The name of the `input` source.
    source: String,
}

impl Forward {
    /// A sink that forwards to the [`Input`](crate::source::Input) called `source`.
    pub fn to(source: impl Into<String>) -> Self {
        Self { source: source.into() }
    }
}

impl Build<BoxSink> for Forward {
    fn build(self, _: &mut Validator<'_>) -> BoxSink {
        let input = Some(self.source.trim().to_owned());
        BoxSink { input, ..BoxSink::new(Forwarder::default()) }
    }
}

#[derive(Default)]
struct Forwarder {
    input: Option<EventSender>,
    /// One for each write since the last sync began.
    receipts: Vec<Receipt>,
}

impl Sink for Forwarder {
    async fn open(&mut self, context: &SinkContext) -> Result<(), BoxError> {
        *self = Self { input: context.input.clone(), receipts: Vec::new() };
        Ok(())
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        let input = self.input.as_ref().ok_or("a `forward` sink works only in an agent")?;
        self.receipts.push(input.forward(batch.clone()).await?);
        Ok(())
    }

    fn sync(&mut self) -> Syncing {
        let receipts = std::mem::take(&mut self.receipts);
        Box::pin(async {
            for receipt in receipts {
                receipt.safe().await?;
            }
            Ok(None)
        })
    }

    fn options(&self) -> SinkOptions {
        SinkOptions::new().acknowledged().never_blocks()
    }
}
