//! The agent's log on stderr.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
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
        let log = tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_max_level(self.log_level)
            .with_target(false)
            .log_internal_errors(false);
        // It announces each of its workers.
        let quiet = Targets::new().with_target("actix_server", LevelFilter::WARN);
        let quiet = quiet.with_default(self.log_level);
        let _ = match self.log_format {
            Format::Text => log.finish().with(quiet).try_init(),
            Format::Json => log.json().flatten_event(true).finish().with(quiet).try_init(),
        };
    }
}
