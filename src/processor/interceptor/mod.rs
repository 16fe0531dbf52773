//! Interceptors change or drop events on their way from a source to its channels.

use crate::config::{Build, Review};
use crate::event::{Batch, BoxError};

/// Changes each batch of a source before its channels are chosen. It runs on the source's thread.
///
/// A closure over `&mut Batch` is an interceptor.
///
/// ```
/// use flumix::{Batch, Route};
///
/// let route = Route::to(["queue"]).intercept(|batch: &mut Batch| {
///     batch.retain(|event| !event.body().starts_with(b"DEBUG"));
///     batch.set_header("service", "billing");
/// });
/// ```
pub trait Interceptor: Send + 'static {
    /// Changes the batch. Events that it removes count as filtered.
    fn intercept(&mut self, batch: &mut Batch) -> Result<(), BoxError>;
}

impl<F: FnMut(&mut Batch) + Send + 'static> Interceptor for F {
    fn intercept(&mut self, batch: &mut Batch) -> Result<(), BoxError> {
        self(batch);
        Ok(())
    }
}

impl<I: Interceptor> Build<Box<dyn Interceptor>> for I {
    fn build(self, _: &mut Review<'_>) -> Box<dyn Interceptor> {
        Box::new(self)
    }
}
