//! GSSAPI logins.

use std::process::Command;
use std::time::{Duration, Instant};

use super::{java_client, servers, variable};
use crate::cluster::Cluster;
use crate::numbered;
use crate::support::{Site, prefixed, wait_until};

const MODULE: &str = "com.sun.security.auth.module.Krb5LoginModule required";
/// The settings of Flume's guide.
const GSSAPI: &str = "security.protocol = SASL_PLAINTEXT
    sasl.mechanism = GSSAPI
    sasl.kerberos.service.name = kafka";

/// A new principal, and a folder with its keytab.
struct User {
    principal: String,
    keytab: String,
    files: Site,
}

impl User {
    fn new(options: &[&str]) -> Self {
        let files = Site::new("");
        let keytab = files.path("the user's.keytab").to_str().unwrap().to_owned();
        let principal = format!("flume-{:08x}/host@{}", fastrand::u32(..), variable("KRB5_REALM"));
        servers(&[&["--call", "kdc_add", &keytab, &principal], options].concat());
        Self { principal, keytab, files }
    }

    fn entry(&self) -> String {
        let Self { principal, keytab, .. } = self;
        format!(
            r#"{MODULE} useKeyTab=true storeKey=true keyTab="{keytab}" principal="{principal}";"#
        )
    }

    /// How often the KDC has been asked for this principal's first ticket.
    fn logins(&self) -> usize {
        let log = std::fs::read_to_string(variable("SERVERS_DIR") + "/kdc.log").unwrap();
        log.matches(&format!("{} for krbtgt/", self.principal)).count()
    }

    fn keys(&self) -> String {
        format!("{GSSAPI}\nsasl.jaas.config = {}", self.entry())
    }
}

#[test]
#[ignore = "needs Kafka"]
fn the_entry_that_logs_java_in_logs_flumix_in() {
    let cluster = Cluster::apache(1);
    let user = User::new(&[]);
    let cache = user.files.path("default-cache");
    cluster.round_trip("KAFKA_KERBEROS", &user.keys(), |it| _ = it.env("KRB5CCNAME", &cache));
    assert!(!cache.exists(), "the user's own tickets must be left alone");

    user.files.write("in", "from Java\n");
    let input = user.files.path("in");
    let keys = format!("bootstrap.servers = {}\n{}", variable("KAFKA_KERBEROS"), user.keys());
    let keys = Vec::from_iter(keys.lines().map(|line| line.trim().replacen(" = ", "=", 1)));
    let mut arguments = vec!["produce", &cluster.topic, input.to_str().unwrap()];
    arguments.extend(keys.iter().map(String::as_str));
    java_client(&arguments);
    assert_eq!(cluster.values(&cluster.topic).last().unwrap(), "from Java");
}

#[test]
#[ignore = "needs Kafka"]
fn the_jaas_file_of_flumes_guide_logs_in() {
    let cluster = Cluster::apache(1);
    let user = User::new(&[]);
    let file = format!(
        "// For ZooKeeper.
        Client {{ {MODULE} useKeyTab=true keyTab=\"/nowhere\" principal=\"nobody\"; }};
        /* For Kafka; {{the brokers}}. */
        KafkaClient {{\n  {}\n}};",
        user.entry().replace(" storeKey", "\n  storeKey")
    );
    user.files.write("jaas.conf", file);
    cluster.round_trip("KAFKA_KERBEROS", GSSAPI, |command| {
        let file = user.files.path("jaas.conf");
        command.arg(format!("-Djava.security.auth.login.config={}", file.display()));
        command.arg(format!("-Djava.security.krb5.conf={}", variable("KRB5_CONFIG")));
    });
}

#[test]
#[ignore = "needs Kafka"]
fn a_ticket_cache_logs_in() {
    let cluster = Cluster::apache(1);
    let user = User::new(&[]);
    let cache = user.files.path("cache").to_str().unwrap().to_owned();
    let kinit = ["-c", &cache, "-kt", &user.keytab, &user.principal];
    assert!(Command::new("kinit").args(kinit).status().unwrap().success());
    let keys = format!("{GSSAPI}\nsasl.jaas.config = {MODULE} useTicketCache=true");
    cluster.round_trip("KAFKA_KERBEROS", &format!("{keys} ticketCache=\"{cache}\";"), |_| {});
    cluster.round_trip("KAFKA_KERBEROS", &(keys + ";"), |it| _ = it.env("KRB5CCNAME", &cache));
}

#[test]
#[ignore = "needs Kafka"]
fn each_component_logs_in_as_its_own_principal() {
    let cluster = Cluster::apache(1);
    let allowed = User::new(&[]);
    let denied = User::new(&[]);
    let short_name = denied.principal.split('/').next().unwrap();
    java_client(&["forbid", &cluster.topic, short_name]);
    let lines = numbered(0..100);
    let second_sink = format!(
        "type = kafka\nchannel = d\nkafka.topic = {}\nkafka.bootstrap.servers = {}\n{}",
        cluster.topic,
        variable("KAFKA_KERBEROS"),
        prefixed("kafka.producer.", &denied.keys())
    );
    let site = cluster
        .sender("KAFKA_KERBEROS", &lines, &allowed.keys())
        .and("a.sinks = k denied\na.channels = c d\na.channels.d.type = memory")
        .and("a.sources.r.channels = c d")
        .and(&prefixed("a.sinks.denied.", &second_sink));
    let agent = site.start();
    agent.wait_for_log("authorization failed");
    wait_until("one sink has delivered", || cluster.values(&cluster.topic) == lines);
}

#[test]
#[ignore = "needs Kafka"]
fn new_connections_log_in_after_the_first_ticket_has_expired() {
    let cluster = Cluster::apache(1);
    let copy = format!("{}-copy", cluster.topic);
    cluster.create(&copy, &[]);
    let user = User::new(&["-maxlife", "10s"]);
    let keys = format!("{}\nconnections.max.idle.ms = 1500", user.keys());
    let sink = format!(
        "type = kafka\nkafka.topic = {copy}\nkafka.bootstrap.servers = {}\n{}",
        variable("KAFKA_KERBEROS"),
        prefixed("kafka.producer.", &keys)
    );
    let site = cluster.receiver("KAFKA_KERBEROS", &keys).and(&prefixed("a.sinks.k.", &sink));
    let agent = site.start();
    let lines = numbered(0..2);
    cluster.send_lines(&lines[..1]);
    wait_until("the first is copied", || cluster.values(&copy).len() == 1);
    let logins_before = user.logins();

    // The ticket lasts 10 s, and is accepted for 10 s more. The sink's connection closes meanwhile.
    let expired = Instant::now() + Duration::from_secs(22);
    wait_until("the ticket has expired", || Instant::now() > expired);
    cluster.send_lines(&lines[1..]);
    wait_until("the second is copied", || cluster.values(&copy).len() > 1);
    agent.stop().succeeded().never_logged("cannot send");
    assert_eq!(cluster.values(&copy), lines);
    assert!(user.logins() > logins_before, "no new ticket was needed");
}

#[test]
#[ignore = "needs Kafka"]
fn a_keytab_without_the_principal_is_named_as_the_cause_until_it_is_replaced() {
    let cluster = Cluster::apache(1);
    let user = User::new(&[]);
    let right = std::fs::read(&user.keytab).unwrap();
    std::fs::copy(&User::new(&[]).keytab, &user.keytab).unwrap();
    let lines = numbered(0..1);
    let site = cluster.sender("KAFKA_KERBEROS", &lines, &user.keys());
    let agent = site.start();
    agent.wait_for_log(&format!("the last error was: cannot log in as {}", user.principal));
    agent.wait_for_log("it has no key for that principal");
    std::fs::write(&user.keytab, right).unwrap();
    wait_until("it is delivered", || cluster.values(&cluster.topic) == lines);
}
