//! The `http` source.

mod endpoint;
mod refusal;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Deserialize;

pub use self::endpoint::{HttpEndpoint, HttpHandler};
use super::{Call, EventDrivenSource, Source, SourceContext, settings_at};
use crate::config::{Build, Validator};
use crate::net::{Listen, Listener, web};

/// Receives events in HTTP requests, at any path. A request is stored whole or not at all.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Http {
    /// The port to listen on.
    port: u16,
    #[serde(rename = "*listen")]
    pub(crate) listen: Listen,
    #[serde(rename = "*endpoint")]
    endpoint: HttpEndpoint,
    /// No effect: these tune Jetty.
    #[serde(default, rename = "QueuedThreadPool")]
    _threads: BTreeMap<String, String>,
    /// No effect: these tune Jetty.
    #[serde(default, rename = "HttpConfiguration")]
    _configuration: BTreeMap<String, String>,
    /// No effect: these tune Jetty.
    #[serde(default, rename = "ServerConnector")]
    _connector: BTreeMap<String, String>,
}

impl Http {
    /// Listens on `address`.
    pub fn new(address: impl Into<SocketAddr>) -> Self {
        settings_at(address)
    }

    /// Sets how requests become events.
    #[must_use]
    pub fn endpoint(self, endpoint: HttpEndpoint) -> Self {
        Self { endpoint, ..self }
    }
}

impl Build<Source> for Http {
    fn build(self, validator: &mut Validator<'_>) -> Source {
        self.endpoint.validate(validator);
        let endpoint = self.endpoint.limits(&self.listen.limits);
        Source::event_driven(Server {
            listener: self.listen.listener(&[self.port], validator),
            endpoint,
        })
    }
}

struct Server {
    listener: Listener,
    endpoint: HttpEndpoint,
}

impl EventDrivenSource for Server {
    fn run(&mut self, context: SourceContext) -> Call<'_, ()> {
        Box::pin(async move {
            let route = self.endpoint.route(context.sender.clone(), Some(context.monitor.clone()));
            let routes = |app: &mut actix_web::web::ServiceConfig| _ = app.default_service(route);
            web::serve(&self.listener, &context.monitor, &context.stopping, routes).await
        })
    }
}
