//! Posts over one connection, which is kept for the next request.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::CONTENT_LENGTH;
use hyper::{HeaderMap, Method, Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::event::BoxError;
use crate::lifecycle::Monitor;
use crate::net::Dialer;

const MAX_RESPONSE_HEADERS: usize = 1024;

pub(super) struct Client {
    pub(super) dialer: Dialer,
    /// The path and the query, or the whole URL if a proxy is to forward the requests.
    target: Uri,
    headers: HeaderMap,
    request_timeout: Duration,
    connection: Option<Connection>,
}

struct Connection {
    requests: SendRequest<Full<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Client {
    pub(super) fn new(
        dialer: Dialer,
        url: &Uri,
        headers: HeaderMap,
        request_timeout: Duration,
    ) -> Self {
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let target = match dialer.proxy.is_some() && url.scheme_str() == Some("http") {
            true => url.clone(),
            false => format!("{}{query}", url.path()).parse().unwrap_or_default(),
        };
        Self { dialer, target, headers, request_timeout, connection: None }
    }

    pub(super) fn disconnect(&mut self) {
        self.connection = None;
    }

    pub(super) async fn post(
        &mut self,
        body: Bytes,
        monitor: &Monitor,
    ) -> Result<StatusCode, BoxError> {
        let mut kept = self.connection.take();
        if let Some(connection) = &mut kept
            && !matches!(
                timeout(self.request_timeout, connection.requests.ready()).await,
                Ok(Ok(()))
            )
        {
            kept = None;
        }
        let mut connection = match kept {
            Some(connection) => connection,
            None => {
                let stream = TokioIo::new(self.dialer.connect(monitor).await?);
                let (requests, driver) = lenient_http().handshake(stream).await?;
                Connection { requests, _driver: AbortOnDropHandle::new(actix_rt::spawn(driver)) }
            }
        };
        let length = body.len();
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.target.clone();
        *request.headers_mut() = self.headers.clone();
        // hyper leaves this header out if the body is empty, which some servers answer with 411.
        request.headers_mut().insert(CONTENT_LENGTH, length.into());

        let peer = &self.dialer;
        let response = (timeout(self.request_timeout, connection.requests.send_request(request))
            .await)
            .map_err(|_| format!("{peer}: no answer within `requestTimeout`"))?
            .map_err(|error| format!("{peer}: {}", error.source().unwrap_or(&error)))?;
        let status = response.status();
        let mut body = response.into_body();
        // The status stands whatever becomes of the body, which is read only to reuse the connection.
        let drain = async { while let Some(Ok(_)) = body.frame().await {} };
        self.connection = timeout(self.request_timeout, drain).await.ok().map(|()| connection);
        Ok(status)
    }
}

/// Only a response's status matters. To fail on its headers would post the events again, though the
/// peer has stored them.
fn lenient_http() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .max_headers(MAX_RESPONSE_HEADERS);
    builder
}
