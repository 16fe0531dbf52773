//! A web service that runs a command for each tenant, and streams its output to the caller.
//!
//! Each job has a channel and a sink of its own. A caller that stops reading fills that channel and
//! holds up its own command, and no other.
//!
//! ```text
//! cargo run --example job_runner 8080 'echo "hello, $TENANT"; seq 3'
//! curl -X POST http://127.0.0.1:8080/jobs/acme
//! ```

use actix_web::{App, HttpResponse, HttpServer, post, web};
use flumix::{Agent, AgentError, BoxError, channel::Memory, sink, source::Exec};
use futures::{StreamExt, stream};

/// The components of one job. They are removed when its caller has all the output, or hangs up.
struct Job {
    agent: Agent,
    name: String,
}

impl Drop for Job {
    fn drop(&mut self) {
        let (agent, name) = (self.agent.clone(), self.name.clone());
        actix::spawn(async move {
            let _ = agent.remove_source(&name).await;
            let _ = agent.remove_sink(&name).await;
            let _ = agent.remove_channel(&name).await;
        });
    }
}

async fn start(agent: &Agent, tenant: &str, command: &Exec) -> Result<HttpResponse, AgentError> {
    let (sink, deliveries) = sink::stream();
    agent.add_channel(tenant, Memory::new().byte_capacity(1 << 20)).await?;
    let job = Job { agent: agent.clone(), name: tenant.to_owned() };
    agent.add_sink(tenant, sink, tenant).await?;
    agent.add_source(tenant, command.clone().env("TENANT", tenant), tenant).await?;

    // actix-web asks for the next chunk when the caller has read enough, which paces the job.
    let output = deliveries.take_until(agent.finished(tenant)).map(|delivery| {
        let lines =
            Vec::from_iter(delivery.iter().flat_map(|event| [event.body(), b"\n"])).concat();
        delivery.ack();
        Ok(lines.into())
    });
    let last_line = stream::once(async move {
        let exit = job.agent.finished(&job.name).await?.exit.ok_or("no command has run")?;
        drop(job);
        Ok::<_, BoxError>(format!("ended with {exit}\n").into())
    });
    Ok(HttpResponse::Ok()
        .streaming(output.chain(last_line).map(|it| it.map_err(std::io::Error::other))))
}

#[post("/jobs/{tenant}")]
async fn run(
    tenant: web::Path<String>,
    agent: web::Data<Agent>,
    command: web::Data<Exec>,
) -> HttpResponse {
    start(&agent, &tenant, &command).await.unwrap_or_else(|error| match error {
        AgentError::DuplicateName { .. } => HttpResponse::Conflict().body("a job is running\n"),
        error => HttpResponse::InternalServerError().body(error.to_string()),
    })
}

#[actix_web::main]
async fn main() -> Result<(), BoxError> {
    let [_, port, command] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: job_runner PORT COMMAND".into());
    };
    let agent = Agent::builder().start().await?;
    let (shared, command) = (web::Data::new(agent.clone()), web::Data::new(Exec::shell(command)));
    let app = move || App::new().app_data(shared.clone()).app_data(command.clone()).service(run);
    let server = HttpServer::new(app).shutdown_timeout(1).bind(("127.0.0.1", port.parse()?))?;
    println!("listening on http://{}/jobs", server.addrs()[0]);

    server.run().await?;
    println!("{}", agent.shutdown().await);
    Ok(())
}
