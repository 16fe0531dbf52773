//! TLS between agents.
//!
//! The stores hold a test authority and its certificate for `localhost`. `openssl` made the PEM
//! files and `keytool` the others, whose password is `changeit`.

use crate::support::Site;
use crate::{Collector, LOCAL, forwarder, numbers, port_of, sink_to};

pub(crate) const STORES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tls");

pub(crate) fn keystore(ending: &str) -> String {
    let key = if ending == "pem" {
        format!("keystore-key = {STORES}/localhost.key")
    } else {
        String::new()
    };
    format!("keystore = {STORES}/localhost.{ending}\nkeystore-password = changeit\n{key}\n")
}

pub(crate) fn truststore(ending: &str) -> String {
    format!("truststore = {STORES}/ca.{ending}\ntruststore-password = changeit\n")
}

fn tiers(source: &str, sink: &str) -> (Collector, Site) {
    let collector = Collector::new(&format!("type = avro\nssl = true\n{source}"));
    let sink =
        format!("{}hostname = localhost\nssl = true\n{sink}", sink_to("avro", collector.port));
    (collector, forwarder("seq 20000", &sink))
}

#[test]
fn events_pass() {
    let (server, client, deflate) =
        (keystore("pem"), truststore("pem"), "compression-type = deflate\n");
    for (source, sink) in [
        (keystore("jks"), format!("truststore = {STORES}/ca.jks")),
        (keystore("p12"), truststore("p12")),
        (keystore("jks"), format!("{client}truststore = {STORES}/localhost.jks")),
        (format!("{server}exclude-protocols = SSLv3 TLSv1.3"), client.clone()),
        (format!("{server}{deflate}"), format!("{client}{deflate}")),
        (format!("{server}{deflate}"), format!("{client}{deflate}compress-before-tls = true")),
        (format!("{server}{client}client-auth = true"), format!("{client}{server}")),
        (server.clone(), format!("{client}hostname = 127.0.0.1\nverify-hostname = false")),
        (server.clone(), "trust-all-certs = true".to_owned()),
    ] {
        let (collector, sender) = tiers(&source, &sink);
        sender.run_to_end().succeeded();
        assert!(collector.stop_for_bodies() == numbers(20_000), "{source}\n{sink}");
    }
}

#[test]
fn a_peer_that_is_not_trusted_gets_no_event() {
    let (server, client) = (keystore("pem"), truststore("pem"));
    for (source, sink, advice) in [
        (server.clone(), format!("{client}hostname = 127.0.0.1"), "`verify-hostname = false`"),
        (server.clone(), "verify-hostname = false".to_owned(), "add its issuer"),
        (format!("{server}{client}client-auth = true"), client.clone(), "sink k: "),
    ] {
        let (collector, sender) = tiers(&source, &sink);
        sender.start().wait_for_log(advice);
        assert_eq!(collector.stop(), []);
    }
}

#[test]
fn global_stores_and_lists_fill_what_is_not_set() {
    let collecting = Site::with_source(&format!("type = avro\n{LOCAL}\nssl = true"));
    let mut command = collecting.command(
        "agent -f agent.conf -Djavax.net.ssl.keyStorePassword=changeit
        -Dflume.ssl.include.protocols=SSLv3,TLSv1.2",
    );
    command.arg(format!("-Djavax.net.ssl.keyStore={STORES}/localhost.jks"));
    let collector = collecting.spawn(command.env("FLUME_SSL_KEYSTORE_PATH", "outranked"));
    let sink = sink_to("avro", port_of(&collector)) + "hostname = localhost\nssl = true\n";
    let send = |settings: &str, arguments: &str| {
        let site = forwarder("seq 3", &format!("{sink}{settings}"));
        let mut command = site.command(&format!("{arguments} -f agent.conf"));
        command.arg(format!("-Djavax.net.ssl.trustStore={STORES}/ca.p12"));
        site.spawn(command.env("FLUME_SSL_TRUSTSTORE_PASSWORD", "changeit")).wait()
    };
    let without_1_2 = "-Dflume.ssl.exclude.protocols=TLSv1.2";
    let refused = send("", &format!("check --live {without_1_2}")).with_status(1);
    assert!(refused.stdout.contains("cannot connect"), "{refused:?}");
    send("exclude-protocols = SSLv3", &format!("agent --exit-when-done {without_1_2}")).succeeded();
    collector.stop().succeeded();
    assert_eq!(collecting.lines(), numbers(3));
}

#[test]
fn a_wrong_password_stops_the_start_and_is_not_shown() {
    for ending in ["jks", "p12"] {
        let settings = format!("type = http\n{LOCAL}\nssl = true\n{}", keystore(ending));
        let site = Site::with_source(&settings.replace("changeit", "hunter2"));
        site.check().with_status(1).logged("is the password right").never_logged("hunter2");
    }
}
