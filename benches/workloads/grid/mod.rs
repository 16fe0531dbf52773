//! Every source, channel and sink, through both interfaces, on four kinds of line and with each
//! kind of settings. A row's name is like `grid, binary, TAILDIR source`.

mod feeds;
#[cfg(feature = "kafka")]
mod kafka;
mod pipelines;

use std::cell::LazyCell;

use self::pipelines::{MAX_MEGABYTES, Pipeline};
use crate::harness::input::{LONG, NON_ASCII, SHORT, Shape, USUAL, log_lines};
use crate::harness::{Bench, Lap, flow};

const SHAPES: [Shape; 4] = [USUAL, SHORT, LONG, NON_ASCII];

#[derive(Clone, Copy)]
struct Tuning {
    name: &'static str,
    channel: &'static str,
    batch_size: Option<usize>,
}

/// What many real configs carry from Flume's guide.
const TUTORIAL: &str = "capacity = 1000\ntransactionCapacity = 100";

const TUNINGS: [Tuning; 4] = [
    Tuning {
        name: "tuned",
        channel: "capacity = 100000\ntransactionCapacity = 10000",
        batch_size: Some(10_000),
    },
    Tuning { name: "none", channel: "", batch_size: None },
    Tuning { name: "tutorial", channel: TUTORIAL, batch_size: None },
    Tuning { name: "by 100", channel: TUTORIAL, batch_size: Some(100) },
];

impl Tuning {
    /// The config of one agent, with each `$BATCH` line filled in or left out.
    fn flow(self, source: &str, channel: &str, sink: &str) -> String {
        let config = flow(source, &format!("{channel}\n{}", self.channel), sink);
        match self.batch_size {
            Some(size) => config.replace("$BATCH", &size.to_string()),
            None => config.split_inclusive('\n').filter(|line| !line.contains("$BATCH")).collect(),
        }
    }
}

pub fn run(bench: &Bench) {
    let texts = LazyCell::new(|| SHAPES.map(|shape| log_lines(shape, MAX_MEGABYTES * 1_000_000)));
    for interface in ["binary", "library"] {
        let mut pipelines = pipelines::all();
        pipelines.retain(|pipeline| bench.wants(&format!("grid, {interface}, {}", pipeline.name)));
        if pipelines.is_empty() {
            continue;
        }
        let shapes = SHAPES.map(|shape| shape.name).join(" | ");
        let tunings = TUNINGS.map(|tuning| tuning.name).join(" / ");
        let costs = "CPU s/GB | peak MiB | anonymous MiB";
        println!("\n| grid, {interface}: MB/s, {tunings} | {shapes} | {costs} |");
        println!("|---|--:|--:|--:|--:|--:|--:|--:|");
        for pipeline in &pipelines {
            let cells = std::array::from_fn(|shape| {
                let text = pipeline.input(SHAPES[shape], &texts[shape]);
                measure(bench, pipeline, &text, interface == "library")
            });
            print_row(pipeline.name, &cells);
        }
    }
}

/// The median lap with each tuning.
fn measure(bench: &Bench, pipeline: &Pipeline, text: &[u8], embedded: bool) -> Vec<Lap> {
    bench.provide("in", text);
    let course = (pipeline.course)(text);
    bench.in_turns(&TUNINGS, |&tuning| {
        let entrant = (pipeline.entrant)(tuning, text);
        bench.lap(&if embedded { entrant.embedded() } else { entrant }, &course)
    })
}

/// The CPU time and the memory are those for usual lines.
fn print_row(name: &str, cells: &[Vec<Lap>; 4]) {
    let rates = |laps: &Vec<Lap>| {
        let rates = laps.iter().map(|lap| format!("{:.0}", lap.megabytes_per_second));
        Vec::from_iter(rates).join(" / ")
    };
    let memory =
        |mib: fn(&Lap) -> f64| format!("{:.0} / {:.0}", mib(&cells[0][0]), mib(&cells[0][1]));
    let (peak, anonymous) = (memory(|lap| lap.peak_mib), memory(|lap| lap.anonymous_mib));
    let (rates, cpu) = (cells.each_ref().map(rates), cells[0][1].cpu_seconds_per_gigabyte);
    println!("| {name} | {} | {cpu:.1} | {peak} | {anonymous} |", rates.join(" | "));
}
