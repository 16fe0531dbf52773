//! Takes the place of `regex.rs` without the `java-regex` feature: no pattern compiles.

use std::ops::Range;

use crate::config::Validator;
use crate::event::{Batch, BoxError};

#[derive(Clone)]
pub(super) enum Regex {}

impl Regex {
    pub(super) fn compile(_: &str, key: &str, validator: &mut Validator<'_>) -> Option<Self> {
        validator.error(key, "this is a pattern, and this build lacks the `java-regex` feature");
        None
    }

    pub(super) fn cost(&self) -> super::Cost {
        match *self {}
    }

    pub(super) fn matches_whole(&mut self, _: &str) -> Result<bool, BoxError> {
        match *self {}
    }

    pub(super) fn find(&mut self, _: &[u8]) -> Result<Option<Range<usize>>, BoxError> {
        match *self {}
    }

    pub(super) fn split(&mut self, _: &str) -> Result<Vec<String>, BoxError> {
        match *self {}
    }

    pub(super) fn matching(&mut self, _: &Batch) -> Result<Vec<usize>, BoxError> {
        match *self {}
    }
}
