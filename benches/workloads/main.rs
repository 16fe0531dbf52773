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
mod durable;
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
    if std::env::args().nth(1).is_some_and(|word| word == "agent") {
        return host::run();
    }
    let bench = Bench::from_arguments();
    flumix::process::raise_descriptor_limit();
    baselines::run(&bench);
    grid::run(&bench);
    latency::run(&bench);
    scale::run(&bench);
    processing::run(&bench);
    nginx::run(&bench);
    batch_size::run(&bench);
    multiline::run(&bench);
    durable::run(&bench);
    network::run(&bench);
    flume::run(&bench);
    stores::run(&bench);
    #[cfg(feature = "kafka")]
    kafka::run(&bench);
    library::run(&bench);
    admin::run(&bench);
}
