//! Runs two agents under seeded faults, and audits every event. `docs/soak.md` is its manual.

#![cfg(all(target_os = "linux", feature = "default"))]
#![allow(clippy::unwrap_used, unreachable_pub)]

mod agent;
mod audit;
mod broker;
mod config;
mod coprocesses;
mod event;
mod faults;
mod feeds;
mod layout;
mod log;
mod outputs;
mod resources;
mod rig;
#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use faults::Plan;
use rig::Rig;

/// Set for the copy of this program that runs in the namespaces.
const INSIDE: &str = "SOAK_INSIDE";

#[test]
#[ignore = "takes a minute, and needs `ip` and the right to make namespaces"]
fn agents_keep_their_promises_under_faults() {
    if env::var_os(INSIDE).is_some() { soak() } else { run_in_namespaces() }
}

/// Runs the test again with its own mounts, ports and processes, which all end with it.
fn run_in_namespaces() {
    let parent = env::var_os("SOAK_DIR").map_or_else(env::temp_dir, PathBuf::from);
    fs::create_dir_all(&parent).unwrap();
    let folder = tempfile::Builder::new().prefix("soak-").tempdir_in(parent).unwrap();
    let binary = env::var_os("SOAK_BINARY").unwrap_or(env!("CARGO_BIN_EXE_flumix").into());
    let status = Command::new("setpriv")
        .args(["--pdeathsig", "KILL", "unshare", "--map-root-user", "--mount", "--net", "--pid"])
        .args(["--mount-proc", "--kill-child"])
        // The shell stays as PID 1, and reaps the orphans of a killed agent.
        .args(["sh", "-c", "ip link set lo up && \"$@\"; exit", "sh"])
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "--quiet", "agents_keep_their_promises_under_faults"])
        .env(INSIDE, "1")
        .env("SOAK_BINARY", fs::canonicalize(binary).unwrap())
        .current_dir(&folder)
        .status()
        .unwrap();
    assert!(status.success(), "the soak failed; its files are in {:?}", folder.keep());
}

fn soak() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seconds, seed) = (number("SOAK_SECONDS", 60), number("SOAK_SEED", 1));
    println!("soaking for {seconds} s with seed {seed}");
    let mut rig = Rig::start(seed);
    let mut plan = Plan::new(seed, Duration::from_secs(seconds));
    let (begun, mut minutes) = (Instant::now(), 0);
    while let Some(round) = plan.next_round(begun.elapsed()) {
        round.inject(&mut rig);
        rig.settle();
        if begun.elapsed().as_secs() / 60 > minutes {
            minutes = begun.elapsed().as_secs() / 60;
            println!("{minutes:>3} min: {}", rig.progress());
        }
    }
    rig.finish();
}
