//! Trials of what a component will need from its host, for `check --live`.

use std::sync::mpsc;
use std::time::Duration;

use serde::Serialize;

use crate::event::BoxError;
use crate::lifecycle::call;

/// How long one trial may take.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How many run side by side.
const AT_ONCE: usize = 64;

type Trial = Box<dyn FnOnce() -> Result<String, BoxError> + Send>;

/// A trial, and the key that it is about.
pub(crate) struct Probe {
    key: String,
    trial: Trial,
}

/// What one trial found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ProbeResult {
    /// The key that it is about.
    pub key: String,
    /// Whether the component would have what it needs.
    pub ok: bool,
    /// What was found, or what is wrong.
    pub message: String,
}

impl Probe {
    pub(crate) fn new(
        key: &str,
        trial: impl FnOnce() -> Result<String, BoxError> + Send + 'static,
    ) -> Self {
        Self { key: key.to_owned(), trial: Box::new(trial) }
    }

    /// Runs each on a thread, so that one which hangs costs only its timeout.
    pub(crate) fn run_all(probes: Vec<Self>) -> Vec<ProbeResult> {
        let (mut probes, mut results) = (probes.into_iter().peekable(), Vec::new());
        while probes.peek().is_some() {
            let running: Vec<_> = probes.by_ref().take(AT_ONCE).map(Self::start).collect();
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
            sender.send(call(self.trial).map_err(|failure| failure.to_string()))
        });
        (self.key, outcome)
    }
}
