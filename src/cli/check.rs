//! `flumix check`.

use std::process::ExitCode;

use serde::Serialize;

use super::print;
use super::target::{StateDir, Target};
use crate::config::{Diagnostic, ProbeResult, Severity};
use crate::{BoxError, Config, ConfigError, Outline, Types};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,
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
    state_dir: StateDir,
}

/// What was found about one agent, or about a config that names none.
#[derive(Serialize)]
struct Verdict {
    agent: Option<String>,
    valid: bool,
    diagnostics: Vec<Diagnostic>,
    probes: Vec<ProbeResult>,
    topology: String,
}

impl Args {
    pub(super) fn run(self, types: Types) -> Result<ExitCode, BoxError> {
        self.options.check(&self.target, &types)
    }
}

impl Options {
    /// Checks the agent that is named or, if none is, every agent of the config.
    pub(super) fn check(&self, target: &Target, types: &Types) -> Result<ExitCode, BoxError> {
        let verdicts = match target.config() {
            Ok(config) => self.check_agents(target, &config, types)?,
            Err(error) => vec![self.judge(None, Err(*error.downcast::<ConfigError>()?))],
        };
        if self.json {
            print(format_args!("{}\n", serde_json::to_string_pretty(&verdicts)?))?;
        } else {
            verdicts.iter().try_for_each(Verdict::show)?;
        }
        Ok(if verdicts.iter().all(|verdict| verdict.valid) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    fn check_agents(
        &self,
        target: &Target,
        config: &Config,
        types: &Types,
    ) -> Result<Vec<Verdict>, BoxError> {
        let builder = || target.builder(config.clone(), types.clone());
        let names = target.names(config);
        if names.is_empty() {
            return Ok(vec![self.judge(None, builder().check())]);
        }
        let check = |name: String| {
            let outline = match self.live {
                true => {
                    builder().name(&name).state_dir(self.state_dir.of(target, &name)?).check_live()
                }
                false => builder().name(&name).check(),
            };
            Ok(self.judge(Some(name), outline))
        };
        names.into_iter().map(check).collect()
    }

    fn judge(&self, agent: Option<String>, outline: Result<Outline, ConfigError>) -> Verdict {
        let (diagnostics, probes, topology) = match &outline {
            Ok(outline) => {
                (outline.warnings().to_vec(), outline.probes().to_vec(), outline.to_string())
            }
            Err(error) => (error.diagnostics().to_vec(), Vec::new(), String::new()),
        };
        let is_tolerated =
            |it: &Diagnostic| it.severity() == Severity::Warning && !self.deny_warnings;
        let valid = diagnostics.iter().all(is_tolerated) && probes.iter().all(|probe| probe.ok);
        Verdict { agent, valid, diagnostics, probes, topology }
    }
}

impl Verdict {
    fn show(&self) -> Result<(), BoxError> {
        self.diagnostics.iter().for_each(|diagnostic| eprintln!("{diagnostic}\n"));
        for ProbeResult { key, ok, message, .. } in &self.probes {
            print(format_args!(
                "{} {}: {message}\n",
                if *ok { "ok  " } else { "FAIL" },
                key.escape_debug()
            ))?;
        }
        let Some(agent) = self.agent.as_deref().map(str::escape_debug) else { return Ok(()) };
        let verdict = match (self.valid, self.probes.is_empty()) {
            (true, true) => "is valid",
            (true, false) => "can run here",
            (false, true) => "is not valid",
            (false, false) => "cannot run here as it is",
        };
        if self.valid {
            print(format_args!("agent {agent} {verdict}\n\n{}\n", self.topology))?;
        } else {
            eprintln!("agent {agent} {verdict}");
        }
        Ok(())
    }
}
