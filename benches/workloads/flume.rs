//! An `avro` sink into a Flume collector, beside Flume's own sink. It runs if `flume-ng` is on the
//! `PATH`, as it is under `.ci/servers`.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::harness::input::{USUAL, log_lines};
use crate::harness::{
    Bench, Course, Entrant, MEMORY, ONE_FILE, RUN_AGENT, flow, free_address, is_installed,
    listener, wait_until,
};

const TITLE: &str = "avro into Flume";
const ARGUMENTS: &str = "agent -n a -f config --no-reload-conf -Xmx1g";
/// A put waits for room, so that Flume's `exec` source drops nothing.
const FLUME_CHANNEL: &str =
    "type = memory\ncapacity = 500000\ntransactionCapacity = 1000\nkeep-alive = 60";

pub fn run(bench: &Bench) {
    if !bench.wants(TITLE) || !is_installed("flume-ng") {
        return;
    }
    let input = log_lines(USUAL, 200_000_000);
    bench.provide("in", &input);
    // The clock starts when the sender's source does, so that a JVM's start is left out.
    let script = bench.provide("send", b"touch ../sending; exec cat ../in");
    let sending = script.with_file_name("sending");
    let start_clock = |_: &Path| {
        assert!(wait_until(Duration::from_secs(30), || std::fs::remove_file(&sending).is_ok()));
        Instant::now()
    };
    let run_flume = format!("exec flume-ng {ARGUMENTS}");
    for batch_size in [100, 1000] {
        let senders = [("Flume", &*run_flume, FLUME_CHANNEL), ("flumix", RUN_AGENT, MEMORY)];
        let entrants = senders.map(|(name, command, channel)| {
            let address = free_address();
            let sink = format!("{ONE_FILE}\nsink.batchSize = 1000");
            let collector = flow(&listener("avro", address), FLUME_CHANNEL, &sink);
            let source = "type = exec\ncommand = sh ../send\nbatchSize = 1000\nbatchTimeout = 100";
            let sink = format!(
                "type = avro\nhostname = {}\nport = {}\nbatch-size = {batch_size}",
                address.ip(),
                address.port()
            );
            Entrant::peer(name, "flume-ng", ARGUMENTS, collector)
                .behind_command(address, command, flow(source, channel, &sink))
                .fed_by(start_clock)
        });
        let title = format!("{TITLE}, batch-size {batch_size}");
        bench.race(&title, &Course::copy_of(&input), entrants.into());
    }
}
