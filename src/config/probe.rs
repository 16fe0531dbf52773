//! Probes, which test that a component's host has what the component needs, for `check --live`.

use std::sync::mpsc;
use std::time::Duration;

use serde::Serialize;

use crate::event::BoxError;
use crate::lifecycle::{Redactor, call};

/// How long one probe may take.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How many probes run at once.
const MAX_CONCURRENT: usize = 64;

type ProbeFn = Box<dyn FnOnce() -> Result<String, BoxError> + Send>;

/// A test to run, and the config key that it is about.
pub(crate) struct Probe {
    key: String,
    test: ProbeFn,
    redactor: Redactor,
}

/// What one probe of `check --live` found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ProbeResult {
    /// The config key that the probe is about.
    pub key: String,
    /// Whether the component would have what it needs.
    pub ok: bool,
    /// What was found, or what is wrong.
    pub message: String,
}

impl Probe {
    pub(crate) fn new(
        key: &str,
        test: impl FnOnce() -> Result<String, BoxError> + Send + 'static,
    ) -> Self {
        Self { key: key.to_owned(), test: Box::new(test), redactor: Redactor::default() }
    }

    /// Keeps a component's secrets out of what the probe finds.
    pub(super) fn hiding(self, redactor: Redactor) -> Self {
        Self { redactor, ..self }
    }

    /// Runs each probe on its own thread, so that one which hangs costs only its timeout.
    pub(crate) fn run_all(probes: Vec<Self>) -> Vec<ProbeResult> {
        let mut probes = probes.into_iter().peekable();
        let mut results = Vec::new();
        while probes.peek().is_some() {
            let running: Vec<_> = probes.by_ref().take(MAX_CONCURRENT).map(Self::start).collect();
            let deadline = std::time::Instant::now() + TIMEOUT;
            for (key, outcome) in running {
                let left = deadline.saturating_duration_since(std::time::Instant::now());
                let outcome =
                    outcome.recv_timeout(left).unwrap_or(Err(format!("no answer in {TIMEOUT:?}")));
                results.push(ProbeResult {
                    key,
                    ok: outcome.is_ok(),
                    message: outcome.unwrap_or_else(|error| error),
                });
            }
        }
        results
    }

    fn start(self) -> (String, mpsc::Receiver<Result<String, String>>) {
        let (sender, outcome) = mpsc::channel();
        std::thread::spawn(move || {
            let found = call(self.test).map(|found| self.redactor.redact(found));
            sender.send(found.map_err(|failure| self.redactor.redact(failure)))
        });
        (self.key, outcome)
    }
}
