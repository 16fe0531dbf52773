//! `flumix check`.

use std::process::ExitCode;

use serde::Serialize;

use super::config_flags::{ConfigFlags, StateDirFlag};
use super::print;
use crate::agent::CheckReport;
use crate::config::ConfigError;
use crate::config::{Diagnostic, ProbeResult, Severity};
use crate::{BoxError, Config, Types};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    config_flags: ConfigFlags,
    #[command(flatten)]
    options: Options,
}

#[derive(Default, clap::Args)]
pub(super) struct Options {
    /// Also try paths, permissions, ports and peers, without sending an event, and show what would
    /// be taken over from Flume. Run it as the agent's user
    #[arg(long)]
    live: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Fail on warnings too
    #[arg(long)]
    deny_warnings: bool,
    #[command(flatten)]
    state_dir: StateDirFlag,
}

/// What was found about one agent, or about a config that names none.
#[derive(Serialize)]
struct CheckResult {
    agent: Option<String>,
    valid: bool,
    diagnostics: Vec<Diagnostic>,
    probes: Vec<ProbeResult>,
    topology: String,
}

impl Args {
    pub(super) fn run(self, types: Types) -> Result<ExitCode, BoxError> {
        self.options.check(&self.config_flags, &types)
    }
}

impl Options {
    /// Checks the agent that is named or, if none is, every agent of the config.
    pub(super) fn check(
        &self,
        config_flags: &ConfigFlags,
        types: &Types,
    ) -> Result<ExitCode, BoxError> {
        let results = match config_flags.config() {
            Ok(config) => self.check_agents(config_flags, &config, types)?,
            Err(error) => vec![self.evaluate(None, Err(*error.downcast::<ConfigError>()?))],
        };
        if self.json {
            print(format_args!("{}\n", serde_json::to_string_pretty(&results)?))?;
        } else {
            results.iter().try_for_each(CheckResult::show)?;
        }
        Ok(if results.iter().all(|result| result.valid) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    fn check_agents(
        &self,
        config_flags: &ConfigFlags,
        config: &Config,
        types: &Types,
    ) -> Result<Vec<CheckResult>, BoxError> {
        let builder = || config_flags.builder(config.clone(), types.clone());
        let names = config_flags.names(config);
        if names.is_empty() {
            return Ok(vec![self.evaluate(None, builder().check())]);
        }
        let check = |name: String| {
            let outline = if self.live {
                builder()
                    .name(&name)
                    .state_dir(self.state_dir.resolve(config_flags, &name)?)
                    .check_live()
            } else {
                builder().name(&name).check()
            };
            Ok(self.evaluate(Some(name), outline))
        };
        names.into_iter().map(check).collect()
    }

    fn evaluate(
        &self,
        agent: Option<String>,
        outline: Result<CheckReport, ConfigError>,
    ) -> CheckResult {
        let (diagnostics, probes, topology) = match &outline {
            Ok(outline) => {
                (outline.warnings().to_vec(), outline.probes().to_vec(), outline.to_string())
            }
            Err(error) => (error.diagnostics().to_vec(), Vec::new(), String::new()),
        };
        let is_tolerated =
            |it: &Diagnostic| it.severity() == Severity::Warning && !self.deny_warnings;
        let valid = diagnostics.iter().all(is_tolerated) && probes.iter().all(|probe| probe.ok);
        CheckResult { agent, valid, diagnostics, probes, topology }
    }
}

impl CheckResult {
    fn show(&self) -> Result<(), BoxError> {
        for diagnostic in &self.diagnostics {
            eprintln!("{diagnostic}\n");
        }
        for ProbeResult { key, ok, message, .. } in &self.probes {
            print(format_args!(
                "{} {}: {message}\n",
                if *ok { "ok  " } else { "FAIL" },
                key.escape_debug()
            ))?;
        }
        let Some(agent) = self.agent.as_deref().map(str::escape_debug) else { return Ok(()) };
        let summary = match (self.valid, self.probes.is_empty()) {
            (true, true) => "is valid",
            (true, false) => "can run here",
            (false, true) => "is not valid",
            (false, false) => "cannot run here as it is",
        };
        if self.valid {
            print(format_args!("agent {agent} {summary}\n\n{}\n", self.topology))?;
        } else {
            eprintln!("agent {agent} {summary}");
        }
        Ok(())
    }
}
