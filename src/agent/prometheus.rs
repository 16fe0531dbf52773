//! An agent's status in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::AgentStatus;
use crate::lifecycle::{ComponentKind, ComponentStatus};
use crate::metrics::{
    BYTES_LOST, DROPPED, LINES_SPLIT, Metric, MetricKind, OPTIONAL_DROPPED, SET_ASIDE,
};

/// Counters that are shown as zero before their first use. Alerts use `increase()`, which would miss
/// the first rise of a series that begins above zero.
const ALERTED_ON: &[(ComponentKind, Metric)] = &[
    (ComponentKind::Source, DROPPED),
    (ComponentKind::Source, OPTIONAL_DROPPED),
    (ComponentKind::Source, BYTES_LOST),
    (ComponentKind::Source, LINES_SPLIT),
    (ComponentKind::Source, SET_ASIDE),
    (ComponentKind::Channel, DROPPED),
    (ComponentKind::Sink, SET_ASIDE),
];

const BUILD_INFO: Metric = Metric::gauge("build_info", "Always 1. The label is the version.");
const READY: Metric = Metric::gauge("ready", "1 if the agent is ready, and otherwise 0.");
const HEALTHY: Metric = Metric::gauge("healthy", "0 for a component in trouble, and otherwise 1.");
const HEALTH: Metric = Metric::gauge("health", "Always 1. The label is the component's health.");
const LAST_EXIT_STATUS: Metric =
    Metric::gauge("last_exit_status", "How the command last ended, as a shell reports it.");
const FILL_RATIO: Metric =
    Metric::gauge("fill_ratio", "How full the channel is, in events or bytes, from 0 to 1.");

/// The metric families of one page, by their Prometheus names.
#[derive(Default)]
struct Families(BTreeMap<String, Family>);

struct Family {
    metric: Metric,
    /// Each value, by its labels.
    samples: BTreeMap<String, f64>,
}

impl AgentStatus {
    /// The metrics in Prometheus's text format, to serve as `text/plain; version=0.0.4`.
    pub fn to_prometheus(&self) -> String {
        let mut families = Families::default();
        families.set("", BUILD_INFO, concat!("version=\"", env!("CARGO_PKG_VERSION"), "\""), 1.0);
        families.set("", READY, "", self.unready().next().is_none().into());
        for component in &self.components {
            families.add(component);
        }

        let mut text = String::new();
        for (name, Family { metric, samples }) in families.0 {
            if !metric.help().is_empty() {
                let _ = writeln!(text, "# HELP {name} {}", escape_help(metric.help()));
            }
            let _ = writeln!(text, "# TYPE {name} {}", metric.kind());
            for (labels, value) in samples {
                let _ = writeln!(text, "{name}{labels} {value}");
            }
        }
        text
    }
}

impl Families {
    /// Adds a sample to the family `flumix_PREFIXNAME`, with the suffixes for its unit and kind.
    fn set(&mut self, prefix: &str, metric: Metric, labels: &str, value: f64) {
        let (stem, unit, value) = match metric.name().strip_suffix(".ms") {
            Some(stem) => (stem, "_seconds", value / 1000.0),
            None => (metric.name().trim_end_matches("Count"), "", value),
        };
        let stem = snake_case(stem);
        let stem = stem.trim_start_matches(prefix);
        let suffix = if metric.kind() == MetricKind::Counter { "_total" } else { "" };
        let family = self.0.entry(format!("flumix_{prefix}{stem}{unit}{suffix}"));
        let family = family.or_insert(Family { metric, samples: BTreeMap::new() });
        let labels = if labels.is_empty() { String::new() } else { format!("{{{labels}}}") };
        family.samples.insert(labels, value);
    }

    fn add(&mut self, component: &ComponentStatus) {
        let ComponentStatus { kind, health, .. } = *component;
        let name = escape_label(&component.name);
        let labels = format!("name=\"{name}\",type=\"{}\"", escape_label(&component.type_name));
        let with_kind = format!("kind=\"{kind}\",{labels}");
        self.set("", HEALTHY, &with_kind, (!health.is_trouble()).into());
        self.set("", HEALTH, &format!("{with_kind},health=\"{health}\""), 1.0);

        let prefix = format!("{kind}_");
        if let Some(exit) = component.last_exit {
            self.set(&prefix, LAST_EXIT_STATUS, &labels, exit.status().into());
        }
        if kind == ComponentKind::Channel {
            self.set(&prefix, FILL_RATIO, &labels, component.fill());
        }
        let zeros = ALERTED_ON.iter().filter(|(of, _)| *of == kind).map(|&(_, metric)| (metric, 0));
        for (metric, value) in zeros.chain(component.metrics()) {
            self.set(&prefix, metric, &labels, value as f64);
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

fn escape_help(help: &str) -> String {
    help.replace('\\', "\\\\").replace('\n', "\\n")
}

fn escape_label(label: &str) -> String {
    escape_help(label).replace('"', "\\\"")
}
