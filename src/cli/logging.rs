//! The agent's log on stderr.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::{self, Debug};
use std::{io, panic, thread};

use tracing::Metadata;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::VisitOutput;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::Layer;
use tracing_subscriber::fmt::format::{self, DefaultFields, DefaultVisitor, Writer, debug_fn};
use tracing_subscriber::prelude::*;

use super::log_queue::{self, LogWriter};

#[derive(clap::Args)]
pub(super) struct Logging {
    /// The form of the log on stderr
    #[arg(long, value_enum, default_value_t = Format::Text)]
    log_format: Format,
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value_t = LevelFilter::INFO)]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    /// Starts the log queue. Unless the program has a subscriber already, this also installs one that
    /// writes to the queue, and a panic hook that logs.
    pub(super) fn install(&self) -> io::Result<()> {
        log_queue::start_writer()?;
        // `actix_server` announces each of its workers.
        let levels = Targets::new()
            .with_target("actix_server", self.log_level.min(LevelFilter::WARN))
            .with_default(self.log_level);
        let registry = tracing_subscriber::registry().with(levels);
        let installed = match self.log_format {
            Format::Text => {
                let components = layer().fmt_fields(debug_fn(write_message_only));
                registry
                    .with(components.with_filter(filter_fn(is_about_component)))
                    .with(layer().with_filter(filter_fn(|line| !is_about_component(line))))
                    .try_init()
            }
            Format::Json => registry.with(layer().json().flatten_event(true)).try_init(),
        };
        if installed.is_ok() {
            panic::set_hook(Box::new(log_panic));
        }
        Ok(())
    }
}

/// Takes the place of the default hook, which blocks on a stalled stderr.
fn log_panic(panic: &panic::PanicHookInfo<'_>) {
    let thread = thread::current();
    let thread = thread.name().unwrap_or("<unnamed>");
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        tracing::error!("thread '{thread}' {panic}\n{backtrace}");
    } else {
        tracing::error!("thread '{thread}' {panic}");
    }
}

fn layer<S>() -> Layer<S, DefaultFields, format::Format, LogWriter> {
    let layer = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    layer.with_writer(LogWriter::Queued)
}

/// Whether a line comes from a `Monitor`, whose messages already name their component.
fn is_about_component(line: &Metadata<'_>) -> bool {
    line.target().starts_with("flumix::") && line.fields().field("kind").is_some()
}

fn write_message_only(writer: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> fmt::Result {
    // The default visitor escapes terminal control sequences in the message.
    let mut visitor = DefaultVisitor::new(writer.by_ref(), true);
    if field.name() == "message" {
        visitor.record_debug(field, value);
    }
    visitor.finish()
}
