//! The `http` sink: its settings, and what each status means.

mod client;
mod sink;

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;

use bytes::Bytes;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode, Uri};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use self::client::Client;
use self::sink::HttpSink;
use super::BoxSink;
use crate::codec::http::write_events;
use crate::codec::rpc::MAX_EVENTS;
use crate::config::{self, Build, Millis, Validator};
use crate::event::{Batch, BoxError};
use crate::net::{Dialer, Proxy, Secret, Tls};

/// What the body of a request holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum HttpFormat {
    /// The event's body. With a `batchSize` over 1, each body and an LF.
    #[default]
    Body,
    /// The array of headers and bodies that an `http` source reads. Bodies must be UTF-8.
    Json,
}

/// Posts events to a URL.
#[serde_inline_default]
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Http {
    /// The URL, with `http` or `https`.
    endpoint: String,
    /// The most events in one request. If unset, 1, or for `json` those that have arrived, up to
    /// 512 KiB.
    batch_size: Option<NonZeroUsize>,
    /// What the body of a request holds.
    #[serde(default)]
    format: HttpFormat,
    /// The `Content-Type`. If unset, `text/plain`, or `application/json` for that format.
    content_type_header: Option<String>,
    /// The `Accept` header.
    #[serde_inline_default("text/plain".to_owned())]
    accept_header: String,
    /// More headers, as in `headers.X-Source = web01`.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// Sent as `Authorization: Bearer`.
    bearer_token: Option<Secret>,
    /// How long to wait for a connection.
    #[serde_inline_default(Millis::new(5000))]
    connect_timeout: Millis,
    /// How long to wait for an answer.
    #[serde_inline_default(Millis::new(20_000))]
    request_timeout: Millis,
    /// Whether a status or a group is tried again, as in `rollback.409` or `rollback.4XX`. If
    /// not, the events become dead letters, unless the status is 2xx.
    #[serde(default)]
    rollback: BTreeMap<String, bool>,
    /// Whether a status that is not 2xx and has no `rollback` key is tried again. If unset, all are
    /// except those that blame the events: 400, 409, 413, 415 and 422.
    default_rollback: Option<bool>,
    /// No effect: every failure backs off.
    #[serde(default, rename = "backoff")]
    _backoff: BTreeMap<String, bool>,
    /// No effect: every failure backs off.
    #[serde(rename = "defaultBackoff")]
    _default_backoff: Option<bool>,
    /// No effect: every event is counted.
    #[serde(default, rename = "incrementMetrics")]
    _increment: BTreeMap<String, bool>,
    /// No effect: every event is counted.
    #[serde(rename = "defaultIncrementMetrics")]
    _default_increment: Option<bool>,
    #[serde(rename = "*tls")]
    tls: Tls,
}

impl Http {
    /// Posts each event's body to `url`.
    pub fn new(url: impl Into<String>) -> Self {
        Self { endpoint: url.into(), ..config::defaults(&[("endpoint", "-")]) }
    }

    /// Puts up to `events` events into one request.
    #[must_use]
    pub fn batched(self, events: NonZeroUsize, format: HttpFormat) -> Self {
        Self { batch_size: Some(events), format, ..self }
    }

    /// Adds a header to each request.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Sends `Authorization: Bearer` and this token.
    #[must_use]
    pub fn bearer_token(self, token: impl Into<String>) -> Self {
        Self { bearer_token: Some(Secret(token.into())), ..self }
    }

    /// Sets the stores for an `https` URL.
    #[must_use]
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls, ..self }
    }

    fn request_headers(&self, url: &Uri, validator: &mut Validator<'_>) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let mut add = |key: &str, name: &str, value: &str| match (
            HeaderName::try_from(name),
            HeaderValue::try_from(value.trim()),
        ) {
            (Ok(name), Ok(value)) => _ = headers.insert(name, value),
            _ => _ = validator.error(key, "this cannot stand in an HTTP header"),
        };
        let default =
            if self.format == HttpFormat::Json { "application/json" } else { "text/plain" };
        add("endpoint", "host", url.authority().map_or("", |authority| authority.as_str()));
        add(
            "contentTypeHeader",
            "content-type",
            self.content_type_header.as_deref().unwrap_or(default),
        );
        add("acceptHeader", "accept", &self.accept_header);
        if let Some(Secret(token)) = &self.bearer_token {
            add("bearerToken", header::AUTHORIZATION.as_str(), &format!("Bearer {token}"));
        }
        for (name, value) in &self.headers {
            add(&format!("headers.{name}"), name, value);
        }
        headers
    }

    fn is_retried(&self, status: StatusCode) -> bool {
        let code = status.as_str();
        let rule = self.rollback.get(code).or_else(|| {
            let is_group = |key: &str| key[1..].eq_ignore_ascii_case("XX") && key[..1] == code[..1];
            self.rollback.iter().find_map(|(key, rule)| is_group(key).then_some(rule))
        });
        let blames_events = matches!(status.as_u16(), 400 | 409 | 413 | 415 | 422);
        let default = !status.is_success() && self.default_rollback.unwrap_or(!blames_events);
        rule.copied().unwrap_or(default)
    }

    fn max_events(&self) -> usize {
        let default = if self.format == HttpFormat::Json { MAX_EVENTS } else { 1 };
        self.batch_size.map_or(default, NonZeroUsize::get)
    }

    fn body(&self, batch: &Batch) -> Result<Bytes, BoxError> {
        if self.format == HttpFormat::Json {
            return Ok(write_events(batch)?.into());
        }
        let mut body = Vec::new();
        for event in batch.iter() {
            body.extend_from_slice(event.body());
            body.extend((self.max_events() > 1).then_some(b'\n'));
        }
        Ok(body.into())
    }
}

/// Leaves out the URL and the headers, which may hold secrets.
impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}

impl Build<BoxSink> for Http {
    fn build(mut self, validator: &mut Validator<'_>) -> BoxSink {
        let url: Uri = self.endpoint.trim().parse().unwrap_or_default();
        let is_secure = url.scheme_str() == Some("https");
        if !is_secure && url.scheme_str() != Some("http") {
            validator.error("endpoint", "this is not an http or https URL");
        } else if url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
            (validator.error("endpoint", "a URL cannot hold credentials"))
                .help("use `bearerToken` or `headers.Authorization`");
        } else if url.port_u16().is_none() && url.authority().map(Authority::as_str) != url.host() {
            validator.error("endpoint", "the port is not a number from 0 to 65535");
        } else if self.tls.ssl && !is_secure {
            validator.error("endpoint", "TLS needs an https URL");
        }
        for (key, timeout) in
            [("connectTimeout", self.connect_timeout), ("requestTimeout", self.request_timeout)]
        {
            if timeout.0.is_zero() {
                validator.error(key, "cannot be 0");
            }
        }
        for key in self.rollback.keys() {
            if !matches!(
                key.as_bytes(),
                [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9'] | [b'1'..=b'5', b'X' | b'x', b'X' | b'x']
            ) {
                validator.error(&format!("rollback.{key}"), "name a status such as 409, or 4XX");
            }
        }
        self.tls.ssl = is_secure;
        let port = url.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let peer = (url.host().unwrap_or_default(), port);
        let mut dialer = Dialer::new(peer, self.connect_timeout.0, &self.tls, validator);
        dialer.proxy = Proxy::for_url(peer.0, is_secure, validator);
        dialer.probe(validator);
        let headers = self.request_headers(&url, validator);
        let client = Client::new(dialer, &url, headers, self.request_timeout.0);
        BoxSink::new(HttpSink::new(self, client))
    }
}
