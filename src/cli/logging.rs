//! The agent's log on stderr.

use std::fmt::{self, Debug};
use std::io::Stderr;

use tracing::Metadata;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::VisitOutput;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::Layer;
use tracing_subscriber::fmt::format::{self, DefaultFields, DefaultVisitor, Writer, debug_fn};
use tracing_subscriber::prelude::*;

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
    /// Installs the subscriber, unless the program has one already.
    pub(super) fn install(&self) {
        // `actix_server` announces each of its workers.
        let levels = Targets::new()
            .with_target("actix_server", self.log_level.min(LevelFilter::WARN))
            .with_default(self.log_level);
        let registry = tracing_subscriber::registry().with(levels);
        let _ = match self.log_format {
            Format::Text => {
                let components = layer().fmt_fields(debug_fn(write_message_only));
                registry
                    .with(components.with_filter(filter_fn(is_about_component)))
                    .with(layer().with_filter(filter_fn(|line| !is_about_component(line))))
                    .try_init()
            }
            Format::Json => registry.with(layer().json().flatten_event(true)).try_init(),
        };
    }
}

fn layer<S>() -> Layer<S, DefaultFields, format::Format, fn() -> Stderr> {
    let layer = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    layer.with_writer(std::io::stderr)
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
