//! `flumix agent`.

use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::maybe_done;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Mutex;

use super::check;
use super::config_flags::{ConfigFlags, StateDirFlag};
use super::logging::Logging;
use super::reload::{FileVersions, Reloader};
use super::systemd;
use super::{admin, allocator, control, error_text, log_queue};
use crate::agent::{ConfigOrigin, ShutdownReport};
use crate::config::Seconds;
use crate::lifecycle::LifecycleState;
use crate::metrics::BYTES_LOST;
use crate::{AgentBuilder, AgentError, BoxError, Types, process};

/// The least time that the log gets to be written at the exit, even if the stop has used all of its own.
const MIN_LOG_FLUSH: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    config_flags: ConfigFlags,
    #[command(flatten)]
    state_dir: StateDirFlag,
    /// Exit, with the command's status, once the sources have ended and the sinks have delivered.
    /// The status is 1 if events were dropped
    #[arg(long)]
    exit_when_done: bool,
    /// How long a stop may take: seconds, or a number with a unit
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_seconds)]
    stop_timeout: Seconds,
    /// Do not reload when a config file changes. SIGHUP and `flumix reload` still do
    #[arg(long)]
    no_reload_conf: bool,
    /// How often the config files are looked at
    #[arg(short = 'i', long, value_name = "TIME", default_value = "1s", value_parser = parse_seconds)]
    poll_interval: Seconds,
    #[command(flatten)]
    admin: admin::Flags,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    flume: FlumeFlags,
}

/// Flags of `flume-ng agent` that are accepted so that start scripts keep working.
#[derive(clap::Args)]
struct FlumeFlags {
    #[arg(short, long, hide = true)]
    conf: Option<PathBuf>,
    #[arg(short = 'C', long, hide = true)]
    classpath: Vec<String>,
    #[arg(long, hide = true)]
    plugins_path: Vec<String>,
    #[arg(short, long, hide = true)]
    dryrun: bool,
    #[arg(short, long, hide = true)]
    backup_directory: Option<PathBuf>,
    #[arg(long, hide = true)]
    conf_user: Option<String>,
    #[arg(long, hide = true)]
    conf_password: Option<String>,
    #[arg(short, long, hide = true)]
    auth_provider: Option<String>,
    #[arg(long, hide = true)]
    conf_provider: Option<String>,
    #[arg(short = 'p', long = "zkBasePath", hide = true)]
    zookeeper_path: Option<String>,
}

impl FlumeFlags {
    /// The names of the given flags that mean something only to a JVM agent.
    fn ignored(&self) -> impl Iterator<Item = String> {
        let has_env_script =
            self.conf.as_ref().is_some_and(|conf| conf.join("flume-env.sh").exists());
        let given = [
            (has_env_script, "flume-env.sh"),
            (!self.classpath.is_empty(), "--classpath"),
            (!self.plugins_path.is_empty(), "--plugins-path"),
            (self.backup_directory.is_some(), "--backup-directory"),
        ];
        given.into_iter().filter(|(given, _)| *given).map(|(_, name)| name.to_owned())
    }
}

fn parse_seconds(text: &str) -> Result<Seconds, serde::de::value::Error> {
    serde::Deserialize::deserialize(serde::de::value::StrDeserializer::new(text))
}

impl Args {
    pub(super) fn run(self, types: Types, ignored: Vec<String>) -> Result<ExitCode, BoxError> {
        if self.flume.conf_provider.is_some() {
            return Err(
                "config providers (--conf-provider) are not supported; use a file and -f".into()
            );
        }
        if self.flume.dryrun {
            return check::Options::default().check(&self.config_flags, &types);
        }
        allocator::limit_retained_memory();
        self.logging.install()?;

        // From here on stderr is written through the log queue, which is flushed after a panic too.
        let stop_began = Cell::new(None);
        let run = AssertUnwindSafe(|| self.load_and_run(types, ignored, &stop_began));
        let outcome = panic::catch_unwind(run);
        if let Ok(Err(error)) = &outcome {
            log_queue::push_unbounded(error_text(error).as_bytes());
        }
        let stop_took = stop_began.get().map_or(Duration::ZERO, |began| began.elapsed());
        log_queue::flush(self.stop_timeout.0.saturating_sub(stop_took).max(MIN_LOG_FLUSH));
        match outcome {
            Ok(outcome) => Ok(outcome.unwrap_or(ExitCode::FAILURE)),
            Err(panic) => panic::resume_unwind(panic),
        }
    }

    fn load_and_run(
        &self,
        types: Types,
        mut ignored: Vec<String>,
        stop_began: &Cell<Option<Instant>>,
    ) -> Result<ExitCode, BoxError> {
        ignored.extend(self.flume.ignored());
        if !ignored.is_empty() {
            tracing::info!("there is no JVM, so these are ignored: {}", ignored.join(", "));
        }
        process::raise_descriptor_limit();
        process::keep_exit_statuses();

        // The versions are taken before the config is read, so that an edit in between causes a reload.
        let versions = FileVersions::of(&self.config_flags);
        let config = self.config_flags.config()?;
        let name = self.config_flags.name(&config);
        let mut builder =
            self.config_flags.builder(config, types).stop_timeout(self.stop_timeout.0);
        let mut state_dir = PathBuf::new();
        // If no agent is selected, the start fails with an error that lists the config's agents.
        if let Some(name) = &name {
            state_dir = self.state_dir.resolve(&self.config_flags, name)?;
            tracing::info!("agent {name} starts, with its state in {state_dir:?}");
            if self.state_dir.state_dir.is_none() {
                ConfigOrigin::of(&self.config_flags.files()?)?.adopt_state(&state_dir)?;
            } else if let Ok(default) = self.config_flags.default_state_dir(name) {
                ConfigOrigin::warn_of_default(default, &state_dir);
            }
            builder = builder.name(name).state_dir(&state_dir);
        }
        let name = name.unwrap_or_default();
        let run = self.run_agent(builder, versions, &state_dir, stop_began);
        let Some(report) = actix::System::new().block_on(run)? else {
            tracing::info!("agent {name} stopped before it had started");
            return Ok(u8::from(self.exit_when_done).into());
        };
        tracing::info!("agent {name} stopped: {report}");
        Ok(self.exit_code(&report).into())
    }

    /// Runs the agent until it has stopped. There is no report if a signal cut its start short.
    async fn run_agent(
        &self,
        builder: AgentBuilder,
        versions: FileVersions,
        state_dir: &Path,
        stop_began: &Cell<Option<Instant>>,
    ) -> Result<Option<ShutdownReport>, BoxError> {
        let terminate = signal(SignalKind::terminate())?;
        let interrupt = signal(SignalKind::interrupt())?;
        let mut stop_signal = pin!(maybe_done(async {
            wait_for_stop_signal(terminate, interrupt).await;
            stop_began.set(Some(Instant::now()));
        }));
        let hangup = signal(SignalKind::hangup())?;
        let ports = self.admin.bind(&self.config_flags)?;
        let started = builder.start_until(stop_signal.as_mut()).await;
        if matches!(started, Err(AgentError::Stopped)) {
            return Ok(None);
        }
        let agent = started.map_err(|error| match error {
            AgentError::Io(error) => format!("{error} (--state-dir sets the state folder)").into(),
            other => BoxError::from(other),
        })?;
        ports.serve(&agent)?;
        let reload_lock = Arc::<Mutex<()>>::default();
        actix_rt::spawn(reap_orphans(reload_lock.clone()));
        let reloader = Reloader {
            agent: agent.clone(),
            config_flags: self.config_flags.clone(),
            reload_lock,
            draining: Default::default(),
            default_state_dir: self.state_dir.state_dir.is_none().then(|| state_dir.to_owned()),
        };
        reloader.record_origin();
        actix_rt::spawn(reloader.clone().on_signal(hangup));
        let control = control::Server::start(reloader.clone(), state_dir);
        if !self.no_reload_conf {
            actix_rt::spawn(reloader.on_change(versions, self.poll_interval.0));
        }
        let watched = agent.clone();
        actix_rt::spawn(systemd::ping_watchdog(async move || watched.is_alive().await));
        systemd::ready();
        actix_rt::spawn(allocator::trim_periodically());
        tokio::select! {
            () = stop_signal => {}
            () = control.drained(self.exit_when_done) => stop_began.set(Some(Instant::now())),
        }
        systemd::stopping();
        let report = agent.shutdown().await;
        control.finish().await;
        Ok(Some(report))
    }

    fn exit_code(&self, report: &ShutdownReport) -> u8 {
        let mut failures = report.status.components.iter().filter_map(|component| {
            let status =
                component.last_exit.map(|exit| exit.status()).filter(|&status| status != 0);
            status.or((component.state == LifecycleState::Error).then_some(1))
        });
        let failure = if self.exit_when_done { failures.next() } else { None };
        // A job answers for all of its input, and a service only for its stop.
        let lost = if self.exit_when_done {
            report.dropped + report.status.total(BYTES_LOST)
        } else {
            report.dropped_at_stop
        };
        failure.unwrap_or(u8::from(report.undelivered + lost > 0))
    }
}

async fn wait_for_stop_signal(mut terminate: Signal, mut interrupt: Signal) {
    tokio::select! {
        _ = terminate.recv() => tracing::info!("stopping on SIGTERM"),
        _ = interrupt.recv() => tracing::info!("stopping on SIGINT"),
    }
}

/// Reaps orphaned processes if the agent is PID 1, which makes it their parent in its container.
async fn reap_orphans(reload_lock: Arc<Mutex<()>>) -> io::Result<()> {
    if std::process::id() == 1 {
        let mut exits = signal(SignalKind::child())?;
        loop {
            {
                // Reaping during a reload would steal the exit statuses of its config filters.
                let _guard = reload_lock.lock().await;
                process::reap_orphans();
            }
            exits.recv().await;
        }
    }
    Ok(())
}
