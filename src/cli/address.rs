//! The flags that lead to an agent's state folder.

use std::path::PathBuf;

use super::target::Target;
use crate::{BoxError, Config};

#[derive(clap::Args)]
#[command(mut_arg("files", |files| files.required_unless_present("state_dir")))]
pub(super) struct Address {
    #[command(flatten)]
    target: Target,
    /// The agent's state folder, if it was started with one; no config is needed then
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl Address {
    pub(super) fn state_dir(&self) -> Result<PathBuf, BoxError> {
        if let Some(folder) = &self.state_dir {
            return Ok(folder.clone());
        }
        // With -n the config is not read, so that it may be broken by now.
        let mut names = self.target.names(&Config::from_properties("")?);
        if names.is_empty() {
            names = self.target.names(&self.target.config()?);
        }
        match &*names {
            [name] => self.target.default_state_dir(name),
            [] => Err("the config has no agent; name the running one with --name".into()),
            _ => Err(format!("the config has the agents {names:?}; name one with --name").into()),
        }
    }
}
