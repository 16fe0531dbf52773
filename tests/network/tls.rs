//! TLS between agents.
//!
//! The stores hold a test authority and its certificate for `localhost`. `openssl` made the PEM
//! files and `keytool` the others, whose password is `changeit`. `stranger.pem` is an unrelated
//! authority.

use std::time::{Duration, UNIX_EPOCH};

use flumix::net::{Limits, Tls};
use flumix::source::{self, HttpEndpoint, HttpHandler};
use flumix::testkit::CollectingSink;
use flumix::{Agent, Batch, Event, channel::Memory, sink};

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
fn a_source_reads_a_changed_store_for_its_next_client() {
    let (stores, own) = (Site::new(""), keystore("pem"));
    let install = |content: &[u8], seconds| {
        stores.write("trusted", content);
        let file = std::fs::File::open(stores.path("trusted")).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
    };
    let stored = |name| std::fs::read(format!("{STORES}/{name}")).unwrap();
    install(&stored("stranger.pem"), 1);
    let trust = format!("client-auth = true\ntruststore = {}", stores.path("trusted").display());
    let (collector, sender) = tiers(&(own.clone() + &trust), &(own + &truststore("pem")));
    let check = || sender.run("check -f agent.conf --live");
    check().with_status(1);
    install(&stored("ca.pem"), 2);
    check().succeeded();
    install(b"half written", 3);
    check().succeeded();
    assert_eq!(collector.counter("tls.renewalsFailed"), 1);
}

#[actix::test]
async fn typed_http_tiers_take_their_settings() {
    let store = |name| format!("{STORES}/{name}");
    let tls =
        Tls::new().keystore(store("localhost.p12"), "changeit").truststore(store("ca.pem"), "");
    let limits =
        Limits::default().idle_timeout(Duration::from_secs(60)).max_buffered_bytes(1 << 20);
    let endpoint = HttpEndpoint::new(HttpHandler::Lines)
        .max_request_size(10)
        .put_timeout(Duration::from_secs(60));
    let source = source::Http::new(([127, 0, 0, 1], 0)).endpoint(endpoint).limits(limits);
    let (source, collected) = (source.tls(tls.clone().client_auth(true)), CollectingSink::new());
    let (bound, state) = (source.bound(), tempfile::tempdir().unwrap());
    let tier = || Agent::builder().channel("c", Memory::new());
    let collector = tier().source("r", source, "c").sink("k", collected.clone(), "c");
    let collector = collector.start().await.unwrap();
    let sink = sink::Http::new(format!("https://{}/", bound.address().await))
        .batched(100.try_into().unwrap(), sink::HttpFormat::Body)
        .tls(tls.verify_hostname(false));
    let sender = tier().source("r", source::Input::new(), "c").sink("k", sink, "c");
    let sender = sender.state_dir(state.path()).start().await.unwrap();
    let events = Batch::from_iter(["1", "2", "over ten bytes", "3"].map(Event::new));
    sender.sender("r").unwrap().send_safe(events).await.unwrap();
    assert_eq!(sender.shutdown().await.status.total("events.setAside"), 1);
    collector.shutdown().await;
    assert_eq!(collected.bodies(), numbers(3));
}

#[test]
fn a_wrong_password_stops_the_start_and_is_not_shown() {
    for ending in ["jks", "p12"] {
        let settings = format!("type = http\n{LOCAL}\nssl = true\n{}", keystore(ending));
        let site = Site::with_source(&settings.replace("changeit", "hunter2"));
        site.check().with_status(1).logged("is the password right").never_logged("hunter2");
    }
}
