//! Runs flumix beside the plain copy of the same bytes, and beside any peer that is installed.
//!
//! `cargo bench` runs every workload, and `cargo bench -- tail` those with `tail` in their names.
//! `FLUMIX_BENCH_RUNS` sets the number of runs, of which the median is shown. `FLUMIX_BENCH_BINARY`
//! names another build of flumix to measure, and `FLUMIX_BENCH_REFERENCE` one to run beside it in
//! the `nginx` workload.

#![allow(clippy::unwrap_used, unreachable_pub)]

mod admin;
mod baselines;
mod batch_size;
mod chart;
mod cursor;
mod durable;
mod exec_step;
mod flume;
mod grid;
mod harness;
mod host;
#[cfg(feature = "kafka")]
mod kafka;
mod latency;
mod library;
mod multiline;
mod network;
mod nginx;
mod peers;
mod processing;
mod scale;
mod stores;
#[path = "../../tests/support/mod.rs"]
mod support;

use harness::Bench;

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("agent") => return host::run(),
        Some(exec_step::ARGUMENT) => return exec_step::pass_events().unwrap(),
        _ => {}
    }
    let bench = Bench::from_arguments();
    flumix::process::raise_descriptor_limit();
    baselines::run(&bench);
    grid::run(&bench);
    latency::run(&bench);
    scale::run(&bench);
    processing::run(&bench);
    exec_step::run(&bench);
    nginx::run(&bench);
    batch_size::run(&bench);
    multiline::run(&bench);
    cursor::run(&bench);
    durable::run(&bench);
    network::run(&bench);
    flume::run(&bench);
    stores::run(&bench);
    #[cfg(feature = "kafka")]
    kafka::run(&bench);
    library::run(&bench);
    admin::run(&bench);
}
