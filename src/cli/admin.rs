//! The agent's two HTTP ports: `--admin`, and Flume's for metrics.

use std::net::TcpListener;

use super::config_flags::ConfigFlags;
use crate::{Agent, BoxError};

const FLUME_PORT: &str = "41414";

#[derive(clap::Args)]
#[group(id = "admin-flags")]
pub(super) struct Flags {
    /// Serve the dashboard, metrics and health checks at HOST:PORT, or at a PORT of 127.0.0.1
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
    /// Let the dashboard be opened under this host name, beside localhost and IP addresses
    #[arg(long, value_name = "NAME", requires = "admin")]
    admin_host: Vec<String>,
}

/// Listeners that are bound before the agent starts, so that a port in use fails the start.
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub(super) struct Ports {
    admin: Option<TcpListener>,
    hosts: Vec<String>,
    flume: Option<TcpListener>,
}

impl Flags {
    pub(super) fn bind(&self, config_flags: &ConfigFlags) -> Result<Ports, BoxError> {
        let admin = self.admin.as_ref().map(|address| {
            let host = if address.contains(':') { "" } else { "127.0.0.1:" };
            listen(&format!("{host}{address}"), "--admin")
        });
        let flume =
            flume_address(config_flags).map(|address| listen(&address, "flume.monitoring.port"));
        let hosts = self.admin_host.clone();
        Ok(Ports { admin: admin.transpose()?, hosts, flume: flume.transpose()? })
    }
}

fn flume_address(config_flags: &ConfigFlags) -> Option<String> {
    let property = |name| {
        let is_wanted = |key: &str| key.strip_prefix("flume.monitoring.") == Some(name);
        Some(config_flags.properties().filter(|(key, _)| is_wanted(key)).last()?.1.trim())
    };
    let kind = property("type")?;
    if !kind.eq_ignore_ascii_case("http") && !kind.ends_with(".HTTPMetricsServer") {
        tracing::warn!("flume.monitoring.type={kind:?} is not supported; use `http`, or --admin");
        return None;
    }
    let host = property("host").unwrap_or("0.0.0.0");
    Some(format!("{host}:{}", property("port").unwrap_or(FLUME_PORT)))
}

fn listen(address: &str, setting: &str) -> Result<TcpListener, BoxError> {
    if cfg!(not(feature = "http")) {
        return Err(format!("{setting} needs a build with the cargo feature `http`").into());
    }
    TcpListener::bind(address)
        .map_err(|error| format!("cannot listen on {address:?} for {setting}: {error}").into())
}

impl Ports {
    /// Serves the ports for as long as the current actix system runs.
    #[cfg(feature = "http")]
    pub(super) fn serve(self, agent: &Agent) -> Result<(), BoxError> {
        use crate::admin::{Admin, flume_metrics};

        if let Some(listener) = self.admin {
            tracing::info!("the dashboard is at http://{}/", listener.local_addr()?);
            let admin = self.hosts.into_iter().fold(Admin::new(agent.clone())?, Admin::allow_host);
            spawn_server(listener, move |app| _ = app.service(admin.scope("")))?;
        }
        if let Some(listener) = self.flume {
            tracing::info!("Flume's metrics are at http://{}/metrics", listener.local_addr()?);
            let agent = agent.clone();
            spawn_server(listener, move |app| {
                _ = app.default_service(flume_metrics(agent.clone()))
            })?;
        }
        Ok(())
    }

    #[cfg(not(feature = "http"))]
    pub(super) fn serve(self, _: &Agent) -> Result<(), BoxError> {
        Ok(())
    }
}

#[cfg(feature = "http")]
fn spawn_server(
    listener: TcpListener,
    routes: impl Fn(&mut actix_web::web::ServiceConfig) + Clone + Send + 'static,
) -> std::io::Result<()> {
    let server = actix_web::HttpServer::new(move || actix_web::App::new().configure(&routes));
    // Further clients wait in the backlog, where they take none of the descriptors that files need.
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let connections = descriptors.map_or(256, |limit| (limit / 16).clamp(4, 256));
    let server = server.workers(1).max_connections(connections as usize).disable_signals();
    actix_rt::spawn(server.listen(listener)?.run());
    Ok(())
}
