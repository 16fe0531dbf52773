//! TLS, SCRAM and PLAIN.

use super::variable;
use crate::cluster::Cluster;
use crate::numbered;
use crate::support::Site;

fn store(role: &str, file: &str) -> String {
    let folder = variable("KAFKA_DIR");
    format!("ssl.{role}.location = {folder}/{file}\nssl.{role}.password = changeit\n")
}

fn mutual_tls(truststore: &str) -> String {
    let stores = store("truststore", truststore) + &store("keystore", "client.p12");
    format!("security.protocol = SSL\n{stores}")
}

fn sasl_over_tls(mechanism: &str) -> String {
    let trust = store("truststore", "root.jks");
    format!("security.protocol = SASL_SSL\nsasl.mechanism = {mechanism}\n{trust}")
}

pub fn scram(mechanism: &str, password: &str) -> String {
    let module = "org.apache.kafka.common.security.scram.ScramLoginModule";
    let entry = format!(r#"{module} required username="ada" password="{password}";"#);
    format!("{}sasl.jaas.config = {entry}", sasl_over_tls(mechanism))
}

#[test]
#[ignore = "needs Kafka"]
fn tls_trusts_the_root_or_the_issuing_ca() {
    let cluster = Cluster::apache(1);
    for truststore in ["root.jks", "issuer.jks"] {
        cluster.round_trip("KAFKA_TLS", &mutual_tls(truststore), |_| {});
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_broker_that_another_ca_signed_is_refused() {
    let cluster = Cluster::apache(1);
    let other = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tls/ca.jks");
    let keys = format!("{}ssl.truststore.location = {other}", mutual_tls("root.jks"));
    let site = cluster.sender("KAFKA_TLS", &numbered(0..1), &keys);
    site.start().wait_for_log("certificate verify failed");
    assert!(cluster.values(&cluster.topic).is_empty());
}

#[test]
#[ignore = "needs Kafka"]
fn flumes_global_stores_fill_in_for_unset_ones() {
    let folder = variable("KAFKA_DIR");
    Cluster::apache(1).round_trip("KAFKA_TLS", "security.protocol = SSL", |command| {
        command.env("FLUME_SSL_TRUSTSTORE_PATH", format!("{folder}/root.jks"));
        command.env("FLUME_SSL_TRUSTSTORE_PASSWORD", "changeit");
        command.arg(format!("-Djavax.net.ssl.keyStore={folder}/client.p12"));
        command.arg("-Djavax.net.ssl.keyStorePassword=changeit");
    });
}

#[test]
#[ignore = "needs Kafka"]
fn the_brokers_name_is_verified_unless_that_is_turned_off() {
    let cluster = Cluster::apache(1);
    let lines = numbered(0..1);
    // The certificate names only the address.
    let by_name = variable("KAFKA_TLS").replace("127.0.0.1", "localhost");
    let site = cluster
        .sender("KAFKA_TLS", &lines, &(mutual_tls("root.jks") + "broker.address.family = v4"))
        .and(&format!("a.sinks.k.kafka.bootstrap.servers = {by_name}"));
    site.start().wait_for_log("certificate verify failed");
    assert!(cluster.values(&cluster.topic).is_empty());

    let site = site.and("a.sinks.k.kafka.producer.ssl.disableTLSHostnameVerification = true");
    site.run_to_end().succeeded();
    assert_eq!(cluster.values(&cluster.topic), lines);
}

#[test]
#[ignore = "needs Kafka"]
fn scram_logs_in() {
    let cluster = Cluster::apache(1);
    for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
        cluster.round_trip("KAFKA_SCRAM", &scram(mechanism, "ada-secret"), |_| {});
    }
}

#[test]
#[ignore = "needs Kafka"]
fn plain_logs_in_from_a_jaas_file() {
    let files = Site::new("");
    files.write(
        "jaas.conf",
        r#"KafkaClient {
          org.apache.kafka.common.security.plain.PlainLoginModule required
          username="ada" password="ada-secret";
        };"#,
    );
    Cluster::apache(1).round_trip("KAFKA_SCRAM", &sasl_over_tls("PLAIN"), |command| {
        let file = files.path("jaas.conf");
        command.arg(format!("-Djava.security.auth.login.config={}", file.display()));
    });
}

#[test]
#[ignore = "needs Kafka"]
fn a_wrong_password_is_named_as_the_cause_and_not_shown() {
    let cluster = Cluster::apache(1);
    let site = cluster.sender("KAFKA_SCRAM", &numbered(0..1), &scram("SCRAM-SHA-512", "hunter22"));
    let live = site.run("check -f agent.conf --live");
    assert!(!live.status.success());
    assert!(live.stdout.contains("invalid credentials"), "{}", live.stdout);
    assert!(!live.stdout.contains("hunter22"));
    let agent = site.start();
    agent.wait_for_log("does not acknowledge");
    agent.kill().logged("invalid credentials").never_logged("hunter22");
}
