//! The Java client's settings, translated for librdkafka.
//!
//! Most keys have the same name in both. Any other key that librdkafka knows is passed on too.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use schemars::JsonSchema;
use serde::Deserialize;

use super::client;
use super::security::Security;
use crate::config::Validator;

/// librdkafka's own limits would let its queues grow to a gigabyte, so the queue holds only two
/// batches: one in flight, and the next.
///
/// Batches are as large as a broker takes by default, because librdkafka's idempotent producer has just
/// one request in flight for each partition. While it waits for the answer, its thread spins as soon as
/// a queued record's linger is over, so the linger outlasts the answer of a nearby broker.
const PRODUCER_DEFAULTS: &[(&str, &str)] = &[
    ("acks", "all"),
    ("batch.num.messages", "10000"),
    ("batch.size", "1000000"),
    ("delivery.timeout.ms", "120000"),
    ("linger.ms", "5"),
    ("message.copy.max.bytes", "1024"),
    ("message.max.bytes", "1048576"),
    ("partitioner", "murmur2_random"),
    ("queue.buffering.max.kbytes", "2048"),
    ("queue.buffering.max.messages", "20000"),
];

const CONSUMER_DEFAULTS: &[(&str, &str)] = &[
    ("auto.commit.interval.ms", "500"),
    ("auto.offset.reset", "earliest"),
    ("check.crcs", "true"),
    ("fetch.max.bytes", "1048576"),
    ("fetch.queue.backoff.ms", "5"),
    ("group.id", "flume"),
    ("queued.max.messages.kbytes", "2048"),
    ("queued.min.messages", "10000"),
    ("topic.blacklist", "^__(consumer_offsets|transaction_state)$"),
];

/// Settings that cannot be overridden. The client commits only the offsets that flumix stores,
/// which are those of durable or delivered events. It does so at an interval, before a partition is
/// revoked, and when it closes.
const CONSUMER_FIXED: &[(&str, &str)] = &[
    ("enable.auto.commit", "true"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "false"),
    ("statistics.interval.ms", "5000"),
];

/// Aliases of keys, each with the name that is used here.
const ALIASES: &[(&str, &str)] = &[
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("max.request.size", "message.max.bytes"),
    ("message.send.max.retries", "retries"),
    ("message.timeout.ms", "delivery.timeout.ms"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("metadata.max.age.ms", "topic.metadata.refresh.interval.ms"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
];

const ASSIGNORS: &[(&str, &str)] = &[
    ("CooperativeStickyAssignor", "cooperative-sticky"),
    ("RangeAssignor", "range"),
    ("RoundRobinAssignor", "roundrobin"),
];

/// A key with one of these words is about security or delivery, so an unknown one is an error and
/// not a warning.
const CRITICAL_WORDS: &[&str] =
    &["ssl", "sasl", "security", "interceptor", "partitioner", "serializer"];

/// Client settings by their Java names.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub(crate) struct ClientKeys(BTreeMap<String, String>);

impl ClientKeys {
    pub(crate) fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.0.insert(key.into(), value.into());
    }

    /// Sets `key` unless it is set already. This applies Flume's legacy keys and flumix's defaults.
    pub(crate) fn fall_back(&mut self, key: &str, value: Option<impl Into<String>>) {
        if let Some(value) = value {
            self.0.entry(key.into()).or_insert(value.into());
        }
    }
}

/// Shows no values, since some are passwords.
impl fmt::Debug for ClientKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Producer,
    Consumer,
}

/// The list of brokers, which Flume could also look up in ZooKeeper.
pub(crate) fn brokers(
    servers: Option<String>,
    zookeeper: Option<String>,
    validator: &mut Validator<'_>,
) -> String {
    const KEY: &str = "kafka.bootstrap.servers";
    let help = format!("list the brokers, as in `{KEY} = kafka1:9092,kafka2:9092`");
    let servers = servers.unwrap_or_default();
    let servers: Vec<_> = servers.split([',', ' ']).filter(|it| !it.is_empty()).collect();
    match (servers.is_empty(), zookeeper.is_some()) {
        (true, true) => {
            validator
                .error("zookeeperConnect", "brokers cannot be found through ZooKeeper")
                .help(help);
        }
        (true, false) => _ = validator.error(KEY, "this key is required").help(help),
        (false, true) => {
            let message = "ignored: ZooKeeper is not used, and no offsets are read from it";
            validator.warning("zookeeperConnect", message);
        }
        (false, false) => {}
    }
    servers.join(",")
}

/// Why a key is not passed on to librdkafka.
pub(super) enum KeyProblem {
    Error(String),
    Warning(String),
}

pub(super) fn refuse<T>(message: impl Into<String>) -> Result<T, KeyProblem> {
    Err(KeyProblem::Error(message.into()))
}

pub(super) fn ignore<T>(reason: &str) -> Result<T, KeyProblem> {
    Err(KeyProblem::Warning(format!("ignored: {reason}")))
}

/// All that one client is created from.
#[derive(Clone)]
pub(crate) struct ClientSettings {
    pub(super) native: BTreeMap<String, String>,
    pub(super) security: Security,
}

impl ClientSettings {
    /// Translates and checks `keys`. It reads the stores that they name, but opens no socket.
    pub(crate) fn new(
        role: Role,
        brokers: &str,
        keys: ClientKeys,
        validator: &mut Validator<'_>,
    ) -> Self {
        let (prefix, defaults) = match role {
            Role::Producer => ("kafka.producer", PRODUCER_DEFAULTS),
            Role::Consumer => ("kafka.consumer", CONSUMER_DEFAULTS),
        };
        let report = |validator: &mut Validator<'_>, key: &str, problem| match problem {
            KeyProblem::Error(message) => _ = validator.error(&format!("{prefix}.{key}"), message),
            KeyProblem::Warning(message) => {
                _ = validator.warning(&format!("{prefix}.{key}"), message)
            }
        };
        let mut this = Self { native: BTreeMap::new(), security: Security::default() };
        this.set_all(&[("bootstrap.servers", brokers), ("client.id", "flumix")]);
        this.set_all(&[("enable.metrics.push", "false"), ("socket.keepalive.enable", "true")]);
        this.set_all(defaults);
        for (key, value) in &keys.0 {
            if let Err(problem) = this.translate(key, value.trim()) {
                report(validator, key, problem);
            }
        }
        let mut conflicts = this.security.complete(&mut this.native, validator);
        this.finalize_backoff();
        match role {
            Role::Producer => conflicts.extend(this.finalize_producer()),
            Role::Consumer => conflicts.extend(this.finalize_consumer()),
        }
        for (key, problem) in conflicts {
            report(validator, key, problem);
        }
        let tried = this.clone();
        validator.probe(prefix, move || client::probe(tried));
        this
    }

    /// How long a consumer may go without a poll before it is put out of its group.
    pub(super) fn max_poll_interval(&self) -> Duration {
        Duration::from_millis(self.number("max.poll.interval.ms").unwrap_or(300_000).unsigned_abs())
    }

    /// The texts that no log line may hold.
    pub(super) fn secrets(&self) -> Vec<String> {
        let secret = self.native.iter().filter(|(key, _)| key.contains("password"));
        secret.map(|(_, value)| value.clone()).filter(|value| !value.is_empty()).collect()
    }

    fn set_all(&mut self, pairs: &[(&str, &str)]) {
        self.native.extend(pairs.iter().map(|&(key, value)| (key.into(), value.into())));
    }

    fn number(&self, key: &str) -> Option<i64> {
        self.native.get(key)?.parse().ok()
    }

    fn translate(&mut self, key: &str, value: &str) -> Result<(), KeyProblem> {
        let key = ALIASES.iter().find(|(other, _)| *other == key).map_or(key, |(_, ours)| ours);
        let class = value.strip_prefix("org.apache.kafka.").and_then(|it| it.rsplit('.').next());
        let pairs = match (key, value) {
            ("bootstrap.servers", _) => {
                return ignore("`kafka.bootstrap.servers` names the brokers");
            }
            ("enable.auto.commit", "false") => return Ok(()),
            ("enable.auto.commit" | "auto.commit.enable" | "enable.auto.offset.store", _) => {
                return ignore("offsets are committed only for events that are safe");
            }
            (
                "delivery.report.only.error" | "statistics.interval.ms" | "enable.partition.eof",
                _,
            ) => {
                return ignore("flumix sets this itself");
            }
            ("transactional.id", _) => return refuse("Kafka's transactions are not supported"),
            (
                "key.serializer" | "key.deserializer" | "value.serializer" | "value.deserializer",
                _,
            ) if class
                .is_some_and(|it| it.starts_with("String") || it.starts_with("ByteArray")) =>
            {
                return Ok(());
            }
            ("partitioner.class", _) if class == Some("DefaultPartitioner") => return Ok(()),
            ("interceptor.classes" | "partitioner.class", "")
            | ("partitioner.ignore.keys", "false") => return Ok(()),
            ("partitioner.ignore.keys", "true") => vec![("partitioner", "random".into())],
            (
                "partitioner.adaptive.partitioning.enable" | "partitioner.availability.timeout.ms",
                _,
            ) => {
                return ignore("records without a key go to a random partition that has a leader");
            }
            ("max.poll.records", _) => return ignore("a put is what has arrived, up to 256 KiB"),
            ("socket.send.buffer.bytes" | "socket.receive.buffer.bytes", "-1") => return Ok(()),
            // To Java, 0 turns batching off.
            ("batch.size", "0") => vec![("batch.num.messages", "1".into())],
            ("fetch.min.bytes", "0") => vec![(key, "1".into())],
            ("connections.max.idle.ms", "-1") => vec![(key, "0".into())],
            ("auto.offset.reset", _) if value.eq_ignore_ascii_case("none") => {
                vec![(key, "error".into())]
            }
            ("buffer.memory", _) => {
                let bytes: u64 = value.parse().or_else(|_| refuse("this is a number of bytes"))?;
                vec![("queue.buffering.max.kbytes", bytes.div_ceil(1024).to_string())]
            }
            ("partition.assignment.strategy", _) => vec![(key, assignors(value)?)],
            _ => self.security.translate(key, value)?,
        };
        for (key, value) in pairs {
            if let Some(nearest) = nearest_allowed(key, &value) {
                self.native.insert(key.into(), nearest.to_string());
                let message =
                    format!("flumix's Kafka client uses its limit for `{key}`, {nearest}");
                return Err(KeyProblem::Warning(message));
            }
            check(key, &value)?;
            self.native.insert(key.into(), value);
        }
        Ok(())
    }

    /// Java takes a first pause that is above the longest, and librdkafka does not.
    fn finalize_backoff(&mut self) {
        for (first, longest) in [
            (("reconnect.backoff.ms", 100), ("reconnect.backoff.max.ms", 10_000)),
            (("retry.backoff.ms", 100), ("retry.backoff.max.ms", 1000)),
        ] {
            let value = |(key, default)| self.number(key).unwrap_or(default);
            if value(first) > value(longest) {
                let (key, limit) = match self.number(longest.0) {
                    Some(limit) => (first.0, limit),
                    None => (longest.0, value(first)),
                };
                self.native.insert(key.into(), limit.to_string());
            }
        }
    }

    /// As in Java, idempotence is on unless another setting rules it out.
    fn finalize_producer(&mut self) -> Option<(&'static str, KeyProblem)> {
        // An event that is larger than the queue would wait for ever.
        let largest = self.number("message.max.bytes")? / 1024 + 1;
        let queue = self.number("queue.buffering.max.kbytes")?.max(largest);
        self.native.insert("queue.buffering.max.kbytes".into(), queue.to_string());

        let possible = self.number("acks").is_none_or(|acks| acks == -1)
            && self.number("retries") != Some(0)
            && self.number("max.in.flight.requests.per.connection").is_none_or(|count| count <= 5);
        let wanted = self.native.entry("enable.idempotence".into()).or_insert(possible.to_string());
        let message = "this needs `acks = all`, `retries` above 0 and at most 5 requests in flight";
        (wanted.eq_ignore_ascii_case("true") && !possible)
            .then(|| ("enable.idempotence", KeyProblem::Error(message.into())))
    }

    fn finalize_consumer(&mut self) -> Option<(&'static str, KeyProblem)> {
        self.set_all(CONSUMER_FIXED);
        // librdkafka refuses to fetch less than this, though a larger record gets through anyway.
        let fetch = self.number("fetch.max.bytes")?.clamp(1000, 1_000_000_000);
        for key in ["fetch.max.bytes", "message.max.bytes"] {
            self.native.insert(key.into(), fetch.to_string());
        }
        let session = self.number("session.timeout.ms").unwrap_or(45_000);
        let message = format!("this cannot be below `session.timeout.ms`, which is {session}");
        (self.max_poll_interval() < Duration::from_millis(session.unsigned_abs()))
            .then_some(("max.poll.interval.ms", KeyProblem::Error(message)))
    }
}

fn assignors(classes: &str) -> Result<String, KeyProblem> {
    let mut names: Vec<_> = (classes.split(',').map(str::trim))
        .map(|class| {
            let known =
                ASSIGNORS.iter().find(|(java, name)| class.ends_with(java) || class == *name);
            known.map(|(_, name)| *name)
        })
        .collect::<Option<_>>()
        .map_or_else(
            || refuse("the assignors are range, round robin and cooperative sticky"),
            Ok,
        )?;
    // Java uses the eager protocol for a mixed list, which librdkafka refuses.
    if names.len() > 1 {
        names.retain(|name| *name != "cooperative-sticky");
    }
    Ok(names.join(","))
}

/// The limit to use for a time or a size that Java takes, but that lies outside librdkafka's range.
fn nearest_allowed(key: &str, value: &str) -> Option<u64> {
    let is_amount = [".ms", "bytes", ".size"].iter().any(|unit| key.ends_with(unit));
    let wanted: u64 = value.parse().ok().filter(|_| is_amount)?;
    // librdkafka would take the low 32 bits of a larger number.
    let tried = wanted.min(i32::MAX as u64);
    let nearest = match check(key, &tried.to_string()) {
        Ok(()) => tried,
        Err(KeyProblem::Error(reason)) => {
            let (low, high) = reason.split_once("allowed range ")?.1.split_once("..")?;
            tried.min(high.parse().ok()?).max(low.parse().unwrap_or(0))
        }
        Err(KeyProblem::Warning(_)) => return None,
    };
    (nearest != wanted).then_some(nearest)
}

/// Asks librdkafka whether it takes a setting.
fn check(key: &str, value: &str) -> Result<(), KeyProblem> {
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            if CRITICAL_WORDS.iter().any(|word| key.contains(word)) {
                return refuse("flumix's Kafka client cannot honour this setting");
            }
            ignore("flumix's Kafka client has no such setting")
        }
        Err(KafkaError::ClientConfig(_, reason, ..)) => refuse(reason.trim()),
        Err(_) => refuse("this holds a NUL character"),
    }
}
