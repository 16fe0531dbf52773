//! `flumix check`.

use std::process::ExitCode;

use super::print;
use super::target::Target;
use crate::{BoxError, Types};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub(super) fn run(self, types: Types) -> Result<ExitCode, BoxError> {
        check(&self.target, types)
    }
}

/// Checks the agent that is named or, if none is, every agent of the config.
pub(super) fn check(target: &Target, types: Types) -> Result<ExitCode, BoxError> {
    let config = target.config()?;
    let mut verdict = ExitCode::SUCCESS;
    let names = target.names(&config);
    if names.is_empty() {
        target.builder(config.clone(), types.clone()).check()?;
    }
    for name in names {
        match target.builder(config.clone(), types.clone()).name(&name).check() {
            Ok(outline) => {
                outline.warnings().iter().for_each(|warning| eprintln!("{warning}\n"));
                print(format_args!("agent {} is valid\n\n{outline}\n", name.escape_debug()))?;
            }
            Err(problems) => {
                eprintln!("{problems}\n\nagent {} is not valid", name.escape_debug());
                verdict = ExitCode::FAILURE;
            }
        }
    }
    Ok(verdict)
}
