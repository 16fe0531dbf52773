use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_inline_default::serde_inline_default;

use super::*;
use crate::config::{ByteSize, Millis, Seconds, TextOrList};

#[serde_inline_default]
#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Everything {
    command: Option<TextOrList>,
    #[serde(rename = "sink.directory")]
    directory: Option<PathBuf>,
    #[serde_inline_default(7)]
    roll: u8,
    #[serde(rename = "roll.every")]
    every: Option<Seconds>,
    restart: Option<bool>,
    serializer: Option<Serializer>,
    #[serde(default)]
    mapping: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    groups: BTreeMap<String, Lines>,
    #[serde(rename = "*lines")]
    lines: Lines,
    jetty: Option<IgnoredAny>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Lines {
    #[serde(alias = "maxBytes")]
    limit: Option<ByteSize>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Serializer {
    Text {
        newline: Option<bool>,
    },
    #[serde(alias = "org.apache.flume.serialization.Avro$Builder")]
    AvroEvent,
}

fn everything() -> Everything {
    Everything {
        command: Some(TextOrList::Text("echo a # b".into())),
        directory: Some("/out".into()),
        roll: 7,
        every: Some(Seconds::new(90)),
        restart: Some(true),
        serializer: Some(Serializer::Text { newline: Some(false) }),
        mapping: [("web.access".into(), vec!["c1".into(), "c2".into()])].into(),
        groups: [("g".into(), Lines { limit: Some(ByteSize(64_000)) })].into(),
        lines: Lines { limit: Some(ByteSize(4 << 20)) },
        jetty: Some(IgnoredAny),
    }
}

#[test]
fn every_shape_of_field_is_read() {
    let keys = "command = echo a # b\nsink.directory = /out\nroll.every = 1.5m\nrestart = TRUE
        serializer = TEXT\nserializer.newline = false\nmapping.web.access = c1 c2
        groups.g.limit = 64kB\nmaxBytes = 4 MiB\njetty.a.b = 1";
    assert_eq!(read(keys), (Some(everything()), vec![]));
}

#[cfg(feature = "toml")]
#[test]
fn toml_gives_the_same_settings() {
    let text = "[sources.r]\ncommand = ['echo', 'a b']\nsink.directory = '/out'\nroll.every = 9_0
        restart = true\nserializer = { type = 'text', newline = false }\njetty.a = 1
        mapping.'web.access' = ['c1', 'c2']\ngroups.g.limit = '64kB'\nlimit = 0x400000";
    let (settings, report) = read_from(&Config::from_toml(text).unwrap(), Mode::Run);
    let command = Some(TextOrList::List(vec!["echo".into(), "a b".into()]));
    assert_eq!(summaries(report), [""; 0]);
    assert_eq!(settings, Some(Everything { command, ..everything() }));
}

#[test]
fn variants_go_by_name_class_or_children() {
    let variant = |keys| read::<Everything>(keys).0.unwrap().serializer.unwrap();
    assert_eq!(variant("serializer = Avro-Event"), Serializer::AvroEvent);
    assert_eq!(variant("serializer = org.apache.flume.moved.Avro"), Serializer::AvroEvent);
    assert_eq!(variant("serializer.newline = true"), Serializer::Text { newline: Some(true) });
}

#[test]
fn every_bad_value_is_reported_at_once() {
    let keys = "roll = 300\nroll.every = 5 # often\nrestart = yes\nserializer = txt
        groups.g.limit = big\nlimit = -1\nsink.directory = /out # here\nmapping.a = c1 # main";
    let (settings, problems) = read::<Everything>(keys);
    assert_eq!(settings, None);
    let expected = [
        "Error: line 2: roll: `300` is not between 0 and 255",
        "Error: line 3: roll.every: the `#` comment",
        "Error: line 4: restart: `yes` is not `true` or `false` (write `true`",
        "Error: line 5: serializer: `txt` is not one of the choices (did you mean `text`?)",
        "Error: line 6: groups.g.limit: `big` is not a number of bytes",
        "Error: line 7: limit: `-1` is not a number of bytes",
        "Warning: line 8: sink.directory: the `#` comment",
        "Error: line 9: mapping.a: the `#` comment",
    ];
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    for (problem, start) in problems.iter().zip(expected) {
        assert!(problem.starts_with(start), "{problem}");
    }
}

#[test]
fn every_missing_key_is_reported_at_once() {
    #[derive(Deserialize)]
    #[expect(dead_code)]
    struct Required {
        #[serde(alias = "n")]
        count: NonZeroU32,
        address: SocketAddr,
        serializer: Serializer,
        command: TextOrList,
        #[serde(rename = "*")]
        shared: Shared,
        wait: Millis,
    }
    #[derive(Deserialize)]
    #[expect(dead_code)]
    struct Shared {
        hosts: Vec<String>,
        ratio: f32,
    }
    let (settings, mut report) = read_from::<Required>(&with_source("n = 0"), Mode::Run);
    assert!(settings.is_none());
    report.warning(&Section::detached("sources.web").child("command"), "detached");
    let problems = problems(report);
    let mut keys: Vec<_> = problems.iter().map(|p| p.key().replace("a.sources.r.", "")).collect();
    keys.sort();
    assert_eq!(keys.join(" "), "address command hosts n ratio serializer sources.web.command wait");
}

#[test]
fn unread_keys_get_suggestions_and_security_is_refused() {
    let keys = "directory = x\nRestart = true\nsink.roll = 1\nssl = false\nuseSSL = true
        lossless = true\nlimit = 1\nmaxBytes = 2";
    assert_eq!(
        read::<Everything>(keys).1,
        [
            "Warning: line 2: directory: unknown key, which does nothing (did you mean `sink.directory`?)",
            "Warning: line 3: Restart: unknown key, which does nothing (did you mean `restart`?)",
            "Warning: line 4: sink.roll: unknown key, which does nothing (did you mean `roll`?)",
            "Warning: line 5: ssl: unknown key, which does nothing",
            "Error: line 6: useSSL: this security setting is not honoured (remove it only if it is safe to run without it)",
            "Warning: line 7: lossless: unknown key, which does nothing",
            "Warning: line 9: maxBytes: ignored, because `limit` is the same setting and is set too (keep one of the two)",
        ]
    );
}

#[test]
fn durations_are_bounded() {
    let millis = |text: &str| serde_json::from_str::<Millis>(text).ok();
    assert_eq!(millis("250"), Some(Millis::new(250)));
    assert_eq!(millis("\"7d\""), Some(Millis::new(7 * 86_400_000)));
    for bad in ["\"36526d\"", "18446744073709551615", "-1", "\"0.1ms\"", "\"5x\"", "\"1e999\""] {
        assert_eq!(millis(bad), None, "{bad}");
    }
}
