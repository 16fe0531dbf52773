//! A thousand tenants in one agent. The test has its process to itself, so that it can count threads.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

use actix::prelude::*;
use flumix::channel::Memory;
use flumix::source::Exec;
use flumix::{Agent, Batch, DeliveryError, sink};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::mpsc;

const TENANTS: usize = 1000;

/// Passes on each line, with the name of the tenant that it works for.
struct Tenant(String, mpsc::UnboundedSender<(String, Vec<u8>)>);

impl Actor for Tenant {
    type Context = Context<Self>;
}

impl Handler<Batch> for Tenant {
    type Result = Result<(), DeliveryError>;

    fn handle(&mut self, batch: Batch, _: &mut Context<Self>) -> Self::Result {
        for event in batch.iter() {
            self.1.send((self.0.clone(), event.body().to_vec())).unwrap();
        }
        Ok(())
    }
}

fn own_status(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

#[actix::test]
async fn a_thousand_tenants_fit_in_20_threads_and_100_mib() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let agent =
        Agent::builder().stop_timeout(std::time::Duration::from_secs(60)).start().await.unwrap();
    let (lines, mut received) = mpsc::unbounded_channel();
    for number in 0..TENANTS {
        let (name, lines) = (format!("tenant-{number}"), lines.clone());
        let command = Exec::shell("echo $TENANT; exec sleep 600").env("TENANT", &name);
        let tenant = name.clone();
        let sink = sink::actor(move |_, _| Ok(Tenant(tenant.clone(), lines.clone())));
        agent.add_channel(&name, Memory::new()).await.unwrap();
        agent.add_sink(&name, sink, &name).await.unwrap();
        agent.add_source(&name, command, &*name).await.unwrap();
    }
    for _ in 0..TENANTS {
        let (tenant, line) = received.recv().await.unwrap();
        assert_eq!(tenant.as_bytes(), line);
    }

    let (threads, mebibytes) = (own_status("Threads:"), own_status("VmHWM:") >> 10);
    println!("{threads} threads, {mebibytes} MiB");
    assert!(threads <= 20 && mebibytes <= 100);
    let report = agent.shutdown().await;
    assert!(report.delivered == TENANTS as u64 && report.leftovers.is_empty(), "{report}");
}
