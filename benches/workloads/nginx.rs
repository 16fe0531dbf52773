//! One source whose `regex_extractor` parses access logs, which costs more than all else it does.

use std::io::Write;

use fastrand::Rng;

use crate::harness::input::FULL_SIZE;
use crate::harness::{Bench, Course, Entrant, TAIL, to_file};

/// Names another build of flumix, which then comes first in the table.
const REFERENCE_BINARY: &str = "FLUMIX_BENCH_REFERENCE";

const COMBINED_FORMAT: &str =
    r#"^(\\S+) \\S+ (\\S+) \\[([^\\]]+)\\] "(\\S+) (\\S+) [^"]*" (\\d+) (\\d+) "[^"]*" "([^"]*)"$"#;
const FIELDS: [&str; 8] = ["client", "user", "time", "method", "path", "status", "size", "agent"];

pub fn run(bench: &Bench) {
    let title = "nginx, regex_extractor";
    if !bench.wants(title) {
        return;
    }
    let text = access_log(FULL_SIZE);
    bench.provide("in", &text);
    let config = to_file(&format!("{TAIL}\n{}", extractor()));
    let mut entrants = Vec::new();
    if let Some(binary) = std::env::var_os(REFERENCE_BINARY) {
        let binary = std::fs::canonicalize(binary).expect(REFERENCE_BINARY);
        let use_it = format!("FLUMIX='{}'", binary.display());
        entrants.push(Entrant::flumix("reference build", config.clone()).prepared_by(&use_it));
    }
    entrants.push(Entrant::flumix("flumix", config));
    entrants.push(Entrant::flumix("flumix, no interceptor", to_file(TAIL)));
    bench.race(title, &Course::copy_of(&text), entrants);
}

/// The extractor, and a filter on its last header, so that only parsed lines reach the output.
fn extractor() -> String {
    let names = FIELDS.map(|field| format!("interceptors.i.serializers.{field}.name = {field}\n"));
    format!(
        "interceptors = i f
        interceptors.i.type = regex_extractor
        interceptors.i.regex = {COMBINED_FORMAT}
        interceptors.i.serializers = {}
        {}
        interceptors.f.type = header_filter
        interceptors.f.header = agent",
        FIELDS.join(" "),
        names.concat()
    )
}

/// At least `bytes` bytes of seeded lines in nginx's combined format, of about 135 bytes each.
fn access_log(bytes: usize) -> Vec<u8> {
    const METHODS: [&str; 4] = ["GET", "GET", "GET", "POST"];
    const PATHS: [&str; 4] = ["/api/v1/orders", "/static/img", "/users", "/search/results"];
    const STATUSES: [u16; 6] = [200, 200, 200, 304, 404, 502];
    const AGENTS: [&str; 3] = [
        "curl/8.5.0",
        "Mozilla/5.0 (X11; Linux x86_64) Firefox/128.0",
        "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5) Safari/604.1",
    ];
    let (mut rng, mut text) = (Rng::with_seed(7), Vec::with_capacity(bytes + 256));
    for number in 0_u64.. {
        if text.len() >= bytes {
            break;
        }
        let second = number / 1000;
        let (hour, minute, second) = (second / 3600 % 24, second / 60 % 60, second % 60);
        let (method, path) = (rng.choice(METHODS).unwrap(), rng.choice(PATHS).unwrap());
        let (status, agent) = (rng.choice(STATUSES).unwrap(), rng.choice(AGENTS).unwrap());
        let (network, host, size) = (rng.u8(..), rng.u8(..), rng.u16(..));
        write!(text, "10.0.{network}.{host} - - ").unwrap();
        write!(text, "[05/Mar/2026:{hour:02}:{minute:02}:{second:02} +0000] ").unwrap();
        writeln!(text, r#""{method} {path}/{number} HTTP/1.1" {status} {size} "-" "{agent}""#)
            .unwrap();
    }
    text
}
