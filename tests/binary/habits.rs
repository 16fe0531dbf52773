//! The habits of public Flume configs, with every stock component, pass `flumix check`.

#![cfg(feature = "full")]

use crate::support::{Ended, Site, prefixed};

/// Checks an agent whose one source, channel and sink have these settings, separated by `;`.
fn check(source: &str, channel: &str, sink: &str) -> Ended {
    let part = |prefix, settings: &str| prefixed(prefix, &settings.replace(';', "\n"));
    Site::new("a.sources = source\na.channels = memory\na.sinks = hdfs")
        .and(&part("a.sources.source.", &format!("channels = memory;{source}")))
        .and(&part("a.channels.memory.", channel))
        .and(&part("a.sinks.hdfs.", &format!("channel = memory;{sink}")))
        .check()
}

const TAIL: &str = "type = exec;command = tail -F /var/log/app.log";
const MEMORY: &str = "type = memory;capacity = 1000;transactionCapacity = 100";
const LOGGER: &str = "type = logger";
const KAFKA_SOURCE: &str = "type = org.apache.flume.source.kafka.KafkaSource";
const KAFKA_SINK: &str = "type = org.apache.flume.sink.kafka.KafkaSink";
const KAFKA_CHANNEL: &str = "type = org.apache.flume.channel.kafka.KafkaChannel";

#[test]
fn sources() {
    let sources = [
        "type = spooldir;spoolDir = ./incoming ;fileHeader = true;inputCharset = GB18030;command = left over",
        "type = spooldir;spoolDir = D:/logs/in;deserializer = org.apache.flume.sink.solr.morphline.BlobDeserializer$Builder",
        "type = SpoolDir;spoolDir = D:\\\\logs;includePattern = ^.*\\.log$",
        "type = TAILDIR;filegroups = f1;filegroups.f1 = /var/log/app/.*log.*",
        "type = taildir;filegroups = f1;filegroups.f1 = /var/log/app/;positionFile = ./position.json",
        "type = http;port = 5140;handler = org.apache.flume.source.http.JSONHandler;HttpConfiguration.sendServerVersion = false;ServerConnector.idleTimeout = 300",
        "type = org.apache.flume.source.http.HTTPSource;port = 5140;handler = org.apache.flume.sink.solr.morphline.BlobHandler",
        "type = avro;bind = collector01;port = 4141",
        "type = THRIFT;bind = 0.0.0.0;port = 4141",
        "type = netcat;bind = localhost;port = 44444",
        "type = syslogtcp;host = localhost;port = 5140",
        "type = syslogudp;host = localhost;port = 5140",
        "type = seq",
        &format!("{KAFKA_SOURCE};kafka.bootstrap.servers = k1:9092,k2:9092;kafka.topics = a, b;batchSize = 5000;batchDurationMillis = 2000"),
        &format!(
            "{TAIL};interceptors = u t h s f x;interceptors.t.type = timestamp;interceptors.h.type = host
            interceptors.u.type = org.apache.flume.sink.solr.morphline.UUIDInterceptor$Builder
            interceptors.s.type = static;interceptors.f.type = regex_filter;interceptors.f.regex = ^\\\\d+
            interceptors.x.type = regex_extractor;interceptors.x.regex = ^(\\\\S+)
            interceptors.x.serializers = m;interceptors.x.serializers.m.name = timestamp
            interceptors.x.serializers.m.type = org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer
            interceptors.x.serializers.m.pattern = yyyy-MM-dd HH:mm"
        ),
        &format!("{TAIL};selector.type = multiplexing;selector.header = kind;selector.mapping.start = memory"),
    ];
    sources.iter().for_each(|source| drop(check(source, MEMORY, LOGGER).succeeded()));
}

#[test]
fn channels() {
    let channels = [
        "type = FILE",
        "type = file;checkpointDir = ./checkpoint;dataDirs = ./data;maxFileSize = 2146435071;keep-alive = 6",
        "type = org.apache.flume.channel.MemoryChannel;byteCapacity = 800000;byteCapacityBufferPercentage = 20",
        &format!(
            "{KAFKA_CHANNEL};kafka.bootstrap.servers = k1:9092;kafka.topic = logs;parseAsFlumeEvent = false"
        ),
        &format!(
            "{KAFKA_CHANNEL};brokerList = k1:9092;zookeeperConnect = z1:2181;topic = logs;capacity = 10000"
        ),
    ];
    channels.iter().for_each(|channel| drop(check(TAIL, channel, LOGGER).succeeded()));

    let no_sink = Site::new(
        "a.sources = r\na.channels = c\na.sources.r.type = seq\na.sources.r.channels = c",
    )
    .and(&prefixed(
        "a.channels.c.",
        &format!("{KAFKA_CHANNEL}\nkafka.bootstrap.servers = k1:9092"),
    ));
    assert_eq!(no_sink.check().succeeded().log, "");
}

#[test]
fn sinks() {
    let sinks = [
        "type = hdfs;hdfs.path = /flume/%Y-%m-%d;hdfs.fileType = DataStream;hdfs.writeFormat = Text;hdfs.useLocalTimeStamp = true",
        "type = HDFS;hdfs.path = hdfs://namenode:8020/flume/%y-%m-%d/%H%M;hdfs.round = true;hdfs.roundValue = 10;hdfs.roundUnit = minute",
        "type = hdfs;hdfs.path = file:///tmp/flume;hdfs.filePrefix = %{host}/%H-events;hdfs.rollInterval = 0;hdfs.rollSize = 0;hdfs.rollCount = 0",
        "type = hdfs;hdfs.path = s3a://KEY:SECRET@bucket/flume;hdfs.fileType = CompressedStream;hdfs.codeC = gzip;hdfs.batchSize = 1000",
        "type = hdfs;hdfs.path = /avro;hdfs.fileType = DataStream;serializer = avro_event;serializer.compressionCodec = snappy",
        "type = avro;hostname = collector01;port = 4141",
        "type = file_roll;sink.directory = ./out ",
        "type = null",
        &format!("{KAFKA_SINK};brokerList = k1:9092;topic = logs;batchSize = 20;requiredAcks = 1"),
        &format!(
            "{KAFKA_SINK};kafka.bootstrap.servers = k1:9092;kafka.topic = logs;kafka.flumeBatchSize = 20;kafka.producer.linger.ms = 1"
        ),
    ];
    sinks
        .iter()
        .for_each(|sink| drop(check(TAIL, MEMORY, sink).succeeded().never_logged("SECRET")));
}

#[test]
fn what_cannot_run_is_named() {
    let from_zookeeper = format!("{KAFKA_SOURCE};zookeeperConnect = z1:2181;topic = logs");
    check(&from_zookeeper, MEMORY, LOGGER).with_status(1).logged("kafka.bootstrap.servers");
    check(TAIL, MEMORY, "type = hdfs;hdfs.path = glusterfs://volume/flume")
        .with_status(1)
        .logged("glusterfs");
    let kerberos = "type = hdfs;hdfs.path = /flume;hdfs.kerberosPrincipal = flume/_HOST";
    check(TAIL, MEMORY, kerberos).with_status(1).logged("Kerberos");
}
