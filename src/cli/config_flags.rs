//! The flags that say which agent a command is about.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::{Agent, AgentBuilder, BoxError, Config, Types};

/// The files of a folder that are configs.
const EXTENSIONS: [&str; 3] = ["conf", "properties", "toml"];

#[derive(Clone, clap::Args)]
pub(super) struct ConfigFlags {
    /// The config: Flume's .properties, TOML if the name ends in .toml, or a folder of such files. Several add up
    #[arg(short = 'f', long = "conf-file", value_name = "PATH")]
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
    /// A folder counts by its own path, so files can come and go in it.
    pub(super) fn default_state_dir(&self, name: &str) -> Result<PathBuf, BoxError> {
        let home = (std::env::var_os("XDG_STATE_HOME").map(PathBuf::from))
            .filter(|folder| folder.is_absolute())
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
            .ok_or("there is no home folder for the agent's state; name one with --state-dir")?;
        let mut key = crc32fast::Hasher::new();
        key.update(name.as_bytes());
        for path in self.paths()? {
            key.update(normalize(&path)?.as_os_str().as_encoded_bytes());
        }
        let name = name.replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "_");
        Ok(home.join("flumix").join(name).join(format!("{:08x}", key.finalize())))
    }

    /// The files to read, each once, with the configs in a folder in the order of their names.
    pub(super) fn files(&self) -> Result<Vec<PathBuf>, BoxError> {
        let mut files = Vec::new();
        for path in self.paths()? {
            files.extend(if path.is_dir() { configs_in(&path)? } else { vec![path] });
        }
        // Of a file that is named twice the later place counts, since later keys win.
        let mut seen = HashSet::new();
        files.reverse();
        files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
        files.reverse();
        Ok(files)
    }

    /// The files and folders as they were given.
    fn paths(&self) -> Result<Vec<PathBuf>, BoxError> {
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

/// Leaves out subfolders, hidden files, and what editors and package managers leave behind.
fn configs_in(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let is_config = |path: &PathBuf| {
        let extension = path.extension().unwrap_or_default();
        EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
            && !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b".")
            && !path.is_dir()
    };
    let mut files: Vec<_> = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|error| format!("cannot list {folder:?}: {error}"))?;
    files.retain(is_config);
    if files.is_empty() {
        return Err(format!("{folder:?} holds no .conf, .properties or .toml file"));
    }
    files.sort();
    Ok(files)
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
