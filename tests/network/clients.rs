//! The clients that people use.

use futures::executor::block_on;

use crate::support::Site;
use crate::tls::{STORES, keystore};
use crate::{Collector, numbers};

/// Runs a shell command, in which `$PORT` is the collector's, and gives what it printed.
fn run(collector: &Collector, command: &str) -> String {
    let site = Site::new("");
    let mut shell = site.program("sh");
    shell.args(["-ec", command]).env("PORT", collector.port.to_string());
    site.spawn(&mut shell).wait().succeeded().stdout
}

#[test]
#[ignore = "needs logger"]
fn logger() {
    for (type_name, flags) in [
        ("syslogudp", "--udp --rfc3164"),
        ("syslogudp", "--udp --rfc5424"),
        ("syslogtcp", "--tcp --rfc3164"),
        ("syslogtcp", "--tcp --rfc5424 --octet-count"),
    ] {
        let collector = Collector::new(&format!("type = {type_name}"));
        run(&collector, &format!("logger -n 127.0.0.1 -P $PORT {flags} -p local3.err hello"));
        let event = collector.stop().remove(0);
        assert!(
            event.body().ends_with(b" hello") && event.header("Facility") == Some("19"),
            "{event:?}"
        );
        let millis: i64 = event.header("timestamp").unwrap().parse().unwrap();
        assert!((jiff::Timestamp::now().as_millisecond() - millis).abs() < 120_000);
    }
}

#[test]
#[ignore = "needs rsyslog"]
fn rsyslog() {
    for framing in ["traditional", "octet-counted"] {
        let (collector, site) = (Collector::new("type = syslogtcp"), Site::new(""));
        let (folder, port) = (site.path("").display().to_string(), collector.port);
        site.write("in", numbers(500).join("\n") + "\n");
        site.write("rsyslog.conf", format!(
            r#"global(workDirectory="{folder}" localHostname="localhost") module(load="imfile")
            input(type="imfile" file="{folder}in" tag="app:")
            if $syslogtag == "app:" then
            action(type="omfwd" target="127.0.0.1" port="{port}" protocol="tcp" TCP_Framing="{framing}")"#
        ));
        let mut rsyslog = site.program("/usr/sbin/rsyslogd");
        let _running =
            site.spawn(rsyslog.args(["-n", "-iNONE", "-f"]).arg(site.path("rsyslog.conf")));
        crate::support::wait_until("all have come", || collector.sink.events().len() == 500);
        let expected = numbers(500).into_iter().map(|number| format!("app: {number}"));
        assert_eq!(collector.stop_for_bodies(), Vec::from_iter(expected));
    }
}

#[test]
#[ignore = "needs nc"]
fn nc() {
    let collector = Collector::new("type = netcat");
    assert_eq!(run(&collector, "seq 5000 | nc -N 127.0.0.1 $PORT"), "OK\n".repeat(5000));
    assert_eq!(collector.stop_for_bodies(), numbers(5000));
}

#[test]
#[ignore = "needs curl"]
fn curl() {
    let collector =
        Collector::new(&format!("type = http\nhandler = lines\nssl = true\n{}", keystore("p12")));
    let curl = format!(
        "curl -4sS --noproxy '*' --cacert {STORES}/ca.pem -w '%{{http_code}}' -o /dev/null https://localhost:$PORT"
    );
    let gzip = "-H 'Content-Encoding: gzip' -X POST -T -";
    assert_eq!(run(&collector, &format!("seq 200000 | gzip | {curl} {gzip}")), "200");
    assert_eq!(
        run(&collector, &format!("head -c 40000000 /dev/zero | {curl} --data-binary @-")),
        "413"
    );
    assert!(collector.stop_for_bodies() == numbers(200_000));
}

#[test]
#[ignore = "needs Python's thrift"]
fn python_thrift() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/network/thrift_client.py");
    for protocol in ["compact", "binary"] {
        let collector = Collector::new(&format!("type = thrift\nprotocol = {protocol}"));
        assert_eq!(
            run(&collector, &format!("python3 '{script}' $PORT {protocol}")),
            "appendBatch 0\n"
        );
        block_on(collector.sink.wait_for(20));
        assert_eq!(collector.sink.events()[0].header("from"), Some("python"));
        assert_eq!(collector.stop_for_bodies(), numbers(20));
    }
}
