//! The command line, for the `flumix` binary and for one of your own with more types.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     flumix::cli::run(flumix::Types::default())
//! }
//! ```

mod admin;
mod agent;
mod allocator;
#[cfg(feature = "avro")]
mod avro_client;
mod channel;
mod check;
mod config_flags;
mod control;
mod dead_letters;
mod flume_ng;
mod generate;
mod locator;
mod log_queue;
mod logging;
mod reload;
mod state;
mod systemd;
mod terminal;
mod test;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::ConfigError;
use crate::{AgentError, BoxError, Types};

/// Collects logs and events, from an Apache Flume config.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run an agent until SIGTERM or SIGINT
    #[command(alias = "node")]
    Agent(Box<agent::Args>),
    /// Validate a config and draw its topology, without running anything
    Check(check::Args),
    /// List the events that were set aside, or send them again
    DeadLetters(dead_letters::Args),
    /// Inspect, verify or dump a stopped file channel or a spill
    Channel(channel::Args),
    /// Move or discard the state of a component that the config no longer has
    #[command(subcommand)]
    State(state::Args),
    /// Show what a source's interceptors and selector make of sample lines, delivering nothing
    Test(test::Args),
    /// Write man pages or shell completions
    #[command(subcommand)]
    Generate(generate::Args),
    /// Flume's check of a file channel
    #[command(hide = true)]
    Tool {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Send lines to an avro source
    #[cfg(feature = "avro")]
    AvroClient(avro_client::Args),
    #[command(flatten)]
    Control(control::Command),
    /// Print the version
    Version,
}

/// Runs the command that the process's arguments name, with `types` for its configs.
///
/// This takes charge of the process: it installs signal handlers, a tracing subscriber and a
/// panic hook.
pub fn run(types: Types) -> ExitCode {
    let (arguments, ignored) = flume_ng::translate(std::env::args_os());
    let outcome = match Cli::parse_from(arguments).command {
        Command::Agent(args) => args.run(types, ignored),
        Command::Check(args) => args.run(types),
        Command::DeadLetters(args) => args.run(),
        Command::Channel(args) => args.run(),
        Command::State(args) => args.run(),
        Command::Test(args) => args.run(types),
        Command::Generate(args) => args.run(Cli::command()),
        Command::Tool { .. } => {
            Err("a channel repairs itself; `channel verify DIR` checks one".into())
        }
        #[cfg(feature = "avro")]
        Command::AvroClient(args) => args.run(),
        Command::Control(command) => command.run(),
        Command::Version => print(format_args!("flumix {}\n", env!("CARGO_PKG_VERSION"))),
    };
    outcome.unwrap_or_else(|error| {
        eprint!("{}", error_text(&error));
        ExitCode::FAILURE
    })
}

/// What stderr is told about the error that ends a command.
fn error_text(error: &BoxError) -> String {
    let has_prefix =
        error.is::<ConfigError>() || matches!(error.downcast_ref(), Some(AgentError::Config(_)));
    format!("{}{error}\n", if has_prefix { "" } else { "error: " })
}

/// Writes to stdout. Unlike `print!`, it does not panic when the reader has gone.
fn print(text: impl std::fmt::Display) -> Result<ExitCode, BoxError> {
    use std::io::{ErrorKind, Write};
    match write!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
