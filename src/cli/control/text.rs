//! Status and events as text for a terminal.

use std::collections::HashMap;
use std::fmt::Write;

use crate::agent::AgentStatus;
use crate::cli::terminal::printable;
use crate::lifecycle::{ComponentKind, ComponentStatus, Health, LifecycleState, Sample};
use crate::metrics::{OLDEST_AGE, RESTARTS};

const HEADINGS: [&str; 10] =
    ["KIND", "NAME", "TYPE", "HEALTH", "EVENTS", "PER SEC", "QUEUED", "FILL", "OLDEST", "RESTARTS"];
/// The columns before this one hold words, and the rest numbers.
const FIRST_NUMERIC_COLUMN: usize = 4;

/// A row for each component, and then what is wrong. Rates are computed against `before`.
pub(super) fn table(status: &AgentStatus, before: Option<&AgentStatus>) -> String {
    let seconds =
        before.map_or(0, |before| status.at.saturating_sub(before.at)).max(1) as f64 / 1e3;
    let earlier = before.iter().flat_map(|before| &before.components);
    let earlier: HashMap<_, _> = earlier.map(|it| ((it.kind, &it.name), it.events())).collect();
    let mut rows = vec![HEADINGS.map(str::to_owned)];
    rows.extend(status.components.iter().map(|it| {
        let more = earlier.get(&(it.kind, &it.name)).map(|&then| it.events().saturating_sub(then));
        row(it, more.map(|events| events as f64 / seconds))
    }));
    let width = |column: usize| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.clone().skip(1).any(|width| width > 0).then(|| widths.max())?
    };
    let columns = Vec::from_iter((0..HEADINGS.len()).filter_map(|at| Some((at, width(at)?))));
    let lines = rows.iter().map(|row| {
        let cells = columns.iter().map(|&(at, width)| {
            if at < FIRST_NUMERIC_COLUMN {
                format!("{:width$}  ", row[at])
            } else {
                format!("{:>width$}  ", row[at])
            }
        });
        cells.collect::<String>().trim_end().to_owned()
    });
    let problems = Vec::from_iter(status.components.iter().filter_map(problem));
    let gap = (!problems.is_empty()).then(String::new);
    Vec::from_iter(lines.chain(gap).chain(problems)).join("\n")
}

fn row(component: &ComponentStatus, rate: Option<f64>) -> [String; HEADINGS.len()] {
    let is_channel = component.kind == ComponentKind::Channel;
    let only = |wanted: bool, cell: String| if wanted { cell } else { String::new() };
    [
        component.kind.to_string(),
        printable(&component.name),
        printable(&component.type_name),
        component.health.to_string(),
        component.events().to_string(),
        rate.map(|rate| format!("{rate:.0}")).unwrap_or_default(),
        only(is_channel, component.backlog().to_string()),
        only(is_channel, format!("{:.0}%", component.fill() * 100.0)),
        only(is_channel, format!("{}s", component.counter(OLDEST_AGE) / 1000)),
        only(!is_channel, component.counter(RESTARTS).to_string()),
    ]
}

fn problem(component: &ComponentStatus) -> Option<String> {
    let why = match component.health {
        Health::Blocked => "it waits for room in a channel",
        Health::Full => "none of its sinks is taking events",
        Health::Stalled => "a write or a sync has not returned",
        _ => component.fault.as_deref()?,
    };
    Some(format!("{component} ({}): {}", component.health, printable(why)))
}

/// What a drain is waiting for.
pub(super) fn progress(status: &AgentStatus) -> String {
    let lines = status.components.iter().filter_map(|it| match it.kind {
        ComponentKind::Source => (it.state == LifecycleState::Start)
            .then(|| format!("{it} is stopping, or sends its dead letters")),
        ComponentKind::Channel => {
            (it.backlog() > 0).then(|| format!("{it} holds {} events", it.backlog()))
        }
        _ => problem(it).or_else(|| {
            (it.staged_files() > 0).then(|| format!("{it} uploads {} file(s)", it.staged_files()))
        }),
    });
    let lines = Vec::from_iter(lines);
    if lines.is_empty() {
        "it waits for a sink's command or dead letters, or the agent is stopping".to_owned()
    } else {
        lines.join("\n")
    }
}

/// One line: the headers, if there are any, and the body.
pub(super) fn sample(Sample { event, body_len, .. }: &Sample) -> String {
    let headers = event.headers().iter().map(|(name, value)| format!("{name}={value}"));
    let headers = printable(Vec::from_iter(headers).join(", "));
    let mut line = if headers.is_empty() { headers } else { format!("{{{headers}}} ") };
    line += &printable(event.body());
    if *body_len > event.body().len() {
        let _ = write!(line, "… ({body_len} bytes)");
    }
    line
}
