//! Serves an actix-web application on a [`Listener`].
//!
//! `HttpServer` would bring threads, signal handlers and limits of its own. This way an
//! application runs on the agent's thread, with the limits, TLS and stop of any other listener.

use std::time::Duration;

use actix_http::error::DispatchError;
use actix_http::{ConnectionType, HttpService, KeepAlive};
use actix_service::{IntoServiceFactory, Service, ServiceFactory, map_config};
use actix_web::dev::AppConfig;
use actix_web::web::ServiceConfig;
use actix_web::{App, HttpResponse};
use futures::TryFutureExt;
use tokio_util::sync::CancellationToken;

use super::{Connection, Listener};
use crate::event::BoxError;
use crate::lifecycle::Monitor;

/// How long a new client has for the head of its first request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a refused client has to read the response before its socket is closed.
const LINGER: Duration = Duration::from_secs(1);

/// Serves the routes that `configure` adds, over HTTP/1, until `stopping`.
pub(crate) async fn serve(
    listener: &Listener,
    monitor: &Monitor,
    stopping: &CancellationToken,
    configure: impl FnOnce(&mut ServiceConfig),
) -> Result<(), BoxError> {
    let app = App::new().configure(configure).wrap_fn(|request, service| {
        let offers_upgrade = request.head().upgrade();
        service.call(request).map_ok(move |mut response| {
            if offers_upgrade {
                decline_upgrade(response.response_mut());
            }
            response
        })
    });
    let service = HttpService::build()
        // The listener's `idleTimeout` closes connections.
        .keep_alive(KeepAlive::Os)
        .client_request_timeout(HEAD_TIMEOUT)
        .client_disconnect_timeout(LINGER)
        .h1(map_config(app.into_factory(), |()| AppConfig::default()))
        .new_service(())
        .await
        .map_err(|()| "cannot start the HTTP service")?;
    let handle = async move |client: Connection| match service
        .call((client.stream, Some(client.peer)))
        .await
    {
        Ok(()) => Ok(()),
        Err(DispatchError::Io(error)) => Err(error.into()),
        Err(error) => Err(error.to_string().into()),
    };
    listener.serve(monitor, stopping, handle).await
}

/// Announces the close of a connection whose request offered an upgrade, as Java's `HttpClient` does
/// by default. actix-web closes it in any case, and the client's next request would fail.
pub(crate) fn decline_upgrade(response: &mut HttpResponse) {
    response.head_mut().set_connection_type(ConnectionType::Close);
}
