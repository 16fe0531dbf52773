mod agents;
mod files;
mod secrets;
mod settings;
mod types;
mod variables;

use serde::de::DeserializeOwned;

use super::{Config, Diagnostic, Mode, Report, Section};

fn env(name: &str) -> Option<String> {
    let known = [("APP_ENV", "prod"), ("APP_PORT", "4141"), ("HIDDEN", "hunter2")];
    known.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
}

fn open(config: &Config, mode: Mode) -> (Section, Report) {
    let mut report = Report::default();
    (config.agent_with_env(None, mode, &env, &mut report).unwrap(), report)
}

/// Agent `a`, whose source `r` has these keys from line 2 on.
fn with_source(keys: &str) -> Config {
    let lines: String = keys.lines().map(|line| format!("a.sources.r.{}\n", line.trim())).collect();
    Config::from_properties(&format!("a.sources = r\n{lines}")).unwrap()
}

fn problems(report: Report) -> Vec<Diagnostic> {
    report.finish().unwrap_or_else(|error| error.diagnostics().to_vec())
}

/// Each problem on a line, with keys relative to source `r`.
fn summaries(report: Report) -> Vec<String> {
    let summary = |problem: &Diagnostic| format!("{problem:?}").replace("a.sources.r.", "");
    problems(report).iter().map(summary).collect()
}

fn read_from<T: DeserializeOwned>(config: &Config, mode: Mode) -> (Option<T>, Report) {
    let (agent, mut report) = open(config, mode);
    let source = agent.child("sources.r");
    let settings = source.settings(&mut report);
    source.report_unread(&mut report);
    (settings, report)
}

fn read<T: DeserializeOwned>(keys: &str) -> (Option<T>, Vec<String>) {
    let (settings, report) = read_from(&with_source(keys), Mode::Run);
    (settings, summaries(report))
}
