//! Turns librdkafka's messages into a component's log lines.

use rdkafka::config::RDKafkaLogLevel;

use super::ClientSettings;
use super::session::Session;
use crate::lifecycle::Monitor;
use crate::metrics::{KAFKA_ERRORS, KAFKA_WARNINGS};

pub(super) struct ClientLog {
    pub(super) monitor: Monitor,
    pub(super) session: Session,
}

impl ClientLog {
    pub(super) fn new(settings: &ClientSettings, monitor: Monitor) -> Self {
        Self { monitor, session: Session::new(settings) }
    }

    /// The client retries by itself, so its errors are only warnings.
    pub(super) fn error(&self, reason: &str) {
        self.monitor.report(KAFKA_ERRORS, 1, self.session.note_error(reason));
    }

    pub(super) fn line(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        match (level, facility) {
            (RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info | RDKafkaLogLevel::Notice, _) => {
                self.monitor.debug(self.session.scrub(message));
            }
            // A failed connection also comes as an error.
            (_, "FAIL") => {}
            _ => self.monitor.report(KAFKA_WARNINGS, 1, self.session.scrub(message)),
        }
    }

    /// Marks the component unhealthy, with the latest error as the likely cause.
    pub(super) fn fault(&self, what: &str) {
        self.monitor.fault(self.session.explain(what));
    }
}
