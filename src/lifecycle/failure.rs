//! Turns a component's errors and panics into values.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use crate::event::{BoxError, DeliveryError};
use crate::policy::RunOutcome;

/// A call into a boxed source or sink.
pub(crate) type Call<'a, T> = LocalBoxFuture<'a, Result<T, BoxError>>;

/// Why a call into a component did not succeed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// Events could not be handed on, which is to be expected now and then.
    #[error("{0}")]
    Delivery(BoxError),
    #[error("{0}")]
    Error(BoxError),
    #[error("panicked: {0}")]
    Panic(String),
}

/// The error with which a component says that its run is over, as a command's is when it exits. The
/// component has logged and counted that, and its supervisor decides what follows.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub(crate) struct RunEnded {
    pub(crate) outcome: RunOutcome,
    pub(crate) reason: String,
}

impl Failure {
    /// How the component's run has ended, if this failure ends it.
    pub(crate) fn run_outcome(&self) -> Option<RunOutcome> {
        match self {
            Self::Panic(_) => Some(RunOutcome::Crashed),
            Self::Delivery(error) | Self::Error(error) => {
                Some(error.downcast_ref::<RunEnded>()?.outcome)
            }
        }
    }

    /// The [`DeliveryError`] that the component returned, if it did.
    pub(crate) fn delivery_error(&self) -> Option<&DeliveryError> {
        match self {
            Self::Delivery(error) | Self::Error(error) => error.downcast_ref(),
            Self::Panic(_) => None,
        }
    }

    /// Whether the component has reported it already.
    pub(crate) fn is_reported(&self) -> bool {
        matches!(self, Self::Error(error) if error.is::<RunEnded>())
    }

    /// Counts an error, though not a panic, as a failed delivery.
    pub(crate) fn into_delivery(self) -> Self {
        match self {
            Self::Error(error) => Self::Delivery(error),
            other => other,
        }
    }

    fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Self::Panic(text.unwrap_or("no message").to_owned())
    }
}

impl From<BoxError> for Failure {
    fn from(error: BoxError) -> Self {
        if error.is::<DeliveryError>() { Self::Delivery(error) } else { Self::Error(error) }
    }
}

/// Awaits a call into a component. One that panicked is started afresh before it is used again,
/// which is what makes the unwind safe.
// An `async fn` would hold room for `call` twice.
pub(crate) fn guard<T>(
    call: impl Future<Output = Result<T, BoxError>>,
) -> impl Future<Output = Result<T, Failure>> {
    AssertUnwindSafe(call).catch_unwind().map(|caught| Ok(caught.map_err(Failure::from_panic)??))
}

/// Like [`guard`], for a call that does not wait.
pub(crate) fn call<T>(call: impl FnOnce() -> Result<T, BoxError>) -> Result<T, Failure> {
    Ok(catch_panic(call)??)
}

/// Like [`call`], for a call that has no error of its own.
pub(crate) fn catch_panic<T>(call: impl FnOnce() -> T) -> Result<T, Failure> {
    std::panic::catch_unwind(AssertUnwindSafe(call)).map_err(Failure::from_panic)
}
