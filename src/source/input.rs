//! The `input` source.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Call, EventDrivenSource, Source, SourceContext};
use crate::config::{Build, Validator};

/// Takes the events that the embedding application sends through `Agent::sender`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Input {}

impl Input {
    /// An input, which has no settings.
    pub fn new() -> Self {
        Self {}
    }
}

impl Build<Source> for Input {
    fn build(self, _: &mut Validator<'_>) -> Source {
        Source::event_driven(self)
    }
}

impl EventDrivenSource for Input {
    fn run(&mut self, context: SourceContext) -> Call<'_, ()> {
        Box::pin(async move {
            context.stopping().await;
            Ok(())
        })
    }
}
