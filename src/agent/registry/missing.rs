//! Flume's types that flumix does not have, so that a config which names one is told so.

use crate::agent::Types;
use crate::config::Registry;

const SOURCES: &[(&str, &str)] = &[
    ("jms", "source.jms.JMSSource"),
    ("scribe", "source.scribe.ScribeSource"),
    ("twitter", "source.twitter.TwitterSource"),
];

const CHANNELS: &[(&str, &str)] = &[("jdbc", "channel.jdbc.JdbcChannel")];

const SINKS: &[(&str, &str)] = &[
    ("asynchbase", "sink.hbase.AsyncHBaseSink"),
    ("elasticsearch", "sink.elasticsearch.ElasticSearchSink"),
    ("hbase", "sink.hbase.HBaseSink"),
    ("hbase2", "sink.hbase2.HBase2Sink"),
    ("hive", "sink.hive.HiveSink"),
    ("irc", "sink.irc.IRCSink"),
    ("kudu", "sink.kudu.KuduSink"),
    ("morphline_solr", "sink.solr.morphline.MorphlineSolrSink"),
];

pub(super) fn register(types: &mut Types) {
    add(&mut types.sources, SOURCES);
    add(&mut types.channels, CHANNELS);
    add(&mut types.sinks, SINKS);
}

fn add<C>(registry: &mut Registry<C>, missing: &[(&str, &str)]) {
    for (name, class) in missing {
        registry.unavailable(
            name,
            &[&format!("org.apache.flume.{class}")],
            "flumix has no such type",
        );
    }
    registry.hint_for_classes("a program that embeds flumix can register a Rust type by this name");
}
