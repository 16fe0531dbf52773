use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::*;
use crate::config::{Build, Millis, Registry, Validator};

/// Listens.
#[serde_inline_default]
#[derive(Deserialize, JsonSchema)]
#[expect(dead_code)]
struct Listen {
    /// The port.
    port: u16,
    /// How to write.
    #[serde_inline_default(Format::Text { newline: true })]
    format: Format,
    #[serde(rename = "*shared")]
    shared: Shared,
}

#[serde_inline_default]
#[derive(Deserialize, JsonSchema)]
#[expect(dead_code)]
struct Shared {
    /// How long
    /// to wait.
    #[serde_inline_default(Millis::new(3000))]
    delay: Millis,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    /// The body.
    Text {
        /// Ends lines.
        #[serde(default)]
        newline: bool,
    },
    Json,
}

impl Build<u16> for Listen {
    fn build(self, validator: &mut Validator<'_>) -> u16 {
        if self.port == 0 {
            validator.error("port", "cannot be 0").help("choose a port");
        }
        self.port
    }
}

fn registry() -> Registry<u16> {
    let mut registry = Registry::new("source");
    registry.add_documented::<Listen>("listen").class("org.apache.flume.source.Listen$Builder");
    registry.unavailable("jms", &["org.apache.flume.source.jms.JMSSource"], "it needs Java");
    registry.hint_for_classes("register a type");
    registry
}

fn build(keys: &str) -> (Option<(String, u16)>, Report) {
    let (agent, mut report) = open(&with_source(keys), Mode::Run);
    let source = agent.child("sources.r");
    let built = registry().build(&source, None, &mut report);
    source.report_unread(&mut report);
    (built, report)
}

#[test]
fn types_go_by_name_or_class() {
    for name in ["LISTEN", "org.apache.flume.source.Listen", "org.apache.flume.x.Listen$Builder"] {
        assert_eq!(build(&format!("type = {name}\nport = 1")).0, Some(("listen".into(), 1)));
    }
}

#[test]
fn a_bad_type_is_one_error_that_names_the_cause() {
    for (name, cause) in [
        ("", "needs a `type` (the choices are `listen`)"),
        ("lisen", "is not a known source type (did you mean `listen`?)"),
        ("com.example.Listen", "is a Java class, which cannot be loaded (register a type)"),
        ("org.apache.flume.source.jms.JMSSource", "is not available: it needs Java"),
        ("listen # v1.2", "`#` comment"),
    ] {
        let problems = summaries(build(&format!("type = {name}\nport = 1")).1);
        assert!(problems.len() == 1 && problems[0].contains(cause), "{problems:?}");
    }
}

#[test]
fn a_validator_error_shows_its_line() {
    let (built, report) = build("type = listen\nport = 0");
    assert_eq!(built, None);
    assert_eq!(
        report.finish().unwrap_err().to_string(),
        "\
error: a.sources.r.port: cannot be 0
  |
3 | a.sources.r.port = 0
  | ^^^^^^^^^^^^^^^^^^^^
  |
  = help: choose a port"
    );
}

#[test]
fn the_reference_lists_keys_as_declared() {
    assert_eq!(
        registry().reference(),
        "\
### `listen` source

Listens.

Flume class: `org.apache.flume.source.Listen$Builder`.

| Key | Default | Meaning |
|---|---|---|
| `port` | required | The port. |
| `format` | `text` | How to write. One of `json`, `text` (The body). |
| `format.newline` | `true` | With `text`: Ends lines. |
| `delay` | `3s` | How long to wait. A plain number is in milliseconds. |
"
    );
}
