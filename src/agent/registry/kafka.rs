//! Kafka's source, channel and sink.

use crate::agent::Types;

const SOURCE: &str = "org.apache.flume.source.kafka.KafkaSource";
const CHANNEL: &str = "org.apache.flume.channel.kafka.KafkaChannel";
const SINK: &str = "org.apache.flume.sink.kafka.KafkaSink";

#[cfg(feature = "kafka")]
pub(super) fn register(types: &mut Types) {
    types.sources.add_documented::<crate::source::Kafka>("kafka").class(SOURCE);
    types.channels.add_documented::<crate::channel::Kafka>("kafka").class(CHANNEL);
    types.sinks.add_documented::<crate::sink::Kafka>("kafka").class(SINK);
}

#[cfg(not(feature = "kafka"))]
pub(super) fn register(types: &mut Types) {
    let reason = "this build lacks the `kafka` feature; install with `--features kafka`";
    types.sources.unavailable("kafka", &[SOURCE], reason);
    types.channels.unavailable("kafka", &[CHANNEL], reason);
    types.sinks.unavailable("kafka", &[SINK], reason);
}
