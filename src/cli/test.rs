//! `flumix test`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::config_flags::ConfigFlags;
use super::terminal::printable;
use crate::agent::{DryRun, DryRunOutcome};
use crate::{BoxError, Event, Types};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    config_flags: ConfigFlags,
    /// The source, if the agent has several
    #[arg(short, long)]
    source: Option<String>,
    /// Give each event a header, as the source would
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// Print one JSON object for each event
    #[arg(long)]
    json: bool,
    /// The sample, which is cut into events as the source would [default: standard input]
    sample: Option<PathBuf>,
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Args {
    pub(super) fn run(self, types: Types) -> Result<ExitCode, BoxError> {
        let mut source = self.choose_source(
            self.config_flags.builder(self.config_flags.config()?, types).dry_run()?,
        )?;
        for warning in source.warnings() {
            eprintln!("{warning}\n");
        }
        match self.show(&mut source, &mut self.open_sample()?) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }

    /// Prints what becomes of each event, under the number of its first line.
    fn show(&self, source: &mut DryRun, sample: &mut impl BufRead) -> io::Result<()> {
        let mut out = io::stdout().lock();
        let system = actix::System::new();
        let mut number = 1;
        loop {
            let unreadable = |error| io::Error::other(format!("cannot read the sample: {error}"));
            let bytes = sample.fill_buf().map_err(unreadable)?;
            let length = bytes.len();
            let events = if length == 0 { source.split_rest() } else { source.split(bytes) };
            sample.consume(length);
            for mut event in events {
                let lines = lines_ended_by(&event);
                for (name, value) in &self.headers {
                    event.headers_mut().insert(name, value);
                }
                for fate in system.block_on(source.send(event)) {
                    let show = if self.json { as_json } else { as_text };
                    writeln!(out, "{}", show(number, &fate))?;
                }
                number += lines;
            }
            if length == 0 {
                return Ok(());
            }
        }
    }

    fn choose_source(&self, mut sources: BTreeMap<String, DryRun>) -> Result<DryRun, String> {
        let names = Vec::from_iter(sources.keys().cloned());
        let (name, problem) = match (&self.source, names.as_slice()) {
            (_, []) => return Err("the agent has no source".to_owned()),
            (Some(name), _) | (None, [name]) => (Some(name), format!("no source `{name}`")),
            (None, _) => (None, "several sources".to_owned()),
        };
        name.and_then(|name| sources.remove(name)).ok_or_else(|| {
            format!("the agent has {problem}; name one with --source: {}", names.join(", "))
        })
    }

    fn open_sample(&self) -> Result<Box<dyn BufRead>, String> {
        let Some(path) = self.sample.as_ref().filter(|path| path.as_os_str() != "-") else {
            if io::stdin().is_terminal() {
                eprintln!("type sample lines, and end with Ctrl-D");
            }
            return Ok(Box::new(io::stdin().lock()));
        };
        let file = File::open(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
        Ok(Box::new(BufReader::new(file)))
    }
}

/// A record ends several lines of the sample, and a piece of a long line may end none.
fn lines_ended_by(event: &Event) -> u64 {
    let inner = event.body().iter().filter(|&&byte| byte == b'\n').count() as u64;
    inner + u64::from(event.header("flumix.continues").is_none())
}

fn as_text(number: u64, fate: &DryRunOutcome) -> String {
    let (outcome, event) = match fate {
        DryRunOutcome::Routed { event, required, optional, .. } => {
            let optional = optional.iter().map(|name| format!("{name} (optional)"));
            let channels = Vec::from_iter(required.iter().cloned().chain(optional));
            (format!("to {}", channels.join(", ")), event)
        }
        DryRunOutcome::SetAside { event, reason, .. } => (format!("set aside: {reason}"), event),
        _ => return format!("line {number}: filtered out"),
    };
    let mut text = format!("line {number}: {}\n", printable(outcome));
    for (name, value) in sorted_headers(event) {
        text += &format!("  header {} = {}\n", printable(name), printable(value));
    }
    text + "  body   " + &printable(event.body())
}

fn as_json(number: u64, fate: &DryRunOutcome) -> String {
    let (mut object, event) = match fate {
        DryRunOutcome::Routed { event, required, optional, .. } => {
            (json!({ "fate": "routed", "channels": required, "optional": optional }), Some(event))
        }
        DryRunOutcome::SetAside { event, reason, .. } => {
            (json!({ "fate": "set_aside", "reason": reason }), Some(event))
        }
        _ => (json!({ "fate": "filtered" }), None),
    };
    object["line"] = number.into();
    if let Some(event) = event {
        object["headers"] = json!(sorted_headers(event));
        object["body"] = String::from_utf8_lossy(event.body()).into();
    }
    object.to_string()
}

fn sorted_headers(event: &Event) -> BTreeMap<&str, &str> {
    event.headers().iter().collect()
}
