//! What interceptors and selectors cost.

use std::io::Write;

use crate::harness::input::{FULL_SIZE, USUAL, log_lines};
use crate::harness::{Bench, Course, Entrant, TAIL, to_file};

const CONSTANT_HEADERS: &str = "
interceptors = t h s
interceptors.t.type = timestamp
interceptors.h.type = host
interceptors.s.type = static";

// In `TWO_GROUPS` and `TWO_FIELDS`, the filter `f` passes only events that got the header `level`,
// so complete output proves that the extractor worked.
pub const TWO_GROUPS: &str = r"
interceptors = i f
interceptors.i.type = regex_extractor
interceptors.i.regex = ^\\S+ (\\w+) (\\S+)
interceptors.i.serializers = a b
interceptors.i.serializers.a.name = level
interceptors.i.serializers.b.name = module
interceptors.f.type = header_filter
interceptors.f.header = level";

const TWO_FIELDS: &str = "
interceptors = i f
interceptors.i.type = json_extractor
interceptors.i.fields = level user.id
interceptors.f.type = header_filter
interceptors.f.header = level";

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

fn tailing(name: &str, settings: &str) -> Entrant<'static> {
    Entrant::flumix(name, to_file(&format!("{TAIL}{settings}")))
}

pub fn run(bench: &Bench) {
    let [headers, json] = ["processing, headers", "processing, JSON"];
    if bench.wants(headers) {
        let text = log_lines(USUAL, FULL_SIZE);
        bench.provide("in", &text);
        let entrants = vec![
            tailing("no interceptor", ""),
            tailing("timestamp, host and static", CONSTANT_HEADERS),
            Entrant::flumix("fan-out to three channels", to_file(TAIL) + FAN_OUT),
            tailing("regex_extractor, two groups", TWO_GROUPS),
        ];
        bench.race(headers, &Course::copy_of(&text), entrants);
    }
    if bench.wants(json) {
        let objects = as_json(&log_lines(USUAL, FULL_SIZE * 2 / 3));
        bench.provide("in", &objects);
        let entrants =
            vec![tailing("no interceptor", ""), tailing("json_extractor, two fields", TWO_FIELDS)];
        bench.race(json, &Course::copy_of(&objects), entrants);
    }
}

pub fn as_json(text: &[u8]) -> Vec<u8> {
    let mut objects = Vec::new();
    for line in str::from_utf8(text).unwrap().lines() {
        let words: Vec<_> = line.splitn(6, ' ').collect();
        let [time, level, module, id, user, message] = words[..] else { panic!("{line}") };
        let (id, user) = (&id[3..], &user[5..]);
        write!(objects, r#"{{"time":"{time}","level":"{level}","module":"{module}","#).unwrap();
        writeln!(objects, r#""id":{id},"user":{{"id":"{user}"}},"message":"{message}"}}"#).unwrap();
    }
    objects
}
