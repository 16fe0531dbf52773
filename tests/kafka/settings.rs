use std::net::TcpListener;

use crate::cluster::SPAWNING;
use crate::support::{Ended, Site, prefixed};
use crate::{CAT, sink_site};

fn check_producer(keys: &str) -> Ended {
    let _turn = SPAWNING.read();
    sink_site("127.0.0.1:1", CAT, &prefixed("kafka.producer.", keys)).check()
}

#[test]
fn old_keys_pass_and_no_broker_is_contacted() {
    let _turn = SPAWNING.read();
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let at = broker.local_addr().unwrap();
    let sink = format!(
        "type = org.apache.flume.sink.kafka.KafkaSink
        channel = c
        brokerList = {at}, {at}
        topic = logs
        batchSize = 20
        requiredAcks = 1
        serializer.class = kafka.serializer.StringEncoder"
    );
    let channel = format!(
        "type = org.apache.flume.channel.kafka.KafkaChannel
        brokerList = {at}
        zookeeperConnect = {at}
        topic = queue
        groupId = g
        readSmallestOffset = true
        capacity = 10000"
    );
    let site = Site::new("a.channels = c\na.sinks = k").and(&prefixed("a.sinks.k.", &sink));
    site.and(&prefixed("a.channels.c.", &channel))
        .check()
        .succeeded()
        .logged("ZooKeeper is not used");
    sink_site(&at.to_string(), CAT, "kafka.flumeBatchSize = 20").check().succeeded();
    broker.set_nonblocking(true).unwrap();
    assert!(broker.accept().is_err());
}

#[test]
fn zookeeper_alone_is_told_what_to_write() {
    let _turn = SPAWNING.read();
    let site = Site::with_source("type = kafka\nzookeeperConnect = 127.0.0.1:1\ntopic = logs");
    let ended = site.check().logged("kafka.bootstrap.servers = kafka1:9092");
    assert!(!ended.status.success());
}

#[test]
fn what_bears_on_security_or_delivery_is_refused() {
    let refusals = [
        ("sasl.kerberos.service.name = kafka", "must be `SASL_SSL` or `SASL_PLAINTEXT`"),
        ("security.protocol = SASL_SSL", "needs a `Krb5LoginModule`"),
        ("sasl.mechanism = OAUTHBEARER", "the mechanisms are"),
        ("sasl.jaas.config = a.Krb5LoginModule required useKeyTab=true;", "Kerberos needs"),
        ("sasl.jaas.config = a.PlainLoginModule required; a.B required;", "exactly one module"),
        ("retry.backoff.ms = -1", "outside allowed range"),
        ("security.protocol = SASL_SSL\nsasl.mechanism = PLAIN", "needs a user name"),
        ("ssl.truststore.location = ca.jks", "must be `SSL` or `SASL_SSL`"),
        ("security.protocol = SSL\nssl.enabled.protocols = TLSv1.3", "cannot honour"),
        ("partitioner.class = com.example.Mine", "cannot honour"),
        ("transactional.id = t", "transactions are not supported"),
        ("acks = 1\nenable.idempotence = true", "needs `acks = all`"),
        ("compression.type = brotli", "compression"),
    ];
    for (keys, message) in refusals {
        assert!(!check_producer(keys).logged(message).status.success(), "{keys}");
    }
}

#[test]
fn a_kerberos_login_that_cannot_work_is_refused() {
    let _turn = SPAWNING.read();
    let keys = "security.protocol = SASL_PLAINTEXT\nsasl.kerberos.service.name = kafka";
    let site = sink_site("127.0.0.1:1", CAT, &prefixed("kafka.producer.", keys));
    site.write("keytab", "");
    let check = |section: &str, options: &str, flag: &str| {
        let module = "a.Krb5LoginModule required useKeyTab=true principal=p";
        site.write("jaas", format!("{section} {{ {module} {options}; }};"));
        site.run(&format!("check -f agent.conf -Djava.security.auth.login.config=jaas {flag}"))
    };
    check("KafkaClient", "keyTab=keytab", "").succeeded();
    for (section, options, flag, message) in [
        ("Client", "keyTab=keytab", "", "no section `KafkaClient`"),
        ("KafkaClient", "keyTab=gone", "", "cannot read gone"),
        ("KafkaClient", "keyTab=\"${user.home}/keytab\"", "", "is not expanded"),
        ("KafkaClient", "keyTab=keytab serviceName=other", "", "`serviceName` differs"),
        ("KafkaClient", "keyTab=keytab", "-Djava.security.krb5.conf=mine", "KRB5_CONFIG=mine"),
    ] {
        assert!(!check(section, options, flag).logged(message).status.success(), "{message}");
    }
}

#[test]
fn other_unknown_keys_get_a_warning() {
    check_producer("metrics.num.samples = 3").succeeded().logged("has no such setting");
}

#[test]
fn a_refused_login_shows_no_password() {
    let entry = "sasl.jaas.config = a.PlainLoginModule required username=u password=hunter22 x=y;";
    check_producer(entry).logged("and nothing else").never_logged("hunter22");
}
