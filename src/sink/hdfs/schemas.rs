//! Finds the schemas of bodies that are Avro already, and sets aside those that do not fit.

use std::collections::HashMap;
use std::sync::Arc;

use super::group;
use crate::codec::avro::schema_check::SchemaChecker;
use crate::event::{Batch, BoxError};
use crate::pattern::Template;
use crate::sink::SinkContext;

/// The most schemas that are remembered, and the most bytes in one from a header.
const MAX_SCHEMAS: usize = 64;
const MAX_SCHEMA_BYTES: usize = 256 << 10;

pub(super) struct Schemas {
    /// The schema from `schemaURL`, for events that have no schema header.
    fallback: Option<Arc<str>>,
    literal: Template,
    checkers: HashMap<Arc<str>, Result<SchemaChecker, String>>,
}

impl Schemas {
    pub(super) fn new(fallback: Option<String>) -> Result<Self, BoxError> {
        if let Some(schema) = &fallback {
            SchemaChecker::new(schema)
                .map_err(|it| format!("`schemaURL` holds no Avro schema: {it}"))?;
        }
        let literal = Template::new("%{flume.avro.schema.literal}")?;
        Ok(Self { fallback: fallback.map(Arc::from), literal, checkers: HashMap::new() })
    }

    /// Groups the events by schema. Those with no valid schema, or that do not match theirs, become
    /// dead letters.
    pub(super) async fn group(
        &mut self,
        batch: &Batch,
        context: &SinkContext,
    ) -> Result<Vec<(Option<Arc<str>>, Batch)>, BoxError> {
        let mut sorted = Vec::new();
        for (literal, events) in group::by_expansion(&mut self.literal, batch, 0) {
            let (schema, checker) = match self.find(literal) {
                Ok(found) => found,
                Err(reason) => {
                    context.set_aside(events, &reason).await?;
                    continue;
                }
            };
            let fits = |&index: &usize| events.get(index).is_some_and(|it| checker.fits(it.body()));
            let (fitting, others): (Vec<_>, Vec<_>) = (0..events.len()).partition(fits);
            if !others.is_empty() {
                let reason = "the body does not fit its Avro schema";
                context.set_aside(events.select(&others), reason).await?;
            }
            sorted.push((Some(schema), events.select(&fitting)));
        }
        Ok(sorted)
    }

    fn find(&mut self, literal: String) -> Result<(Arc<str>, &SchemaChecker), String> {
        let schema = match literal.len() {
            0 => self.fallback.clone().ok_or(
                "it has no `flume.avro.schema.literal` header, and `serializer.schemaURL` is not \
                 set; a URL in a header is never fetched",
            )?,
            1..=MAX_SCHEMA_BYTES => literal.into(),
            _ => return Err("its Avro schema is larger than 256 KiB".into()),
        };
        if self.checkers.len() > MAX_SCHEMAS {
            self.checkers.clear();
        }
        match self.checkers.entry(schema.clone()).or_insert_with(|| SchemaChecker::new(&schema)) {
            Ok(checker) => Ok((schema, checker)),
            Err(problem) => Err(format!("its Avro schema is not valid: {problem}")),
        }
    }
}
