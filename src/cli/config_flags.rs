//! The flags that say which agent a command is about.

use std::path::{Path, PathBuf};

use crate::{Agent, AgentBuilder, BoxError, Config, Types};

#[derive(Clone, clap::Args)]
pub(super) struct ConfigFlags {
    /// The config: Flume's .properties, or TOML if the name ends in .toml. With several, the last wins
    #[arg(short = 'f', long = "conf-file", value_name = "FILE")]
    #[arg(required_unless_present_any = ["uris", "zookeeper"])]
    files: Vec<PathBuf>,
    /// The agent, if the config has several
    #[arg(short, long)]
    name: Option<String>,
    /// Set a property, for ${sys:key} in the config
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    properties: Vec<String>,
    #[arg(short = 'u', long = "conf-uri", hide = true)]
    uris: Vec<String>,
    #[arg(short = 'z', long = "zkConnString", hide = true)]
    zookeeper: Option<String>,
}

impl ConfigFlags {
    /// Reads the config.
    pub(super) fn config(&self) -> Result<Config, BoxError> {
        let mut config = Config::from_properties("")?;
        for file in self.files()? {
            config = config.merge(Config::from_file(file)?);
        }
        Ok(self.properties().fold(config, |config, (key, value)| config.property(key, value)))
    }

    pub(super) fn builder(&self, config: Config, types: Types) -> AgentBuilder {
        let builder = Agent::builder().config(config).types(types);
        match &self.name {
            Some(name) => builder.name(name),
            None => builder,
        }
    }

    /// The name given with `--name`, or else the names of all agents in the config.
    pub(super) fn names(&self, config: &Config) -> Vec<String> {
        self.name.clone().map_or_else(|| config.agents(), |name| vec![name])
    }

    /// The name of the agent to run, if exactly one is selected and the config has it.
    pub(super) fn name(&self, config: &Config) -> Option<String> {
        let [name] = self.names(config).try_into().ok()?;
        config.agents().contains(&name).then_some(name)
    }

    pub(super) fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.properties.iter().map(|property| property.split_once('=').unwrap_or((property, "")))
    }

    /// `$XDG_STATE_HOME/flumix/AGENT/KEY`, where the key is a hash of the name and the config's paths.
    pub(super) fn default_state_dir(&self, name: &str) -> Result<PathBuf, BoxError> {
        let home = (std::env::var_os("XDG_STATE_HOME").map(PathBuf::from))
            .filter(|folder| folder.is_absolute())
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
            .ok_or("there is no home folder for the agent's state; name one with --state-dir")?;
        let mut key = crc32fast::Hasher::new();
        key.update(name.as_bytes());
        for file in self.files()? {
            key.update(normalize(&file)?.as_os_str().as_encoded_bytes());
        }
        let name = name.replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "_");
        Ok(home.join("flumix").join(name).join(format!("{:08x}", key.finalize())))
    }

    pub(super) fn files(&self) -> Result<Vec<PathBuf>, BoxError> {
        if self.zookeeper.is_some() {
            return Err(
                "configs in ZooKeeper (-z) are not supported; save it as a file for -f".into()
            );
        }
        let local = |uri: &String| match uri.split_once(':') {
            None => Ok(uri.into()),
            Some(("file", path)) => Ok(path.strip_prefix("//").unwrap_or(path).into()),
            Some((scheme, _)) => Err(format!(
                "configs from a `{scheme}:` URL (-u) are not supported; save it as a file for -f"
            )
            .into()),
        };
        if self.uris.is_empty() {
            Ok(self.files.clone())
        } else {
            self.uris.iter().map(local).collect()
        }
    }
}

/// An absolute path without `..`. Symlinks stay as they are, since deployments switch them.
fn normalize(file: &Path) -> std::io::Result<PathBuf> {
    let mut location = PathBuf::new();
    for component in std::path::absolute(file)?.components() {
        match component {
            std::path::Component::ParentDir => _ = location.pop(),
            other => location.push(other),
        }
    }
    Ok(location)
}

/// The flag that names the state folder.
#[derive(Clone, Default, clap::Args)]
pub(super) struct StateDirFlag {
    /// The folder for the agent's state [default: under $XDG_STATE_HOME/flumix]
    #[arg(long, value_name = "DIR")]
    pub(super) state_dir: Option<PathBuf>,
}

impl StateDirFlag {
    pub(super) fn resolve(
        &self,
        config_flags: &ConfigFlags,
        agent: &str,
    ) -> Result<PathBuf, BoxError> {
        self.state_dir.clone().map_or_else(|| config_flags.default_state_dir(agent), Ok)
    }
}
