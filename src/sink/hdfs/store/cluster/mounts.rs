//! Maps the paths of a file system to name services: all to one for `hdfs://`, and by a mount table
//! for `viewfs://`.

use std::io;

use super::identity::Identity;
use super::name_service::NameService;
use crate::event::BoxError;
use crate::sink::hdfs::Hdfs;
use crate::sink::hdfs::location::Location;
use crate::sink::hdfs::store::hadoop::HadoopConfig;

pub(super) struct Mounts {
    url: String,
    /// The deepest first.
    links: Vec<Link>,
}

/// Neither path ends in a slash, so the root is empty.
struct Link {
    point: String,
    /// The name service and the path in it, or why the link cannot be used. That is an error only
    /// for paths below the link, since a mount table often has links to other kinds of store.
    target: Result<(NameService, String), String>,
}

impl Mounts {
    pub(super) fn connect(
        location: &Location,
        identity: &Identity,
        settings: &Hdfs,
    ) -> Result<Self, BoxError> {
        let config = HadoopConfig::load(settings)?;
        let connect = |authority: &str| {
            NameService::connect(authority, config.clone(), identity, settings.call_timeout())
        };
        if location.scheme == "hdfs" {
            let service = connect(&location.authority)?;
            let url = service.url().into();
            let link = Link { point: String::new(), target: Ok((service, String::new())) };
            return Ok(Self { url, links: vec![link] });
        }
        let table = format!("fs.viewfs.mounttable.{}.", location.authority);
        let link = |(name, url): (&str, &str)| {
            let point = match name {
                "linkFallback" | "linkMergeSlash" => "",
                _ => name.strip_prefix("link.")?.trim_end_matches('/'),
            };
            let Location { scheme, authority, path, .. } = Location::new(url);
            let target = match scheme.as_str() {
                "hdfs" => connect(&authority).map_err(|error| error.to_string()),
                _ => Err(format!("`{table}{name}` does not lead to HDFS")),
            };
            let target = target.map(|service| (service, path.trim_end_matches('/').into()));
            Some(Link { point: point.into(), target })
        };
        let mut links = Vec::from_iter(config.below(&table).filter_map(link));
        links.sort_by_key(|link| std::cmp::Reverse(link.point.len()));
        Ok(Self { url: format!("viewfs://{}", location.authority), links })
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    /// The name service that holds `path`, and the path there.
    pub(super) fn locate(&self, path: &str) -> io::Result<(&NameService, String)> {
        let found = self.links.iter().find_map(|link| Some((link, below(path, &link.point)?)));
        let (link, rest) = found.ok_or_else(|| {
            io::Error::other(format!(
                "no link in the mount table of {} leads to {path:?}",
                self.url
            ))
        })?;
        let (service, root) = link.target.as_ref().map_err(|it| io::Error::other(it.clone()))?;
        let path = format!("{root}{rest}");
        Ok((service, if path.is_empty() { "/".into() } else { path }))
    }

    /// Whether `folder` is above a link, and so exists in the mount table.
    pub(super) fn is_above_link(&self, folder: &str) -> bool {
        self.links.iter().any(|link| below(&link.point, folder).is_some_and(|it| !it.is_empty()))
    }
}

/// The rest of `path`, if it is `folder` or below it.
fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    path.strip_prefix(folder).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}
