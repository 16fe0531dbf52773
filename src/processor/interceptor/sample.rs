//! The `sample` interceptor.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Cost, Interceptor, stateless};
use crate::config::{Build, Validator};
use crate::processor::scatter;

/// Keeps a random share of the events.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    /// The share to keep, from 0 to 1.
    rate: f64,
    /// A header, such as a request's id. Events with the same value are kept or dropped together,
    /// by every agent alike.
    header: Option<String>,
}

impl Sample {
    /// Keeps this share of the events, from 0 to 1.
    pub fn new(rate: f64) -> Self {
        Self { rate, header: None }
    }

    /// Keeps or drops together the events that have the same value in this header.
    #[must_use]
    pub fn by_header(self, header: impl Into<String>) -> Self {
        Self { header: Some(header.into()), ..self }
    }
}

impl Build<Box<dyn Interceptor>> for Sample {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        if !(0.0..=1.0).contains(&self.rate) {
            validator.error("rate", "must be from 0 to 1").help("`0.1` keeps one event in ten");
        }
        let bound = self.rate * 2_f64.powi(32);
        stateless(Cost::Linear, move |batch| {
            let mut random = fastrand::Rng::new();
            batch.retain(|event| {
                let key = self.header.as_ref().and_then(|name| event.header(name));
                let draw = key.map_or_else(|| random.u32(..), |key| scatter(key.as_bytes()));
                f64::from(draw) < bound
            });
            Ok(())
        })
    }
}
