//! The URL in `hdfs.path`.

use std::fmt;

use serde::Deserialize;

/// A URL, taken apart by hand: its path holds `%` escapes, and an S3 key in it may hold slashes.
#[derive(Clone, Deserialize)]
#[serde(from = "String")]
pub(super) struct Location {
    /// In lower case, and empty if there is none.
    pub(super) scheme: String,
    /// The `KEY:SECRET` before an `@`, in an S3 URL.
    pub(super) credentials: Option<String>,
    /// The NameNode, the name service or the bucket.
    pub(super) authority: String,
    pub(super) path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StoreKind {
    Local,
    Hdfs,
    S3,
    /// The store that `fs.defaultFS` names in the Hadoop configuration.
    Default,
}

impl Location {
    pub(super) fn new(url: &str) -> Self {
        let url = url.trim();
        let is_scheme = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let (scheme, rest) = url.split_once(':').filter(|it| is_scheme(it.0)).unwrap_or(("", url));
        let scheme = scheme.to_ascii_lowercase();
        let mut credentials = None;
        let (authority, path) = match rest.strip_prefix("//").filter(|_| !scheme.is_empty()) {
            Some(mut rest) => {
                let has_keys = scheme.starts_with("s3")
                    && rest.split('/').next().is_some_and(|first| first.contains([':', '@']));
                if let Some((keys, after)) = rest.split_once('@').filter(|_| has_keys) {
                    credentials = Some(keys.into());
                    rest = after;
                }
                rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash))
            }
            None => ("", rest),
        };
        Self { scheme, credentials, authority: authority.into(), path: path.into() }
    }

    /// The store that this names, or why it cannot be used.
    pub(super) fn store(&self) -> Result<StoreKind, String> {
        let needs = |feature, hint| {
            Err(format!("this needs flumix to be built with the `{feature}` feature{hint}"))
        };
        let is_bucket = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        match (self.scheme.as_str(), self.authority.as_str()) {
            ("file", "" | "localhost") => Ok(StoreKind::Local),
            ("file", _) => {
                Err("write `file:///folder`, or `file:folder` for a relative one".into())
            }
            (_, authority) if authority.contains('%') => {
                Err("escapes can stand only after the host or the bucket".into())
            }
            ("", _) if cfg!(feature = "hdfs") => Ok(StoreKind::Default),
            ("", _) => needs(
                "hdfs",
                ", since a path with no scheme is in Hadoop's `fs.defaultFS`; \
                 for the local disk, start it with `file://`",
            ),
            ("hdfs" | "viewfs", _) if !cfg!(feature = "hdfs") => needs("hdfs", ""),
            ("hdfs" | "viewfs", "") => Ok(StoreKind::Default),
            ("hdfs" | "viewfs", _) => Ok(StoreKind::Hdfs),
            ("s3" | "s3a" | "s3n", _) if !cfg!(feature = "s3") => needs("s3", ""),
            ("s3" | "s3a" | "s3n", bucket) => {
                let whole_keys = self.credentials.as_ref().is_none_or(|keys| keys.contains(':'));
                (whole_keys && !bucket.is_empty() && bucket.chars().all(is_bucket))
                    .then_some(StoreKind::S3)
                    .ok_or("write the bucket's name after `s3a://`, or after `KEY:SECRET@`".into())
            }
            (scheme, _) => Err(format!(
                "flumix has no `{scheme}:` store; it writes to `file://`, which can be a mounted \
                 file system, to `hdfs://` and to `s3a://`"
            )),
        }
    }
}

impl From<String> for Location {
    fn from(url: String) -> Self {
        Self::new(&url)
    }
}

/// Leaves the credentials out.
impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority, self.path)
    }
}
