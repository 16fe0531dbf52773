//! `flumix generate`: man pages and shell completions, for packaging.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap_complete::Shell;

use crate::BoxError;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Write the man pages into a folder
    Man { folder: PathBuf },
    /// Print the completions for a shell
    Completions { shell: Shell },
}

impl Args {
    pub(super) fn run(self, mut command: clap::Command) -> Result<ExitCode, BoxError> {
        match self {
            Self::Man { folder } => {
                std::fs::create_dir_all(&folder)?;
                clap_mangen::generate_to(command, folder)?;
            }
            Self::Completions { shell } => {
                clap_complete::generate(shell, &mut command, "flumix", &mut io::stdout());
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
