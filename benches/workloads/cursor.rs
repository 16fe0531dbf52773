//! What a cursor costs the exec source. The target is under 15%.

use crate::harness::input::{FULL_SIZE, USUAL, log_lines};
use crate::harness::{Bench, CAT, Course, Entrant, MEMORY, ON_DISK, ONE_FILE, flow};
use crate::processing::as_json;

const CURSORS: [(&str, &str); 5] = [
    ("no cursor", ""),
    ("cursor.regex", r#"cursor.regex = "id":(\\d+)"#),
    ("cursor.jsonField", "cursor.jsonField = id"),
    ("a count of lines", "cursor.count = lines"),
    ("a count of bytes", "cursor.count = bytes"),
];

pub fn run(bench: &Bench) {
    let mut races = vec![("cursor, memory channel", MEMORY), ("cursor, file channel", ON_DISK)];
    races.retain(|(title, _)| bench.wants(title));
    if races.is_empty() {
        return;
    }
    let objects = as_json(&log_lines(USUAL, FULL_SIZE * 2 / 3));
    bench.provide("in", &objects);
    for (title, channel) in races {
        let entrants = CURSORS.map(|(name, cursor)| {
            Entrant::flumix(name, flow(&format!("{CAT}\n{cursor}"), channel, ONE_FILE))
        });
        bench.race(title, &Course::copy_of(&objects), entrants.into());
    }
}
