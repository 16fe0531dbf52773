//! The Hadoop configuration: `core-site.xml` and `hdfs-site.xml`.

use hadoop_native::config::Configuration;

use crate::event::BoxError;
use crate::sink::hdfs::Hdfs;
#[cfg(feature = "hdfs")]
use crate::sink::hdfs::location::{Location, StoreKind};

pub(super) fn folder(settings: &Hdfs) -> Option<String> {
    settings.conf_dir.as_ref().map(|folder| folder.to_string_lossy().into())
}

pub(super) fn load(settings: &Hdfs) -> Result<Configuration, BoxError> {
    Configuration::new(folder(settings), None)
        .map_err(|error| format!("cannot read the Hadoop configuration: {error}").into())
}

/// `location` itself or, if it names no store, the default one.
#[cfg(feature = "hdfs")]
pub(super) fn resolve(location: &Location, settings: &Hdfs) -> Result<Location, BoxError> {
    if location.store()? != StoreKind::Default {
        return Ok(location.clone());
    }
    let config = load(settings)?;
    let url = config.get("fs.defaultFS").or(config.get("fs.default.name")).ok_or(
        "the path names no file system, and no Hadoop configuration sets `fs.defaultFS`; \
         set `HADOOP_CONF_DIR`, or start the path with `hdfs://HOST:PORT` or `file://`",
    )?;
    Ok(Location::new(url))
}
