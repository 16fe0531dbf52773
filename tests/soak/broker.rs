//! librdkafka's mock cluster, or nothing without the `kafka` feature.

#[cfg(feature = "kafka")]
pub struct Broker(
    rdkafka::mocking::MockCluster<'static, rdkafka::producer::DefaultProducerContext>,
);

#[cfg(feature = "kafka")]
impl Broker {
    pub fn start() -> Self {
        let cluster = rdkafka::mocking::MockCluster::new(1).unwrap();
        cluster.create_topic(crate::config::TOPIC, 1, 1).unwrap();
        Self(cluster)
    }

    pub fn address(&self) -> String {
        self.0.bootstrap_servers()
    }

    pub fn set_up(&self, is_up: bool) {
        if is_up { self.0.broker_up(1) } else { self.0.broker_down(1) }.unwrap();
    }
}

#[cfg(not(feature = "kafka"))]
pub struct Broker;

#[cfg(not(feature = "kafka"))]
impl Broker {
    pub fn start() -> Self {
        Self
    }

    pub fn address(&self) -> String {
        String::new()
    }

    pub fn set_up(&self, _: bool) {}
}
