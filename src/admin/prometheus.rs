//! An agent's status in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use crate::counters::{DROPPED, LEVELS};
use crate::dead_letter::SET_ASIDE;
use crate::{AgentStatus, ComponentKind, ComponentStatus};

/// Counters that are shown from zero, since `increase()` misses the rise with which a series begins.
const ALERTED_ON: &[(ComponentKind, &str)] = &[
    (ComponentKind::Source, DROPPED),
    (ComponentKind::Source, "events.optionalDropped"),
    (ComponentKind::Source, "bytes.lost"),
    (ComponentKind::Source, "lines.split"),
    (ComponentKind::Source, SET_ASIDE),
    (ComponentKind::Channel, DROPPED),
    (ComponentKind::Sink, SET_ASIDE),
];

/// Each metric's values by their labels.
#[derive(Default)]
struct Metrics(BTreeMap<String, BTreeMap<String, String>>);

pub(super) fn render(status: &AgentStatus) -> String {
    let mut metrics = Metrics::default();
    metrics.set("build_info", concat!("version=\"", env!("CARGO_PKG_VERSION"), "\""), 1);
    metrics.set("ready", "", u8::from(status.unready().next().is_none()));
    status.components.iter().for_each(|component| metrics.add(component));

    let mut text = String::new();
    for (name, values) in metrics.0 {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# TYPE flumix_{name} {kind}");
        for (labels, value) in values {
            let _ = writeln!(text, "flumix_{name}{labels} {value}");
        }
    }
    text
}

impl Metrics {
    fn set(&mut self, name: &str, labels: &str, value: impl Display) {
        let labels = if labels.is_empty() { String::new() } else { format!("{{{labels}}}") };
        self.0.entry(name.to_owned()).or_default().insert(labels, value.to_string());
    }

    fn add(&mut self, component: &ComponentStatus) {
        let ComponentStatus { kind, health, .. } = *component;
        let [name, type_name] = [&component.name, &component.type_name].map(|text| escape(text));
        let labels = format!("name=\"{name}\",type=\"{type_name}\"");
        let with_kind = format!("kind=\"{kind}\",{labels}");
        self.set("healthy", &with_kind, u8::from(!health.is_trouble()));
        self.set("health", &format!("{with_kind},health=\"{health}\""), 1);
        if let Some(exit) = component.last_exit {
            self.set(&format!("{kind}_last_exit_status"), &labels, exit.status());
        }
        if kind == ComponentKind::Channel {
            self.set("channel_fill_ratio", &labels, component.fill());
        }
        let unused = ALERTED_ON.iter().filter(|(of, _)| *of == kind).map(|(_, name)| (name, &0));
        for (counter, &value) in unused.chain(&component.counters) {
            let suffix = if LEVELS.contains(counter) { "" } else { "_total" };
            let (stem, unit, value) = match counter.strip_suffix(".ms") {
                Some(stem) => (stem, "_seconds", value as f64 / 1000.0),
                None => (counter.trim_end_matches("Count"), "", value as f64),
            };
            let stem = snake_case(stem);
            let stem = stem.trim_start_matches(&format!("{kind}_"));
            self.set(&format!("{kind}_{stem}{unit}{suffix}"), &labels, value);
        }
    }
}

fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && !snake.is_empty() && !snake.ends_with('_') {
            snake.push('_');
        }
        snake.push(if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' });
    }
    snake
}

fn escape(label: &str) -> String {
    label.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
