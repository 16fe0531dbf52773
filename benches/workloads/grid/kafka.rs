//! The grid's Kafka rows. The broker is librdkafka's mock, in this process.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::bindings::{
    rd_kafka_handle_mock_cluster, rd_kafka_mock_group_initial_rebalance_delay_ms,
};
use rdkafka::producer::{BaseProducer, Producer};

use super::Tuning;
use super::pipelines::{Pipeline, agent, batched, file_roll, from};
use crate::harness::{Course, Entrant, MEMORY, bytes_in, wait_until};

/// The mock keeps 5 MiB of each partition. With this many, evenly filled, it keeps the whole input,
/// so a consumer may lag.
const PARTITIONS: i32 = 16;
const EVEN_PARTITIONING: &str =
    "kafka.topic = logs\nkafka.producer.sticky.partitioning.linger.ms = 0";
/// Unlike a broker, the mock lets an empty fetch wait its whole time even if records arrive.
const SHORT_FETCH_WAIT: &str = "kafka.consumer.fetch.max.wait.ms = 5";

/// Holds the input back after its first line, so that joining the group is not timed.
const GATED_CAT: &str = "type = exec\nshell = /bin/sh -c\n\
    command = head -n 1 ../in; until [ -e ../go ]; do sleep 0.002; done; rm ../go; tail -n +2 ../in";

pub(super) fn pipelines() -> [Pipeline; 2] {
    [Pipeline::new("kafka sink and source", tiers), Pipeline::new("kafka channel", channel)].map(
        |pipeline| Pipeline { course: |text| Course::shuffle_of(text), ..pipeline.slow(30, 2) },
    )
}

fn tiers(tuning: Tuning, _: &[u8]) -> Entrant<'_> {
    let (broker, address) = broker();
    let kafka = format!("type = kafka\nkafka.bootstrap.servers = {address}");
    let sink = format!("{kafka}\n{EVEN_PARTITIONING}\nflumeBatchSize = $BATCH");
    let sender = tuning.flow(&batched(GATED_CAT), MEMORY, &sink);
    let source = format!("{kafka}\nkafka.topics = logs\n{SHORT_FETCH_WAIT}");
    let collector = from(tuning, &batched(&source)).behind(address.parse().unwrap(), sender);
    collector.fed_by(move |site| open_gate(&broker, site))
}

fn channel(tuning: Tuning, _: &[u8]) -> Entrant<'_> {
    let (broker, address) = broker();
    let channel = format!(
        "type = kafka\nkafka.bootstrap.servers = {address}\n{EVEN_PARTITIONING}\n{SHORT_FETCH_WAIT}"
    );
    // The Kafka channel has no capacity to set.
    let config = Tuning { channel: "", ..tuning }.flow(&batched(GATED_CAT), &channel, &file_roll());
    agent(config).fed_by(move |site| open_gate(&broker, site))
}

/// The client that owns a new mock cluster, and the cluster's address.
fn broker() -> (BaseProducer, String) {
    let owner: BaseProducer =
        ClientConfig::new().set("test.mock.num.brokers", "1").create().unwrap();
    // SAFETY: the client is alive and has a mock cluster. The crate does not wrap this call, without
    // which each run would wait three seconds for its group.
    unsafe {
        let cluster = rd_kafka_handle_mock_cluster(owner.client().native_ptr());
        rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0);
    }
    let address = {
        let cluster = owner.client().mock_cluster().unwrap();
        cluster.create_topic("logs", PARTITIONS, 1).unwrap();
        cluster.bootstrap_servers()
    };
    (owner, address)
}

/// Lets [`GATED_CAT`] go on. It takes the broker so that a closure which calls it keeps that alive.
fn open_gate(_broker: &BaseProducer, site: &Path) -> Instant {
    assert!(wait_until(Duration::from_secs(30), || bytes_in(&site.join("out")) > 0));
    fs::write(site.join("../go"), "").unwrap();
    Instant::now()
}
