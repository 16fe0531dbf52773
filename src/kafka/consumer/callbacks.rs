//! The consumer's callbacks, which run inside a poll, and the health that follows from them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, Statistics, TopicPartitionList};

use crate::kafka::log::ClientLog;
use crate::kafka::session::Session;
use crate::metrics::KAFKA_REBALANCES;

/// Why records are not being read. The first that applies is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    /// Until a broker is up.
    Disconnected,
    /// Until partitions are assigned.
    Refused,
    /// Until the partitions are revoked, since the client does not ask for an offset again.
    NoOffset,
    /// Until the records have been fetched again without that error.
    Unreadable,
}

impl Fault {
    pub(super) fn of(error: &KafkaError) -> Option<Self> {
        Some(match error.rdkafka_error_code()? {
            Code::AllBrokersDown => Self::Disconnected,
            Code::UnknownTopicOrPartition
            | Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::InconsistentGroupProtocol
            | Code::InvalidGroupId
            | Code::InvalidSessionTimeout
            | Code::GroupMaxSizeReached => Self::Refused,
            Code::AutoOffsetReset | Code::LogTruncation => Self::NoOffset,
            Code::BadMessage
            | Code::BadCompression
            | Code::NotImplemented
            | Code::InvalidMessage
            | Code::MessageSizeTooLarge
            | Code::UnsupportedCompressionType => Self::Unreadable,
            _ => return None,
        })
    }

    fn summary(self) -> &'static str {
        match self {
            Self::Disconnected => "cannot reach Kafka",
            Self::Refused => "Kafka refuses the subscription",
            Self::NoOffset => "a partition has no valid offset, and `auto.offset.reset` is `none`",
            Self::Unreadable => "cannot read a batch of records, and will not skip it",
        }
    }
}

pub(super) struct Callbacks {
    pub(super) log: ClientLog,
    pub(super) revoked: Mutex<Vec<(String, i32)>>,
    /// Whether a callback has run. A poll that ran one returns no record, even if records are
    /// waiting.
    pub(super) callback_ran: AtomicBool,
    /// Whether the assigned partitions are paused.
    pub(super) is_paused: AtomicBool,
    faults: Mutex<BTreeMap<Fault, String>>,
}

impl Callbacks {
    pub(super) fn new(log: ClientLog) -> Self {
        // The faults of the client that this one replaces have ended with it.
        log.monitor.set_standing_fault(None);
        Self {
            log,
            revoked: Mutex::default(),
            callback_ran: AtomicBool::new(false),
            is_paused: AtomicBool::new(false),
            faults: Mutex::default(),
        }
    }

    /// These are standing faults, so that a channel's successful puts do not clear them.
    fn raise(&self, fault: Fault) {
        let mut faults = self.faults.lock();
        let message = self.log.session.explain(fault.summary());
        if !faults.contains_key(&fault) {
            self.log.monitor.error(&message);
        }
        faults.insert(fault, message);
        self.log.monitor.set_standing_fault(faults.values().next().cloned());
    }

    pub(super) fn clear(&self, fault: Fault) {
        let mut faults = self.faults.lock();
        if faults.remove(&fault).is_some() {
            self.log.monitor.set_standing_fault(faults.values().next().cloned());
            if faults.is_empty() && fault != Fault::NoOffset {
                self.log.monitor.info("works again");
            }
        }
    }

    fn log_failure(&self, outcome: KafkaResult<()>) {
        if let Err(error) = outcome {
            self.log.error(&error.to_string());
        }
    }
}

impl AsRef<Session> for Callbacks {
    fn as_ref(&self) -> &Session {
        &self.log.session
    }
}

impl ClientContext for Callbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.callback_ran.store(true, Relaxed);
        self.log.line(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let fault = Fault::of(&error);
        // "All brokers down" is not logged, so that the more specific error before it stays the
        // latest.
        if fault != Some(Fault::Disconnected) {
            self.log.error(reason);
        }
        if let Some(fault) = fault {
            self.raise(fault);
        }
    }

    /// Statistics are read only to notice that a broker is back, which no other callback tells.
    fn stats_raw(&self, json: &[u8]) {
        self.callback_ran.store(true, Relaxed);
        let is_disconnected = self.faults.lock().contains_key(&Fault::Disconnected);
        if is_disconnected
            && let Ok(Statistics { brokers, .. }) = serde_json::from_slice(json)
            && brokers.values().any(|broker| broker.state == "UP" && broker.source != "internal")
        {
            self.clear(Fault::Disconnected);
        }
    }
}

impl ConsumerContext for Callbacks {
    fn pre_rebalance(&self, client: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        // A partition that is revoked while paused would still be paused at its next assignment.
        if let Rebalance::Revoke(partitions) = rebalance
            && self.is_paused.load(Relaxed)
        {
            self.log_failure(client.resume(partitions));
        }
    }

    fn post_rebalance(&self, client: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.callback_ran.store(true, Relaxed);
        match rebalance {
            Rebalance::Assign(partitions) => {
                if self.is_paused.load(Relaxed) {
                    self.log_failure(client.pause(partitions));
                }
                let message = format_args!("was assigned {} partition(s)", partitions.count());
                self.log.monitor.inform("kafka.assigned", message);
                self.log.monitor.counter(KAFKA_REBALANCES).increment();
                if partitions.count() > 0 {
                    self.clear(Fault::Refused);
                }
            }
            Rebalance::Revoke(partitions) => {
                self.revoked.lock().extend(
                    partitions.elements().iter().map(|it| (it.topic().to_owned(), it.partition())),
                );
                if client.assignment().is_ok_and(|left| left.count() == 0) {
                    self.clear(Fault::NoOffset);
                }
            }
            Rebalance::Error(error) => self.log.error(&error.to_string()),
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        self.callback_ran.store(true, Relaxed);
        match result {
            Ok(()) | Err(KafkaError::ConsumerCommit(Code::NoOffset)) => {}
            Err(error) => self.log.error(&format!("{error}; some events may be read again")),
        }
    }
}
