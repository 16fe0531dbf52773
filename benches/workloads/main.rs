//! Runs flumix beside the plain copy of the same bytes, and beside any peer that is installed.
//!
//! `cargo bench` runs every workload, and `cargo bench -- exec` those with `exec` in their names.
//! `FLUMIX_BENCH_RUNS` sets the number of runs, of which the median is shown.

#![allow(clippy::unwrap_used, unreachable_pub)]

#[cfg(feature = "http")]
mod admin;
#[cfg(feature = "tail")]
mod durable;
mod exec;
#[cfg(feature = "tail")]
mod files;
mod input;
#[cfg(feature = "kafka")]
mod kafka;
mod library;
mod network;
mod process;
#[cfg(feature = "tail")]
mod processing;
mod race;
mod stores;

use race::Bench;

fn main() {
    let bench = Bench::from_arguments();
    #[cfg(feature = "http")]
    admin::run(&bench);
    exec::run(&bench);
    #[cfg(feature = "tail")]
    files::run(&bench);
    #[cfg(feature = "kafka")]
    kafka::run(&bench);
    library::run(&bench);
    stores::run(&bench);
    #[cfg(feature = "tail")]
    durable::run(&bench);
    #[cfg(feature = "tail")]
    processing::run(&bench);
    network::run(&bench);
}
