//! The sources that listen, and the sinks that connect.

use crate::agent::Types;
use crate::{sink, source};

pub(super) fn register(types: &mut Types) {
    let Types { sources, sinks, .. } = types;
    (sources.add_documented::<source::Netcat>("netcat"))
        .class("org.apache.flume.source.NetcatSource");
    (sources.add_documented::<source::NetcatUdp>("netcatudp"))
        .class("org.apache.flume.source.NetcatUdpSource");
    (sources.add_documented::<source::SyslogTcp>("syslogtcp"))
        .class("org.apache.flume.source.SyslogTcpSource");
    (sources.add_documented::<source::SyslogUdp>("syslogudp"))
        .class("org.apache.flume.source.SyslogUDPSource");
    (sources.add_documented::<source::MultiportSyslogTcp>("multiport_syslogtcp"))
        .class("org.apache.flume.source.MultiportSyslogTCPSource");
    (sources.add_documented::<source::Thrift>("thrift"))
        .class("org.apache.flume.source.ThriftSource");
    sinks.add_documented::<sink::Thrift>("thrift").class("org.apache.flume.sink.ThriftSink");

    /// Adds the source and the sink that are named after their feature.
    macro_rules! behind_feature {
        ($name:literal, $type:ident, $source_class:literal, $sink_class:literal) => {
            #[cfg(feature = $name)]
            {
                sources.add_documented::<source::$type>($name).class($source_class);
                sinks.add_documented::<sink::$type>($name).class($sink_class);
            }
            #[cfg(not(feature = $name))]
            {
                let reason = concat!("this build lacks the `", $name, "` feature");
                sources.unavailable($name, &[$source_class], reason);
                sinks.unavailable($name, &[$sink_class], reason);
            }
        };
    }
    behind_feature!(
        "avro",
        Avro,
        "org.apache.flume.source.AvroSource",
        "org.apache.flume.sink.AvroSink"
    );
    behind_feature!(
        "http",
        Http,
        "org.apache.flume.source.http.HTTPSource",
        "org.apache.flume.sink.http.HttpSink"
    );
}
