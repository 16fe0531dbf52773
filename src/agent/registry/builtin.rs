//! The built-in types, with the Java classes that Flume configs name them by.

use super::{Types, channels, delivery, files, kafka, missing, network, processing, stores};
use crate::{sink, source};

pub(super) fn register(types: &mut Types) {
    missing::register(types);

    let sources = &mut types.sources;
    sources.add_documented::<source::Exec>("exec").class("org.apache.flume.source.ExecSource");
    sources.add_documented::<source::Input>("input");
    sources.add_documented::<source::Journald>("journald");
    sources.add_documented::<source::Stdin>("stdin");
    (sources.add_documented::<source::Sequence>("seq"))
        .class("org.apache.flume.source.SequenceGeneratorSource");
    sources
        .add_documented::<source::Stress>("stress")
        .class("org.apache.flume.source.StressSource");

    let sinks = &mut types.sinks;
    sinks
        .add_documented::<sink::FileRoll>("file_roll")
        .class("org.apache.flume.sink.RollingFileSink");
    sinks.add_documented::<sink::Forward>("forward");
    sinks.add_documented::<sink::Logger>("logger").class("org.apache.flume.sink.LoggerSink");
    sinks.add_documented::<sink::Null>("null").class("org.apache.flume.sink.NullSink");
    sinks.add_documented::<sink::Stdout>("stdout");

    channels::register(types);
    files::register(types);
    delivery::register(types);
    network::register(types);
    kafka::register(types);
    processing::register(types);
    stores::register(types);
}
