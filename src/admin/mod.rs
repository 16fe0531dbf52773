//! Metrics, health checks and the dashboard, as actix-web routes.
//!
//! ```no_run
//! use actix_web::{App, HttpServer};
//! use flumix::admin::Admin;
//!
//! # async fn serve(agent: flumix::Agent) -> std::io::Result<()> {
//! let admin = Admin::new(agent)?;
//! HttpServer::new(move || App::new().service(admin.scope("/flumix")))
//!     .bind("127.0.0.1:8080")?
//!     .run()
//!     .await
//! # }
//! ```

mod flume;
mod history;
mod routes;

use std::io;
use std::sync::Arc;

use actix_web::Scope;

pub use self::flume::flume_metrics;
use self::history::History;
use crate::Agent;

/// The read-only pages about one agent. They show no event and no setting, and ask for no password.
///
/// | Route | Serves |
/// |---|---|
/// | `/` | the dashboard |
/// | `/status` | the [`AgentStatus`](crate::agent::AgentStatus), as JSON |
/// | `/metrics` | Prometheus metrics |
/// | `/healthz` | 200 while the agent [is alive](Agent::is_alive), else 503 |
/// | `/readyz` | 200 while nothing is [unready](crate::agent::AgentStatus::unready), else 503 |
#[derive(Clone, Debug)]
pub struct Admin {
    history: Arc<History>,
    hosts: Vec<String>,
}

impl Admin {
    /// Begins to record the dashboard's history, on a thread that ends when the last clone is dropped.
    /// Like an [`Agent`] handle, an `Admin` keeps the agent running.
    pub fn new(agent: Agent) -> io::Result<Self> {
        Ok(Self { history: History::record(agent)?, hosts: vec!["localhost".to_owned()] })
    }

    /// Lets the dashboard and the status be asked for under this host name.
    ///
    /// By default they answer only to `localhost` and IP addresses, so that a web site cannot read
    /// them by pointing its own name at this machine.
    #[must_use]
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.hosts.push(name.into());
        self
    }

    /// The routes below `path`, which is empty for the root, to pass to `App::service`.
    pub fn scope(&self, path: &str) -> Scope {
        routes::scope(self.clone(), path.trim_end_matches('/'))
    }

    fn agent(&self) -> &Agent {
        &self.history.agent
    }
}
