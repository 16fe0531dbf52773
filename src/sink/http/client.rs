//! Posts over one connection, which is kept for the next request.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{HeaderMap, Method, Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::event::BoxError;
use crate::lifecycle::Monitor;
use crate::net::Dialer;

pub(super) struct Client {
    pub(super) dialer: Dialer,
    path: Uri,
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
        let path = format!("{}{query}", url.path()).parse().unwrap_or_default();
        Self { dialer, path, headers, request_timeout, connection: None }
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
                let (requests, driver) = http1::handshake(stream).await?;
                Connection { requests, _driver: AbortOnDropHandle::new(actix_rt::spawn(driver)) }
            }
        };
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.path.clone();
        *request.headers_mut() = self.headers.clone();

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
