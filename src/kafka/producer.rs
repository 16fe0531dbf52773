//! Sends batches, and finds out what became of each event.
//!
//! A broker refuses a whole request for the sake of one record. So the events of a refused request
//! are sent again in halves, until the one that is refused alone is found and set aside.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Timestamp};
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::log::ClientLog;
use super::{ClientSettings, Encoding};
use crate::counters::Counter;
use crate::event::{Batch, BoxError, EventRef};
use crate::lifecycle::Monitor;

/// Waiting longer than this for an acknowledgement is a fault.
const PATIENCE: Duration = Duration::from_secs(3);
/// How often a full queue is tried when no batch lands, as when one batch alone fills it.
const QUEUE_RETRY: Duration = Duration::from_millis(2);

pub(crate) struct Producer {
    client: ThreadedProducer<Reports>,
    encoding: Encoding,
    /// Events are numbered, so that a report finds its batch.
    next_number: AtomicUsize,
    send_timer: Counter,
}

/// A batch that is on its way.
pub(crate) struct Flight {
    batch: Batch,
    begun: Instant,
    landed: oneshot::Receiver<Vec<(usize, Miss)>>,
}

/// Why an event did not arrive.
#[derive(Clone, Copy)]
enum Miss {
    /// It makes no record.
    Unfit(&'static str),
    Failed(Code),
}

impl Producer {
    pub(crate) fn new(
        settings: &ClientSettings,
        encoding: Encoding,
        monitor: &Monitor,
    ) -> Result<Self, BoxError> {
        let log = ClientLog::new(settings, monitor.clone());
        let reports = Reports { log, open: Mutex::default(), landed: Notify::new() };
        let client = settings.config()?.create_with_context(reports)?;
        let send_timer = monitor.counter("KafkaEventSendTimer");
        Ok(Self { client, encoding, next_number: AtomicUsize::new(0), send_timer })
    }

    /// Queues a batch of at least one event. It waits while the client's queue is full.
    pub(crate) async fn send(&self, batch: Batch) -> Flight {
        let reports = self.client.context();
        let first = self.next_number.fetch_add(batch.len(), Ordering::Relaxed);
        let (done, landed) = oneshot::channel();
        reports.open.lock().insert(first, Open { left: batch.len(), missed: Vec::new(), done });

        let (begun, now_ms) = (Instant::now(), Timestamp::now().to_millis().unwrap_or(0));
        let (mut encoding, mut value) = (self.encoding.clone(), Vec::new());
        for (number, event) in (first..).zip(batch.iter()) {
            let miss = loop {
                let sent = (encoding.record(event, now_ms, &mut value))
                    .map(|record| record.delivery_opaque(number))
                    .map(|record| self.client.send(record).map_err(|(error, _)| code_of(&error)));
                match sent {
                    Ok(Ok(())) => break None,
                    Ok(Err(Code::QueueFull)) => {
                        drop(timeout(QUEUE_RETRY, reports.landed.notified()).await)
                    }
                    Ok(Err(code)) => break Some(Miss::Failed(code)),
                    Err(reason) => break Some(Miss::Unfit(reason)),
                }
            };
            if miss.is_some() {
                reports.note(number, miss);
            }
        }
        Flight { batch, begun, landed }
    }

    /// Resolves when each event is acknowledged or set aside. After an error, any of them may have
    /// arrived, and the producer is to be replaced.
    pub(crate) async fn settle(
        &self,
        flight: Flight,
        set_aside: impl AsyncFn(Batch, &str) -> Result<(), BoxError>,
    ) -> Result<(), BoxError> {
        let begun = flight.begun;
        let mut suspects = self.land(flight, &set_aside).await?;
        while let Some(batch) = suspects.pop() {
            suspects.extend(self.land(self.send(batch).await, &set_aside).await?);
        }
        self.send_timer.add(begun.elapsed().as_millis() as usize);
        Ok(())
    }

    /// Gives what is to be sent again, the last part first.
    async fn land(
        &self,
        Flight { batch, mut landed, .. }: Flight,
        set_aside: &impl AsyncFn(Batch, &str) -> Result<(), BoxError>,
    ) -> Result<Vec<Batch>, BoxError> {
        let mut missed = match timeout(PATIENCE, &mut landed).await {
            Ok(missed) => missed?,
            Err(_) => {
                self.client.context().log.fault("Kafka does not acknowledge events");
                landed.await?
            }
        };
        missed.sort_unstable_by_key(|(index, _)| *index);
        let (mut suspects, mut hopeless) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (index, miss) in missed {
            let reason = match miss {
                Miss::Unfit(reason) => reason.to_owned(),
                Miss::Failed(code) if is_about_content(code) && batch.len() > 1 => {
                    suspects.push(index);
                    continue;
                }
                Miss::Failed(code)
                    if is_about_content(code)
                        || batch.get(index).is_some_and(|it| self.is_misdirected(it, code)) =>
                {
                    format!("Kafka refuses it: {code}")
                }
                Miss::Failed(code) => return Err(format!("cannot send to Kafka: {code}").into()),
            };
            hopeless.entry(reason).or_default().push(index);
        }
        for (reason, indexes) in hopeless {
            set_aside(batch.select(&indexes), &reason).await?;
        }
        let halves = suspects.chunks(suspects.len().div_ceil(2).max(1));
        Ok(halves.rev().map(|half| batch.select(half)).collect())
    }

    /// Whether the event itself names a place that does not take it. When the config does, every
    /// event would fail, and they wait for the remedy instead.
    fn is_misdirected(&self, event: EventRef<'_>, code: Code) -> bool {
        match code {
            Code::UnknownPartition => self.encoding.partition_named_by(event).is_some(),
            Code::UnknownTopic
            | Code::UnknownTopicOrPartition
            | Code::InvalidTopic
            | Code::TopicAuthorizationFailed => self.encoding.topic.is_chosen_by(event),
            _ => false,
        }
    }
}

fn is_about_content(code: Code) -> bool {
    matches!(
        code,
        Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidRecord
            | Code::InvalidTimestamp
    )
}

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

/// Collects the client's reports, which come for each event, into one for each batch.
struct Reports {
    log: ClientLog,
    /// By the number of the batch's first event.
    open: Mutex<BTreeMap<usize, Open>>,
    landed: Notify,
}

struct Open {
    left: usize,
    missed: Vec<(usize, Miss)>,
    done: oneshot::Sender<Vec<(usize, Miss)>>,
}

impl Reports {
    fn note(&self, number: usize, miss: Option<Miss>) {
        let mut open = self.open.lock();
        let Some((&first, batch)) = open.range_mut(..=number).next_back() else { return };
        batch.missed.extend(miss.map(|miss| (number - first, miss)));
        batch.left -= 1;
        if batch.left == 0
            && let Some(Open { missed, done, .. }) = open.remove(&first)
        {
            let _ = done.send(missed);
            self.landed.notify_one();
        }
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.log.line(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // That all brokers are down says less than the error before it.
        if code_of(&error) != Code::AllBrokersDown {
            self.log.error(reason);
        }
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        self.note(number, result.as_ref().err().map(|(error, _)| Miss::Failed(code_of(error))));
    }
}
