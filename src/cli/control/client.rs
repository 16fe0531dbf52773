//! The commands that talk to a running agent.

use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;

use super::{Reply, Request, socket};
use crate::BoxError;
use crate::cli::locator::AgentLocator;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Subcommand)]
pub(in crate::cli) enum Command {
    /// Show the health and the counts of a running agent's components
    Status {
        #[command(flatten)]
        agent: AgentLocator,
        /// Show it again each second, with rates
        #[arg(short, long)]
        watch: bool,
        /// Print JSON, one line each time
        #[arg(long)]
        json: bool,
    },
    /// Print a live sample of the events that pass a component
    Tap {
        /// Its name; or source.NAME, channel.NAME or sink.NAME if several share it
        component: String,
        #[command(flatten)]
        agent: AgentLocator,
        /// The most events to print in a second
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
        rate: u32,
        /// Exit after this many events
        #[arg(long)]
        count: Option<u64>,
    },
    /// Have a running agent read its config again
    Reload(AgentLocator),
    /// Have a running agent stop its sources, empty its channels and exit
    Drain(AgentLocator),
}

impl Command {
    pub(in crate::cli) fn run(self) -> Result<ExitCode, BoxError> {
        let (agent, request) = match self {
            Self::Status { agent, watch, json } => (agent, Request::Status { watch, json }),
            Self::Tap { component, agent, rate, count } => {
                (agent, Request::Tap { component, rate, count })
            }
            Self::Reload(agent) => (agent, Request::Reload),
            Self::Drain(agent) => (agent, Request::Drain),
        };
        let folder = agent.state_dir()?;
        let mut stream = socket::connect(&folder).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => format!(
                "no agent is running with the state folder {folder:?}; \
                 run this as the agent's user, with its -f and -n or its --state-dir"
            ),
            _ => format!("cannot reach the agent in {folder:?}: {error}; only its user can"),
        })?;
        writeln!(stream, "{}", serde_json::to_string(&request)?)?;
        for line in BufReader::new(stream).lines() {
            let mut stdout = io::stdout();
            let printed = match serde_json::from_str(&line?)? {
                Reply::Screen(text) if stdout.is_terminal() => {
                    writeln!(stdout, "{CLEAR_SCREEN}{text}")
                }
                Reply::Screen(text) => writeln!(stdout, "{text}\n"),
                Reply::Print(text) => writeln!(stdout, "{text}"),
                Reply::Note(text) => writeln!(io::stderr(), "{text}"),
                Reply::End(outcome) => return Ok(outcome.map(|()| ExitCode::SUCCESS)?),
            };
            match printed {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    return Ok(ExitCode::SUCCESS);
                }
                other => other?,
            }
        }
        Err("the agent has gone".into())
    }
}
