//! Turns librdkafka's messages into a component's log lines.

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;

use super::ClientSettings;
use crate::lifecycle::Monitor;
use crate::metrics::{KAFKA_ERRORS, KAFKA_WARNINGS};

pub(super) struct ClientLog {
    pub(super) monitor: Monitor,
    secrets: Vec<String>,
    last_error: Mutex<String>,
}

impl ClientLog {
    pub(super) fn new(settings: &ClientSettings, monitor: Monitor) -> Self {
        Self { monitor, secrets: settings.secrets(), last_error: Mutex::default() }
    }

    /// The client retries by itself, so its errors are only warnings.
    pub(super) fn error(&self, reason: &str) {
        let reason = self.scrub(reason);
        self.monitor.report(KAFKA_ERRORS, 1, &reason);
        *self.last_error.lock() = reason;
    }

    pub(super) fn line(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        match (level, facility) {
            (RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info | RDKafkaLogLevel::Notice, _) => {
                self.monitor.debug(self.scrub(message));
            }
            // A failed connection also comes as an error.
            (_, "FAIL") => {}
            _ => self.monitor.report(KAFKA_WARNINGS, 1, self.scrub(message)),
        }
    }

    /// Marks the component unhealthy, with the latest error as the likely cause.
    pub(super) fn fault(&self, what: &str) {
        match self.last_error.lock().as_str() {
            "" => self.monitor.fault(what),
            cause => self.monitor.fault(format_args!("{what}; the last error was: {cause}")),
        }
    }

    /// Masks secrets and control characters. A message can quote a broker, which may in turn quote
    /// a password.
    fn scrub(&self, message: &str) -> String {
        let hidden =
            self.secrets.iter().fold(message.to_owned(), |it, text| it.replace(text, "***"));
        hidden.replace(char::is_control, " ")
    }
}
