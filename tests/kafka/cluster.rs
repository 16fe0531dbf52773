//! A cluster on loopback, and clients that look into it.

use std::any::Any;
use std::ops::Deref;
use std::time::Duration;

use parking_lot::RwLock;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const TIMEOUT: Duration = Duration::from_secs(30);

/// A broker that goes down binds its port again at once, and aborts the program if a child of
/// another test has the old socket between its fork and its exec. So tests with outages run alone.
pub static SPAWNING: RwLock<()> = RwLock::new(());

type Mock = MockCluster<'static, DefaultProducerContext>;

pub struct MockBroker {
    mock: Mock,
    _turn: Box<dyn Any>,
}

/// One broker, and the test's topic on it. The mock's topic is `logs`, and it keeps about 5 MiB of
/// each partition.
pub struct Cluster<Broker = MockBroker> {
    pub broker: Broker,
    pub servers: String,
    pub topic: String,
    pub group: String,
    pub partitions: i32,
}

impl Deref for Cluster {
    type Target = Mock;

    fn deref(&self) -> &Mock {
        &self.broker.mock
    }
}

impl Cluster {
    pub fn new(partitions: i32) -> Self {
        Self::start(partitions, Box::new(SPAWNING.read()))
    }

    pub fn for_outage(partitions: i32) -> Self {
        Self::start(partitions, Box::new(SPAWNING.write()))
    }

    fn start(partitions: i32, _turn: Box<dyn Any>) -> Self {
        let mock = MockCluster::new(1).unwrap();
        mock.create_topic("logs", partitions, 1).unwrap();
        let servers = mock.bootstrap_servers();
        let broker = MockBroker { mock, _turn };
        Self { broker, servers, topic: "logs".into(), group: "flume".into(), partitions }
    }
}

impl<Broker> Cluster<Broker> {
    pub fn client<T: rdkafka::config::FromClientConfig>(&self, key: &str, value: &str) -> T {
        ClientConfig::new()
            .set("bootstrap.servers", &self.servers)
            .set(key, value)
            .create()
            .unwrap()
    }

    pub fn send<'a>(&self, records: impl IntoIterator<Item = BaseRecord<'a, [u8], [u8]>>) {
        let producer: BaseProducer = self.client("enable.idempotence", "true");
        records.into_iter().for_each(|record| producer.send(record).unwrap());
        producer.flush(TIMEOUT).unwrap();
    }

    /// Deals the lines out over the partitions of the topic.
    pub fn send_lines(&self, lines: &[String]) {
        let lines = lines.iter().zip((0..self.partitions).cycle());
        self.send(
            lines.map(|(line, to)| {
                BaseRecord::to(&self.topic).payload(line.as_bytes()).partition(to)
            }),
        );
    }

    fn all_partitions(&self, topic: &str) -> TopicPartitionList {
        let mut all = TopicPartitionList::new();
        all.add_partition_range(topic, 0, self.partitions - 1);
        all.set_all_offsets(Offset::Beginning).unwrap();
        all
    }

    /// All that a topic holds now, partition by partition.
    pub fn records(&self, topic: &str) -> Vec<OwnedMessage> {
        let consumer: BaseConsumer = self.client("group.id", "observer");
        let end = |partition| consumer.fetch_watermarks(topic, partition, TIMEOUT).unwrap().1;
        let count: i64 = (0..self.partitions).map(end).sum();
        consumer.assign(&self.all_partitions(topic)).unwrap();
        let next = |_| consumer.poll(TIMEOUT).unwrap().unwrap().detach();
        let mut records: Vec<_> = (0..count).map(next).collect();
        records.sort_by_key(Message::partition);
        records
    }

    pub fn values(&self, topic: &str) -> Vec<String> {
        let value = |it: &OwnedMessage| String::from_utf8_lossy(it.payload().unwrap()).into_owned();
        self.records(topic).iter().map(value).collect()
    }

    /// How many records of the topic the group has committed.
    pub fn committed(&self) -> i64 {
        let consumer: BaseConsumer = self.client("group.id", &self.group);
        let offsets =
            consumer.committed_offsets(self.all_partitions(&self.topic), TIMEOUT).unwrap();
        offsets.elements().iter().map(|it| it.offset().to_raw().unwrap().max(0)).sum()
    }
}
