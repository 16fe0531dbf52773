//! The sink for HDFS, S3 and bucketed local files.

use crate::agent::Types;
use crate::sink::Hdfs;

pub(super) fn register(types: &mut Types) {
    types.sinks.add_documented::<Hdfs>("hdfs").class("org.apache.flume.sink.hdfs.HDFSEventSink");
}
