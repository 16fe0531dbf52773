//! A model of a command that is cut off at random bytes, and resumes in each of the known ways.

use fastrand::Rng;

use super::position::{Finder, Position, Rule, Tracker};
use crate::codec::{Flush, Framing, JsonFields, LineSettings, is_continued};
use crate::config;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    /// It prints the lines after its cursor, and no two share one.
    After,
    /// It prints the lines from its cursor on.
    From,
    /// It prints the lines after its cursor, which several share.
    StepBack,
    Lines,
    Bytes,
}

/// Each line, with the cursor that it has or that the line before it has.
fn history(style: Style, rng: &mut Rng) -> Vec<(u32, String)> {
    let mut id = 0;
    let line = |number: u32| {
        let is_bare = number > 0 && style == Style::From && rng.u8(..4) == 0;
        if is_bare {
            return (id, format!("more {number}\n"));
        }
        id += u32::from(style == Style::After || rng.bool());
        let is_counted = matches!(style, Style::Lines | Style::Bytes);
        let padding = if is_counted && rng.u8(..5) == 0 { rng.usize(..200) } else { 0 };
        (id, format!("{{\"id\":{id},\"n\":{number}}}{}\n", " ".repeat(padding)))
    };
    (0..60).map(line).collect()
}

fn print(style: Style, history: &[(u32, String)], cursor: Option<&str>) -> Vec<u8> {
    let cursor: Option<usize> = cursor.map(|cursor| cursor.parse().unwrap());
    let lines = history.iter().enumerate().filter(|(index, (id, _))| match (style, cursor) {
        (Style::Bytes, _) | (_, None) => true,
        (Style::After | Style::StepBack, Some(cursor)) => *id as usize > cursor,
        (Style::From, Some(cursor)) => *id as usize >= cursor,
        (Style::Lines, Some(cursor)) => *index >= cursor,
    });
    let skipped = cursor.filter(|_| style == Style::Bytes).unwrap_or(0);
    lines.flat_map(|(_, (_, line))| line.bytes()).skip(skipped).collect()
}

#[test]
fn runs_that_are_cut_anywhere_add_up_to_the_whole_output() {
    let lines: LineSettings = config::defaults(&[("maxLineLength", "40")]);
    let framing = Framing { lines, output: None, multiline: None };
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let styles = [Style::After, Style::From, Style::StepBack, Style::Lines, Style::Bytes];
        let style = styles[seed as usize % styles.len()];
        let finder = Finder::Json(JsonFields::new(vec!["id".into()]));
        let rule = match style {
            Style::Lines => Rule::Lines,
            Style::Bytes => Rule::Bytes,
            _ => Rule::Text { finder, allows_dash: true },
        };
        let (history, step_back) = (history(style, rng), style == Style::StepBack);
        let (mut position, mut delivered) = (Position::default(), Vec::new());
        for run in 0..=20 {
            let mut output = print(style, &history, position.resume_from(step_back));
            output.truncate(if run < 20 { rng.usize(..250) } else { usize::MAX });
            let mut tracker = Tracker::new(rule.clone(), position.clone(), step_back);
            let mut framer = framing.framer();
            for read in output.chunks(rng.usize(1..200)) {
                framer.buffer().extend_from_slice(read);
                let frames = framer.split_frames(Flush::Nothing);
                let opening = tracker.open(&frames.batch);
                assert!(opening.unplaced.is_empty() && !opening.may_have_gap, "seed {seed}");
                if opening.first_new() < frames.batch.len() {
                    tracker.advance(&frames, opening.first_new()..frames.batch.len());
                    position = tracker.position().clone();
                }
                for event in frames.batch.iter().skip(opening.first_new()) {
                    delivered.extend_from_slice(event.body());
                    delivered.extend((!is_continued(event)).then_some(b'\n'));
                }
            }
        }
        let whole = String::from_utf8(print(style, &history, None));
        assert_eq!(String::from_utf8(delivered), whole, "seed {seed}, {style:?}");
    }
}
