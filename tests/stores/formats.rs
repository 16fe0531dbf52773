//! The bytes of each kind of file.

use std::io::Read;

use apache_avro::types::Value;
use flumix::Event;

use crate::support::{Running, files_in, read_all, wait_until};
use crate::{deliver, lines, names, run_again, send, site, start_piped};

const SCHEMA: &str = r#"{"type":"record","name":"a.Hit","fields":[{"name":"n","type":"int"},
    {"name":"tags","type":{"type":"map","values":"string"}},{"name":"next","type":["null","Hit"]}]}"#;
const AVRO_BODIES: &str = "serializer = org.apache.flume.sink.hdfs.AvroEventSerializer$Builder";

/// The events from which Flume wrote the files in `tests/data/hdfs`.
fn recorded_events() -> Vec<Event> {
    let long = format!("grüß {}", "x".repeat(140));
    let bodies = [b"first line", &b""[..], long.as_bytes(), b"\x00\xFF"];
    let times = ["1700000000123", "1700000001000", "1700000002000", "1700000003000"];
    let event =
        |(body, time): (&[u8], &str)| Event::new(body.to_vec()).with_header("timestamp", time);
    bodies.into_iter().zip(times).map(event).collect()
}

fn recorded(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/data/hdfs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn read_out(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

fn decompress(codec: &str, mut bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    while !bytes.is_empty() {
        plain.extend(match codec {
            "gzip" => read_out(flate2::bufread::GzDecoder::new(&mut bytes)),
            "deflate" => read_out(flate2::bufread::ZlibDecoder::new(&mut bytes)),
            "bzip2" => read_out(bzip2::bufread::BzDecoder::new(&mut bytes)),
            "zstd" => read_out(zstd::Decoder::with_buffer(&mut bytes).unwrap()),
            _ => {
                let mut length = || {
                    u32::from_be_bytes(bytes.split_off(..4).unwrap().try_into().unwrap()) as usize
                };
                let (length, compressed) = (length(), length());
                let block = bytes.split_off(..compressed).unwrap();
                let block = match codec {
                    "snappy" => snap::raw::Decoder::new().decompress_vec(block).unwrap(),
                    _ => lz4_flex::block::decompress(block, length).unwrap(),
                };
                assert!(block.len() == length && length.max(compressed) <= 256 << 10);
                block
            }
        });
    }
    plain
}

/// A SequenceFile without its random marker, and with the columns of its one block decompressed.
fn sequence_parts(file: &[u8], compressed: bool) -> Vec<Vec<u8>> {
    // The marker may itself begin with 0xFF, so the escape is known by the header's copy of it.
    let is_escape = |&at: &usize| {
        let marker = file[at..at + 20].strip_prefix(&[0xFF; 4]);
        marker.is_some_and(|marker| memchr::memmem::find(&file[..at], marker).is_some())
    };
    let escape = (0..=file.len() - 20).rfind(is_escape).unwrap();
    let (marker, mut rest) = file[escape + 4..].split_at(16);
    let first = memchr::memmem::find(file, marker).unwrap();
    let mut parts = vec![file[..first].to_vec(), file[first + 16..escape].to_vec()];
    if compressed {
        parts.push(rest.split_off(..1).unwrap().to_vec());
        for _ in 0..4 {
            let length = usize::from(*rest.split_off_first().unwrap());
            parts.push(decompress("deflate", rest.split_off(..length).unwrap()));
        }
    }
    assert!(rest.is_empty());
    parts
}

#[test]
fn sequence_files_are_those_of_flume() {
    for format in ["Writable", "Text"] {
        for (codec, tag, suffix) in [("", "", ""), ("hdfs.codeC = deflate", "-deflate", ".deflate")]
        {
            let site = site(&format!(
                "hdfs.fileType = SequenceFile\nhdfs.writeFormat = {format}\n{codec}"
            ));
            deliver(&site, &[recorded_events()]);
            let flumes = recorded(&format!("hdfs-{}{tag}.seq", format.to_lowercase()));
            let parts = |file| sequence_parts(file, !codec.is_empty());
            assert_eq!(parts(&site.output()), parts(&flumes), "{format} {codec}");
            assert_eq!(names(&site), [format!("FlumeData.N{suffix}")]);
        }
    }
}

#[test]
fn compressed_streams_hold_what_those_of_flume_do() {
    for (codec, sample) in [("gzip", "hdfs-stream.gz"), ("deflate", "hdfs-stream.deflate")] {
        let site = site(&format!("hdfs.fileType = CompressedStream\nhdfs.codeC = {codec}"));
        deliver(&site, &[recorded_events()]);
        assert_eq!(decompress(codec, &site.output()), decompress(codec, &recorded(sample)));
    }
}

#[test]
fn each_codec_reads_back_across_writes() {
    for (codec, written, extension) in [
        ("gzip", "GzipCodec", "gz"),
        ("bzip2", "BZIP2", "bz2"),
        ("deflate", "org.apache.hadoop.io.compress.DefaultCodec", "deflate"),
        ("snappy", "snappy", "snappy"),
        ("lz4", "lz4", "lz4"),
        ("zstd", "zstandard", "zst"),
    ] {
        let site = site(&format!("hdfs.fileType = CompressedStream\nhdfs.codeC = {written}"));
        site.write("in", lines(0..12_000));
        site.run_to_end().succeeded();
        assert_eq!(names(&site), [format!("FlumeData.N.{extension}")]);
        assert!(decompress(codec, &site.output()) == lines(0..12_000).as_bytes(), "{codec}");
    }
}

#[test]
fn a_finished_bzip2_file_is_one_stream_even_after_a_kill() {
    for end in [Running::stop, Running::kill] {
        let site = site("hdfs.fileType = CompressedStream\nhdfs.codeC = bzip2");
        let (agent, mut pipe) = start_piped(&site);
        for number in 0..3 {
            send(&mut pipe, number..number + 1);
            let written = lines(0..number + 1).into_bytes();
            wait_until("it can be read", || decompress("bzip2", &site.output()) == written);
        }
        end(agent);
        run_again(&site);
        assert_eq!(names(&site), ["FlumeData.N.bz2"]);
        let first_stream = read_out(bzip2::bufread::BzDecoder::new(&site.output()[..]));
        assert_eq!(first_stream, lines(0..3).as_bytes());
    }
}

#[test]
fn a_kill_between_joining_and_renaming_a_bzip2_file_cuts_nothing_off() {
    let site = site("hdfs.fileType = CompressedStream\nhdfs.codeC = bzip2");
    let (agent, mut pipe) = start_piped(&site);
    for number in 0..2 {
        send(&mut pipe, number..number + 1);
        let written = lines(0..number + 1).into_bytes();
        wait_until("it can be read", || decompress("bzip2", &site.output()) == written);
    }
    agent.kill();
    let only_file = || files_in(&site.path("out")).remove(0);
    let read = |path| (std::fs::read(&path).unwrap_or_default(), path);
    let journal = files_in(&site.path("state")).into_iter().filter(|path| path.is_file());
    let (in_use, journal) = (only_file(), Vec::from_iter(journal.map(read)));
    run_again(&site);
    std::fs::rename(only_file(), in_use).unwrap();
    journal.iter().for_each(|(content, path)| std::fs::write(path, content).unwrap());
    run_again(&site);
    assert_eq!(names(&site), ["FlumeData.N.bz2"]);
    assert_eq!(decompress("bzip2", &site.output()), lines(0..2).as_bytes());
}

/// The first field of each record, for each file.
fn first_fields(site: &crate::Site) -> Vec<Vec<Value>> {
    let first = |record: Result<Value, _>| match record.unwrap() {
        Value::Record(mut fields) => fields.remove(0).1,
        other => other,
    };
    let read = |file| {
        let bytes = std::fs::read(file).unwrap();
        apache_avro::Reader::new(&bytes[..]).unwrap().map(first).collect()
    };
    files_in(&site.path("out")).into_iter().map(read).collect()
}

#[test]
fn each_avro_file_has_one_header() {
    let site =
        site("serializer = avro_event\nserializer.compressionCodec = snappy\nhdfs.rollCount = 5");
    deliver(&site, &[recorded_events(), recorded_events()]);
    assert_eq!(Vec::from_iter(first_fields(&site).iter().map(Vec::len)), [5, 3]);
}

#[test]
fn avro_bodies_get_a_file_for_each_schema_and_misfits_are_set_aside() {
    let site = site(AVRO_BODIES);
    site.write("hit.avsc", SCHEMA);
    let url = site.path("hit.avsc").display().to_string();
    let site = site.and(&format!("a.sinks.k.serializer.schemaURL = file://{url}"));
    let literal = |body: &'static [u8], schema| {
        Event::new(body).with_header("flume.avro.schema.literal", schema)
    };
    let events = vec![
        Event::new(&b"\x02\x02\x02k\x02v\x00\x02\x04\x00\x00"[..]),
        Event::new("not Avro"),
        Event::new(b"\x02\x00\x02".repeat(10_000)),
        literal(b"\x02a", r#""string""#),
        literal(b"\x02a", "no schema"),
        literal(b"\xFE\xFF\xFF\xFF\xFF\xFF\x7F\x00", r#"{"type":"array","items":"null"}"#),
        Event::new(&b"\x06\x00\x00"[..]).with_header("flume.avro.schema.url", "file:///missing"),
    ];
    deliver(&site, &[events]);
    assert_eq!(first_fields(&site), [vec![Value::Int(1), Value::Int(3)], vec!["a".into()]]);
    let kept = String::from_utf8_lossy(&read_all(&site.path("state"))).into_owned();
    assert_eq!((kept.matches("does not fit").count(), kept.matches("not valid").count()), (3, 1));
}
