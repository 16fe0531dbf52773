//! Draws the baselines as an SVG bar chart.

use crate::harness::Lap;

const ROW: usize = 19;
const GAP: usize = 12;
const TOP: usize = 38;
const BARS_LEFT: f64 = 170.0;
const LONGEST_BAR: f64 = 480.0;

/// A group of bars for each workload: the plain tool, flumix, and then the peers.
pub fn bars(workloads: &[(&str, Vec<(String, Lap)>)]) -> String {
    let laps = workloads.iter().flat_map(|(_, laps)| laps);
    let fastest = laps.map(|(_, lap)| lap.megabytes_per_second).fold(1.0, f64::max);
    let (mut shapes, mut top) = (String::new(), TOP);
    for (workload, laps) in workloads {
        shapes += &label(12.0, top, r#"font-weight="bold""#, workload);
        for (place, (entrant, lap)) in laps.iter().enumerate() {
            let rate = lap.megabytes_per_second;
            let width = (rate / fastest * LONGEST_BAR).max(1.0);
            let colour = ["#c9ced6", "#0b6bcb", "#e08a1e"][place.min(2)];
            shapes += &label(BARS_LEFT - 8.0, top, r#"text-anchor="end""#, entrant);
            shapes += &format!(
                "<rect x=\"{BARS_LEFT}\" y=\"{top}\" width=\"{width:.0}\" height=\"15\" fill=\"{colour}\"/>\n"
            );
            shapes += &label(BARS_LEFT + width + 6.0, top, "", &format!("{rate:.0}"));
            top += ROW;
        }
        top += GAP;
    }
    let title =
        label(12.0, 10, "", "Input MB/s on two cores. Grey is a plain tool on the same bytes.");
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"700\" height=\"{top}\" \
         font-family=\"sans-serif\" font-size=\"13\" fill=\"#1f2328\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{title}{shapes}</svg>\n"
    )
}

fn label(left: f64, top: usize, style: &str, text: &str) -> String {
    format!("<text x=\"{left:.0}\" y=\"{}\" {style}>{text}</text>\n", top + 12)
}
