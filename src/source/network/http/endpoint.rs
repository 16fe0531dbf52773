//! Reads an HTTP request, decodes its events and stores them.

use std::io::Read;
use std::rc::Rc;
use std::time::Duration;

use actix_web::http::{Method, header};
use actix_web::web::{self, Payload, Query};
use actix_web::{HttpMessage, HttpRequest, HttpResponse, Route, Scope};
use futures::StreamExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::refusal::Refusal;
use crate::codec::gzip::GzipReader;
use crate::codec::rpc::MAX_HEADERS;
use crate::codec::{Charset, http};
use crate::config::{self, ByteSize, Millis, Validator};
use crate::event::{Batch, Event};
use crate::lifecycle::Monitor;
use crate::metrics::REQUESTS_REFUSED;
use crate::net::{Budget, Limits, Reservation, STALL_TIMEOUT, Secret};
use crate::processor::EventSender;
use crate::source::network::rpc::RequestLimits;

/// What the body of a request holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum HttpHandler {
    /// `[{"headers": {"name": "value"}, "body": "text"}]`, or NDJSON if the content type says so.
    #[default]
    #[serde(alias = "org.apache.flume.source.http.JSONHandler")]
    Json,
    /// One event, whose headers are the content type and the parameters of the URL.
    #[serde(alias = "org.apache.flume.source.http.BLOBHandler")]
    #[serde(alias = "org.apache.flume.sink.solr.morphline.BlobHandler")]
    Blob,
    /// An event on each line.
    Lines,
    /// An event on each line, which must be JSON.
    Ndjson,
}

/// Turns HTTP requests into events, for the [`Http`](super::Http) source or your own application.
///
/// ```
/// use actix_web::App;
/// use flumix::{EventSender, source::{HttpEndpoint, HttpHandler}};
///
/// fn mount(sender: EventSender) {
///     let logs = HttpEndpoint::new(HttpHandler::Lines).bearer_token("s3cret");
///     let app = App::new().service(logs.scope("/logs", sender));
/// }
/// ```
///
/// Clones share one limit on buffered bytes, so make it outside `HttpServer::new`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpEndpoint {
    /// What the body of a request holds.
    #[serde(default)]
    handler: HttpHandler,
    /// The largest blob, in place of `maxRequestSize`.
    #[serde(rename = "handler.maxBlobLength")]
    max_blob_length: Option<ByteSize>,
    /// The parameters that a blob's URL must have, with commas between them.
    #[serde(rename = "handler.mandatoryParameters")]
    mandatory_parameters: Option<String>,
    /// Accepts only requests with `Authorization: Bearer` and this token.
    bearer_token: Option<Secret>,
    #[serde(rename = "*requests")]
    requests: RequestLimits,
    #[serde(skip, default = "default_budget")]
    budget: Budget,
}

fn default_budget() -> Budget {
    Limits::default().budget()
}

impl HttpEndpoint {
    /// Reads bodies with `handler`.
    pub fn new(handler: HttpHandler) -> Self {
        Self { handler, ..config::defaults(&[("handler", "json")]) }
    }

    /// Accepts only requests with `Authorization: Bearer` and this token.
    #[must_use]
    pub fn bearer_token(self, token: impl Into<String>) -> Self {
        Self { bearer_token: Some(Secret(token.into())), ..self }
    }

    /// Sets the largest body, also after decompression. By default it is 32 MiB.
    #[must_use]
    pub fn max_request_size(mut self, bytes: u64) -> Self {
        self.requests.max_request_size = ByteSize(bytes);
        self
    }

    /// Sets how long a request waits for a full channel before it gets 503. By default 3 s.
    #[must_use]
    pub fn put_timeout(mut self, timeout: Duration) -> Self {
        self.requests.put_timeout = Millis(timeout);
        self
    }

    /// A scope that sends the events of requests at or below `path` to `sender`.
    pub fn scope(&self, path: &str, sender: EventSender) -> Scope {
        web::scope(path).default_service(self.route(sender, None))
    }

    pub(super) fn limits(self, limits: &Limits) -> Self {
        Self { budget: limits.budget(), ..self }
    }

    pub(super) fn validate(&self, validator: &mut Validator<'_>) {
        if self.bearer_token.as_ref().is_some_and(|token| token.0.trim().is_empty()) {
            validator.error("bearerToken", "the token is empty");
        }
    }

    pub(super) fn route(&self, sender: EventSender, monitor: Option<Monitor>) -> Route {
        let mut endpoint = self.clone();
        if let (HttpHandler::Blob, Some(limit)) = (self.handler, self.max_blob_length) {
            endpoint.requests.max_request_size = limit;
        }
        let shared = Rc::new((endpoint, sender, monitor));
        web::to(move |request: HttpRequest, body: Payload| {
            let shared = shared.clone();
            async move {
                let (endpoint, sender, monitor) = &*shared;
                let outcome = endpoint.accept(&request, body, sender).await;
                let mut response = match &outcome {
                    Ok(()) => HttpResponse::Ok().finish(),
                    Err(refusal) => refusal.response(),
                };
                if let (Err(_), Some(monitor), Some(peer)) = (outcome, monitor, request.peer_addr())
                {
                    // The reason may quote the body, so it goes to the client and not into the log.
                    let message = format_args!("answered {peer} with {}", response.status());
                    monitor.report(REQUESTS_REFUSED, 1, message);
                }
                // The endpoint may be mounted in an application that does not see to this.
                if request.head().upgrade() {
                    crate::net::web::decline_upgrade(&mut response);
                }
                response
            }
        })
    }

    async fn accept(
        &self,
        request: &HttpRequest,
        body: Payload,
        sender: &EventSender,
    ) -> Result<(), Refusal> {
        self.authorize(request)?;
        if ![Method::POST, Method::GET].contains(request.method()) {
            return Err(Refusal::Method);
        }
        let mut reservation = self.budget.reserve();
        let body = self.read(request, body, &mut reservation).await?;
        let body = self.decompress(request, body)?;
        reservation.resize(body.len())?;
        let batch = self.decode(request, body)?;
        reservation.resize_decoded(batch.weight())?;
        Ok(self.requests.store(batch, sender).await?)
    }

    fn authorize(&self, request: &HttpRequest) -> Result<(), Refusal> {
        let Some(Secret(token)) = &self.bearer_token else { return Ok(()) };
        match text_of(request, header::AUTHORIZATION).and_then(|value| value.split_once(' ')) {
            Some((scheme, given))
                if scheme.eq_ignore_ascii_case("bearer")
                    && given.trim().as_bytes().ct_eq(token.trim().as_bytes()).into() =>
            {
                Ok(())
            }
            _ => Err(Refusal::Unauthorized),
        }
    }

    fn check_size(&self, bytes: usize) -> Result<(), Refusal> {
        let limit = self.requests.max_size();
        if bytes > limit { Err(Refusal::TooLarge(limit)) } else { Ok(()) }
    }

    async fn read(
        &self,
        request: &HttpRequest,
        mut chunks: Payload,
        reservation: &mut Reservation,
    ) -> Result<Vec<u8>, Refusal> {
        let declared = text_of(request, header::CONTENT_LENGTH).and_then(|text| text.parse().ok());
        self.check_size(declared.unwrap_or(0))?;
        let mut body = Vec::new();
        while let Some(chunk) =
            tokio::time::timeout(STALL_TIMEOUT, chunks.next()).await.or(Err(Refusal::Stalled))?
        {
            // This is 408 and not 400, so that a client sends again a request that a stop has cut
            // short.
            let chunk = chunk.or(Err(Refusal::Stalled))?;
            self.check_size(body.len() + chunk.len())?;
            reservation.resize(body.len() + chunk.len())?;
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn decompress(&self, request: &HttpRequest, body: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        let encoding = text_of(request, header::CONTENT_ENCODING).map(str::to_ascii_lowercase);
        let decoder: Box<dyn Read> = match encoding.as_deref() {
            None | Some("identity") => return Ok(body),
            Some("gzip" | "x-gzip") => Box::new(GzipReader::new(&body[..])),
            Some("deflate") => Box::new(flate2::bufread::ZlibDecoder::new(&body[..])),
            Some(_) => return Err(Refusal::Unsupported("compress with gzip or deflate")),
        };
        let mut plain = Vec::new();
        (decoder.take(self.requests.max_size() as u64 + 1).read_to_end(&mut plain))
            .map_err(|error| Refusal::Malformed(format!("cannot decompress: {error}")))?;
        self.check_size(plain.len()).map(|()| plain)
    }

    fn decode(&self, request: &HttpRequest, body: Vec<u8>) -> Result<Batch, Refusal> {
        let decode = match self.handler {
            HttpHandler::Blob => return self.blob(request, body),
            HttpHandler::Lines => http::lines,
            HttpHandler::Json if !request.content_type().ends_with("ndjson") => http::events,
            HttpHandler::Json | HttpHandler::Ndjson => http::json_lines,
        };
        let media = request.mime_type().ok().flatten();
        let charset = match media.as_ref().and_then(|media| media.get_param("charset")) {
            Some(name) => Charset::try_from(name.to_string())
                .or(Err(Refusal::Unsupported("unknown charset")))?,
            None => Charset::default(),
        };
        decode(&charset.text_to_utf8(&body)).map_err(Refusal::Malformed)
    }

    fn blob(&self, request: &HttpRequest, body: Vec<u8>) -> Result<Batch, Refusal> {
        let Query(parameters) = Query::<Vec<(String, String)>>::from_query(request.query_string())
            .map_err(|error| Refusal::Malformed(error.to_string()))?;
        if parameters.len() > MAX_HEADERS {
            return Err(Refusal::Malformed("the URL has over 1,024 parameters".to_owned()));
        }
        let mut event = Event::new(body);
        *event.headers_mut() = parameters.into_iter().collect();
        if let Some(content_type) = text_of(request, header::CONTENT_TYPE) {
            event.headers_mut().insert("Content-Type", content_type);
        }
        let mandatory = self.mandatory_parameters.iter().flat_map(|names| names.split(','));
        match mandatory.map(str::trim).find(|name| !name.is_empty() && event.header(name).is_none())
        {
            Some(name) => Err(Refusal::Malformed(format!("the parameter `{name}` is missing"))),
            None => Ok(event.into()),
        }
    }
}

fn text_of(request: &HttpRequest, name: header::HeaderName) -> Option<&str> {
    request.headers().get(name)?.to_str().ok()
}
