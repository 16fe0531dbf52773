//! `flumix test`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::config_flags::ConfigFlags;
use super::terminal::printable;
use crate::agent::{DryRun, DryRunOutcome};
use crate::event::MAX_EVENT_BYTES;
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
    /// The sample, one event a line [default: standard input]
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
        let mut sample = self.open_sample()?;
        let mut out = io::stdout().lock();
        let system = actix::System::new();
        for number in 1.. {
            let Some(body) = read_line(&mut sample)? else { break };
            let mut event = Event::new(body);
            *event.headers_mut() = self.headers.iter().cloned().collect();
            for fate in system.block_on(source.send(event)) {
                let text = if self.json { as_json(number, &fate) } else { as_text(number, &fate) };
                match writeln!(out, "{text}") {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                        return Ok(ExitCode::SUCCESS);
                    }
                    written => written?,
                }
            }
        }
        Ok(ExitCode::SUCCESS)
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

fn read_line(sample: &mut impl BufRead) -> Result<Option<Vec<u8>>, String> {
    let mut line = Vec::new();
    let length = (sample.take(MAX_EVENT_BYTES as u64 + 1).read_until(b'\n', &mut line))
        .map_err(|error| format!("cannot read the sample: {error}"))?;
    if length > MAX_EVENT_BYTES {
        return Err(format!("the sample has a line of more than {} MiB", MAX_EVENT_BYTES >> 20));
    }
    if line.pop_if(|last| *last == b'\n').is_some() {
        line.pop_if(|last| *last == b'\r');
    }
    Ok((length > 0).then_some(line))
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
