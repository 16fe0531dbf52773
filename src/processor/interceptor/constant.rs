//! The interceptors that give a whole batch the same headers: `static`, `host` and `timestamp`.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::{Cost, Interceptor, stateless};
use crate::config::{Build, Validator, defaults};
use crate::event::Batch;
use crate::host;

fn set(batch: &mut Batch, name: &str, value: &str, preserve_existing: bool) {
    match preserve_existing {
        true => batch.set_missing_header(name, value),
        false => batch.set_header(name, value),
    }
}

/// Sets headers to fixed values.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Static {
    /// The name of one header. Without `headers`, the default is `key`.
    key: Option<String>,
    /// Its value. The default is `value`.
    value: Option<String>,
    /// Any number of headers, each with its value.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// Whether an event that has the header keeps its own value.
    #[serde_inline_default(true)]
    preserve_existing: bool,
}

impl Static {
    /// Sets one header on the events that lack it.
    pub fn new(name: impl Into<String>, value: impl Into<String>) -> Self {
        defaults::<Self>(&[("type", "static")]).and(name, value)
    }

    /// Sets another header.
    #[must_use]
    pub fn and(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Sets whether an event that has the header keeps its own value.
    #[must_use]
    pub fn preserve_existing(self, preserve_existing: bool) -> Self {
        Self { preserve_existing, ..self }
    }
}

impl Build<Box<dyn Interceptor>> for Static {
    fn build(self, _: &mut Validator<'_>) -> Box<dyn Interceptor> {
        let Self { key, value, mut headers, preserve_existing } = self;
        if headers.is_empty() || key.is_some() || value.is_some() {
            headers.insert(key.unwrap_or("key".into()), value.unwrap_or("value".into()));
        }
        stateless(Cost::Constant, move |batch| {
            for (name, value) in &headers {
                set(batch, name, value, preserve_existing);
            }
            Ok(())
        })
    }
}

/// Sets a header to this machine's address or full name, which is looked up once.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    /// The header's name.
    #[serde_inline_default("host".to_owned())]
    host_header: String,
    /// Whether to give the address. If the machine's name has none, the name is given.
    #[serde(rename = "useIP")]
    #[serde_inline_default(true)]
    use_ip: bool,
    /// Whether an event that has the header keeps its own value.
    #[serde(default)]
    preserve_existing: bool,
}

impl Host {
    /// Puts the address into `header`.
    pub fn address(header: impl Into<String>) -> Self {
        Self { host_header: header.into(), use_ip: true, preserve_existing: false }
    }

    /// Puts the full name into `header`.
    pub fn name(header: impl Into<String>) -> Self {
        Self { use_ip: false, ..Self::address(header) }
    }

    /// Sets whether an event that has the header keeps its own value.
    #[must_use]
    pub fn preserve_existing(self, preserve_existing: bool) -> Self {
        Self { preserve_existing, ..self }
    }
}

impl Build<Box<dyn Interceptor>> for Host {
    fn build(self, _: &mut Validator<'_>) -> Box<dyn Interceptor> {
        // The lookup waits for the first event, so that `flumix check` makes no DNS query.
        let value =
            Arc::new(LazyLock::new(move || match self.use_ip.then(host::address).flatten() {
                Some(address) => address.to_string(),
                None => host::fqdn().to_owned(),
            }));
        stateless(Cost::Constant, move |batch| {
            set(batch, &self.host_header, &value, self.preserve_existing);
            Ok(())
        })
    }
}

/// Sets a header to the present time, in milliseconds since 1970.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timestamp {
    /// The header's name.
    #[serde(alias = "header")]
    #[serde_inline_default("timestamp".to_owned())]
    header_name: String,
    /// Whether an event that has the header keeps its own value.
    #[serde(default)]
    preserve_existing: bool,
}

impl Timestamp {
    /// Puts the time into `header`. Paths with dates read the header `timestamp`.
    pub fn new(header: impl Into<String>) -> Self {
        Self { header_name: header.into(), preserve_existing: false }
    }

    /// Sets whether an event that has the header keeps its own value.
    #[must_use]
    pub fn preserve_existing(self, preserve_existing: bool) -> Self {
        Self { preserve_existing, ..self }
    }
}

impl Build<Box<dyn Interceptor>> for Timestamp {
    fn build(self, _: &mut Validator<'_>) -> Box<dyn Interceptor> {
        stateless(Cost::Constant, move |batch| {
            let now = jiff::Timestamp::now().as_millisecond().to_string();
            set(batch, &self.header_name, &now, self.preserve_existing);
            Ok(())
        })
    }
}
