//! What a valid agent would look like, drawn as text.

use std::collections::BTreeMap;
use std::fmt;

use super::Plan;
use crate::config::{Diagnostic, ProbeResult};

/// The result of [`AgentBuilder::check`](crate::AgentBuilder::check). `Display` draws the topology.
#[derive(Clone, Debug)]
pub struct CheckReport {
    warnings: Vec<Diagnostic>,
    pub(in crate::agent) probes: Vec<ProbeResult>,
    channels: Vec<Junction>,
}

/// A channel with the labels of its sources and sinks.
#[derive(Clone, Debug)]
struct Junction {
    label: String,
    sources: Vec<String>,
    sinks: Vec<String>,
}

impl CheckReport {
    pub(in crate::agent) fn new(plan: &Plan, warnings: Vec<Diagnostic>) -> Self {
        let label = |name: &str, type_name: &str| format!("{} ({type_name})", name.escape_debug());
        let mut channels = BTreeMap::new();
        for (name, spec) in &plan.channels {
            let label = label(name, &spec.settings.type_name);
            channels.insert(name, Junction { label, sources: Vec::new(), sinks: Vec::new() });
        }
        for (name, spec) in &plan.sources {
            for channel in &spec.component.channels {
                (channels.entry(channel)).and_modify(|channel| {
                    channel.sources.push(label(name, &spec.settings.type_name))
                });
            }
        }
        for (name, spec) in &plan.sinks {
            let mut sink = label(name, &spec.settings.type_name);
            if let Some(channel) = &spec.component.dead_letter_channel {
                let source = format!("{} (dead letters)", name.escape_debug());
                channels.entry(channel).and_modify(|channel| channel.sources.push(source));
            }
            if let Some(input) = &spec.component.sink.input {
                sink += &format!(" to {}", input.escape_debug());
            }
            if let Some(group) = &spec.component.group {
                sink += &format!(" [{}]", group.label);
            }
            channels.entry(&spec.component.channel).and_modify(|channel| channel.sinks.push(sink));
        }
        Self { warnings, probes: Vec::new(), channels: channels.into_values().collect() }
    }

    /// What [`check_live`](crate::AgentBuilder::check_live) found.
    pub fn probes(&self) -> &[ProbeResult] {
        &self.probes
    }

    /// What is doubtful but does not stop a start.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }
}

impl fmt::Display for CheckReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |label: &String| label.chars().count();
        let left = self.channels.iter().flat_map(|channel| &channel.sources).map(width).max();
        let middle = self.channels.iter().map(|channel| width(&channel.label)).max();
        let (left, middle) = (left.unwrap_or(0), middle.unwrap_or(0));
        for Junction { label, sources, sinks } in &self.channels {
            for row in 0..sources.len().max(sinks.len()).max(1) {
                let inward = joint(row, sources.len(), ["───▶", "─┬─▶", "─┤", "─┘"]);
                let outward = joint(row, sinks.len(), ["───▶", "─┬─▶", " ├─▶", " └─▶"]);
                let [source, sink] =
                    [sources, sinks].map(|side| side.get(row).map_or("", |one| one));
                let channel = if row == 0 { label } else { "" };
                let line = format!("{source:left$} {inward:4} {channel:middle$} {outward} {sink}");
                writeln!(f, "{}", line.trim_end())?;
            }
        }
        Ok(())
    }
}

fn joint(row: usize, rows: usize, [only, first, inner, last]: [&str; 4]) -> &str {
    match (row, rows.saturating_sub(row)) {
        (_, 0) => "",
        (0, 1) => only,
        (0, _) => first,
        (_, 1) => last,
        _ => inner,
    }
}
