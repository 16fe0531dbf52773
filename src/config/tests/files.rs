use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::ConfigError;

#[test]
fn properties_are_read_as_flume_read_them() {
    #[derive(serde::Deserialize)]
    struct Case {
        name: String,
        file: String,
        #[serde(default)]
        system_properties: BTreeMap<String, String>,
        source_r: Option<BTreeMap<String, String>>,
    }
    for line in include_str!("../../../tests/data/properties.jsonl").lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let config = Config::from_properties(&case.file);
        let Some(mut expected) = case.source_r else {
            // The other failure is of a type, which is the registry's to judge.
            assert_eq!(config.is_err(), case.name == "bad-unicode-escape");
            continue;
        };
        for (key, value) in &mut expected {
            match case.name.as_str() {
                "raw-utf8" if key == "a" => *value = "é日".into(),
                "reference-to-other-key" => *value = value.replace("${base}", "/var/log/app"),
                // Flume trims even the blanks that are written as escapes.
                "trimming" if key == "b" => *value = " x ".into(),
                // Flume drops the unknown channel later, while wiring.
                "undefined-component" if key == "channels" => *value = "c nope".into(),
                _ => {}
            }
        }
        if case.name == "trimming" {
            expected.extend([("c".into(), "\t".into()), ("d".into(), " ".into())]);
        }
        let properties = case.system_properties.into_iter();
        let config = properties.fold(config.unwrap(), |config, (k, v)| config.property(k, v));
        let (agent, report) = open(&config, Mode::Run);
        assert_eq!(agent.child("sources.r").fingerprint(), expected, "{}", case.name);
        // Flume runs with a variable that has no value.
        let has_one = ["defaults-and-unset", "env-and-sys", "env-resolver"].contains(&&*case.name);
        assert_eq!(report.error_count(), usize::from(has_one), "{}", case.name);
    }
}

fn load(name: &str, bytes: &[u8]) -> Result<Config, ConfigError> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    Config::from_file(folder.path().join(name))
}

#[test]
fn files_work_however_they_were_saved() {
    let text = "\u{feff}a.sources = é\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let pasted = "\u{a0}a.sources\u{a0}=\u{a0} é\u{a0} ";
    for bytes in
        [text.as_bytes(), &utf16, pasted.as_bytes(), b"# \xd6\xd0\xce\ra.sources = \xc3\xa9"]
    {
        let (agent, _) = open(&load("a.conf", bytes).unwrap(), Mode::Run);
        assert_eq!(agent.child("sources").text(), Some("é"));
    }
    let error = load("a.conf", b"\na.sources = caf\xe9").unwrap_err();
    assert!(error.diagnostics()[0].summary().contains("a.conf:2: a.sources: this line has bytes"));
}

#[test]
fn the_extension_chooses_toml() {
    match load("a.TOML", b"[sources.r]\ntype = 'seq'") {
        Ok(config) => assert_eq!(config.agents(), ["agent"]),
        Err(error) => assert!(!cfg!(feature = "toml") && error.to_string().contains("`toml`")),
    }
}

#[test]
fn limits_are_named() {
    let refusal = |text: String| Config::from_properties(&text).unwrap_err().to_string();
    assert!(refusal("#".repeat(17 << 20)).contains("16 MiB"));
    assert!(refusal("a.".repeat(100_000)).contains("at most 32 parts"));
}

#[test]
fn repeats_and_backslashes_lost_in_plain_text_are_warnings() {
    let (_, report) = open(&with_source("x = 1\nx = 1\nx = 2\npath = \\d+"), Mode::Run);
    assert_eq!(
        summaries(report),
        [
            "Warning: line 4: x: this replaces a different value on line 3 (keep one of the two)",
            "Warning: line 5: path: a single backslash is dropped, leaving `d+` (write `\\\\` for a backslash)",
        ]
    );
    let (agent, report) = open(&with_source("x = 1").merge(with_source("x = 2")), Mode::Run);
    assert_eq!((agent.child("sources.r.x").text(), problems(report).len()), (Some("2"), 0));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn escaped_values_come_back(
        value in "[^$]{1,22}",
        separator in "[ \t]{0,2}[=: ][ \t]{0,2}",
        newline in "\n|\r|\r\n",
        wrap in 1..8usize,
    ) {
        let escape = |c: char| match c {
            'a'..='z' | 'À'..='ӿ' => c.to_string(),
            '\\' | ' ' | '=' | '#' => format!("\\{c}"),
            _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        };
        let escaped: Vec<String> = value.chars().map(escape).collect();
        let lines: Vec<String> = escaped.chunks(wrap).map(<[String]>::concat).collect();
        let written = lines.join(&format!("\\{newline}  "));
        let text = format!("! x\\{newline}a.sources{separator}{written}");
        let (agent, report) = open(&Config::from_properties(&text).unwrap(), Mode::Run);
        let sources = agent.child("sources");
        prop_assert_eq!(sources.text(), Some(value.as_str()));
        prop_assert!(problems(report).is_empty());
    }

    #[test]
    fn any_text_gives_printable_problems(
        text in "(a\\.sources\\.r\\.|\\$\\{|env:|:-|token|://|[\\\\u=:#. \r\n\\x1b}@é日]|.){0,40}",
    ) {
        let found = match Config::from_properties(&format!("a.sources = r\n{text}")) {
            Ok(config) => problems(read_from::<()>(&config, Mode::Check).1),
            Err(error) => error.diagnostics().to_vec(),
        };
        for problem in found {
            prop_assert!(!problem.to_string().contains(|c: char| c.is_control() && c != '\n'));
        }
    }
}
