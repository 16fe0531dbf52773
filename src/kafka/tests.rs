#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;

use super::log::ClientLog;
use super::{ClientKeys, ClientSettings, Role};
use crate::config::{Report, Section, Validator};
use crate::lifecycle::{ComponentKind, Monitor};

fn translated(role: Role, pairs: &[(&str, &str)]) -> ClientSettings {
    let (section, mut report) = (Section::detached("a.sinks.k"), Report::default());
    let mut keys = ClientKeys::default();
    for (key, value) in pairs {
        keys.set(*key, *value);
    }
    let validator = &mut Validator::new(&section, &mut report);
    let settings = ClientSettings::new(role, "127.0.0.1:1", keys, validator);
    assert!(report.finish().unwrap().is_empty());
    settings
}

#[track_caller]
fn assert_has(native: &BTreeMap<String, String>, expected: &[(&str, &str)]) {
    for (key, value) in expected {
        assert_eq!(native.get(*key).map(String::as_str), Some(*value), "{key}");
    }
}

#[test]
fn the_producer_is_idempotent_unless_told_otherwise() {
    let native = translated(Role::Producer, &[]).native;
    assert_has(&native, &[("acks", "all"), ("enable.idempotence", "true")]);
    for told in [("acks", "1"), ("retries", "0"), ("max.in.flight.requests.per.connection", "6")] {
        let native = translated(Role::Producer, &[told]).native;
        assert_has(&native, &[told, ("enable.idempotence", "false")]);
    }
}

#[test]
fn the_queue_holds_the_largest_event() {
    let keys = [("buffer.memory", "1024"), ("max.request.size", "10485760")];
    let native = translated(Role::Producer, &keys).native;
    assert_has(
        &native,
        &[("message.max.bytes", "10485760"), ("queue.buffering.max.kbytes", "10241")],
    );
}

#[test]
fn a_jaas_entry_gives_the_login() {
    let entry = r#"org.apache.kafka.common.security.scram.ScramLoginModule required
        username = ada password="a \"b\"; c=d";"#;
    let keys = [
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", "scram-sha-512"),
        ("sasl.jaas.config", entry),
    ];
    let settings = translated(Role::Consumer, &keys);
    assert_has(&settings.native, &[("sasl.username", "ada"), ("sasl.mechanism", "SCRAM-SHA-512")]);
    assert_eq!(settings.secrets(), [r#"a "b"; c=d"#]);
}

#[test]
fn pem_survives_being_joined_into_one_line() {
    let block = pem::Pem::new("CERTIFICATE", [7; 100]).to_string();
    let joined = block.replace("\r\n", " ");
    let keys = [("security.protocol", "SSL"), ("ssl.truststore.certificates", &joined)];
    assert_has(&translated(Role::Producer, &keys).native, &[("ssl.ca.pem", &block)]);
}

#[test]
fn a_password_that_a_broker_quotes_is_hidden() {
    let keys = [
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.username", "ada"),
        ("sasl.password", "hunter2"),
    ];
    let monitor = Monitor::new(ComponentKind::Sink, "k", "kafka", Default::default());
    let log = ClientLog::new(&translated(Role::Producer, &keys), monitor.clone());
    log.error("hunter2\nis wrong");
    log.fault("no login");
    assert_eq!(monitor.status().fault.unwrap(), "no login; the last error was: *** is wrong");
}
