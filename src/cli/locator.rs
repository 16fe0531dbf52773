//! The flags by which a command finds an existing agent's state folder.

use std::path::PathBuf;

use super::config_flags::ConfigFlags;
use crate::{BoxError, Config};

#[derive(clap::Args)]
#[command(mut_arg("files", |files| files.required_unless_present("state_dir")))]
pub(super) struct AgentLocator {
    #[command(flatten)]
    config_flags: ConfigFlags,
    /// The agent's state folder, if it was started with one; no config is needed then
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl AgentLocator {
    pub(super) fn state_dir(&self) -> Result<PathBuf, BoxError> {
        if let Some(folder) = &self.state_dir {
            return Ok(folder.clone());
        }
        // With -n the config is not read, so this works even if the config has become invalid.
        let mut names = self.config_flags.names(&Config::from_properties("")?);
        if names.is_empty() {
            names = self.config_flags.names(&self.config_flags.config()?);
        }
        match &*names {
            [name] => self.config_flags.default_state_dir(name),
            [] => Err("the config has no agent; name the running one with --name".into()),
            _ => Err(format!("the config has the agents {names:?}; name one with --name").into()),
        }
    }
}
