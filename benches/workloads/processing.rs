//! What interceptors and selectors cost.

use std::io::Write;

use crate::input::{FULL_SIZE, USUAL, log_lines};
use crate::race::{Bench, Course, Entrant};

/// The source, which reads `../in`.
const SOURCE: &str =
    "a.sources.r.type = TAILDIR\na.sources.r.filegroups = g\na.sources.r.filegroups.g = ../in\n";

const FILTER: &str = "(WARN|ERROR) .*(retry|replica)";
const CONSTANT: &str = "= t h s;.t.type = timestamp;.h.type = host;.s.type = static";
const REGEX: &str = r"= i;.i.type = regex_extractor;.i.regex = ^\\S+ (\\w+) (\\S+);.i.serializers = a b;.i.serializers.a.name = level;.i.serializers.b.name = module";
const JSON: &str = "= i f;.i.type = json_extractor;.i.fields = level user.id";
/// Lets through only the events from which `level` was extracted, so that the output shows it.
const NEEDS_LEVEL: &str = ";= i f;.f.type = header_filter;.f.header = level";
const FAN_OUT: &str = "
a.channels = c d e
a.sources.r.channels = c d e
a.channels.d.type = memory
a.channels.e.type = memory
a.sinks = k l m
a.sinks.l.type = null
a.sinks.l.channel = d
a.sinks.m.type = null
a.sinks.m.channel = e
";

/// `settings` are what follows `interceptors` in each line, separated by semicolons.
fn intercepting(name: &str, settings: &str) -> Entrant<'static> {
    let lines = settings.split(';').map(|line| format!("a.sources.r.interceptors{line}\n"));
    Entrant::flumix(name, &format!("{SOURCE}{}", lines.collect::<String>()))
}

pub fn run(bench: &Bench) {
    let [filter, headers, json] = ["processing, filter", "processing, headers", "processing, JSON"];
    if ![filter, headers, json].iter().any(|title| bench.wants(title)) {
        return;
    }
    let text = log_lines(USUAL, FULL_SIZE);
    let lines = || str::from_utf8(&text).unwrap().split_inclusive('\n');
    let plain = || Entrant::flumix("flumix, no interceptor", SOURCE);
    bench.provide("in", &text);
    if bench.wants(filter) {
        let is_kept = |line: &&str| {
            let rest = line.split_once("WARN ").or(line.split_once("ERROR "));
            rest.is_some_and(|(_, rest)| rest.contains("retry") || rest.contains("replica"))
        };
        let kept: String = lines().filter(is_kept).collect();
        let entrants = vec![
            Entrant::tool("grep -E", &format!("grep -E '{FILTER}' ../in > out/kept")),
            intercepting(
                "regex_filter",
                &format!("= i;.i.type = regex_filter;.i.regex = {FILTER}"),
            ),
        ];
        bench.race(
            filter,
            &Course { expected: kept.as_bytes(), ..Course::copy_of(&text) },
            entrants,
        );
    }
    if bench.wants(headers) {
        let entrants = vec![
            plain(),
            intercepting("timestamp, host and static", CONSTANT),
            Entrant::flumix("fan-out to three channels", &format!("{SOURCE}{FAN_OUT}")),
            intercepting("regex_extractor, two groups", &format!("{REGEX}{NEEDS_LEVEL}")),
        ];
        bench.race(headers, &Course::copy_of(&text), entrants);
    }
    if bench.wants(json) {
        let mut objects = Vec::new();
        for line in lines().take(1_400_000) {
            let words: Vec<_> = line.trim_end().splitn(6, ' ').collect();
            let [time, level, module, id, user, message] = words[..] else { panic!("{line}") };
            let (id, user) = (&id[3..], &user[5..]);
            write!(objects, r#"{{"time":"{time}","level":"{level}","module":"{module}","#).unwrap();
            writeln!(objects, r#""id":{id},"user":{{"id":"{user}"}},"message":"{message}"}}"#)
                .unwrap();
        }
        bench.provide("in", &objects);
        let extract = intercepting("json_extractor, two fields", &format!("{JSON}{NEEDS_LEVEL}"));
        bench.race(json, &Course::copy_of(&objects), vec![plain(), extract]);
    }
}
