//! Groups the events of a batch by the expansion of a template, such as their path.

use std::collections::HashMap;
use std::ops::Range;

use crate::event::Batch;
use crate::pattern::Template;

/// Each distinct expansion of `template` in `batch`, with its events in their order.
pub(super) fn by_expansion(
    template: &mut Template,
    batch: &Batch,
    now_ms: i64,
) -> Vec<(String, Batch)> {
    let mut runs: HashMap<String, Vec<Range<usize>>> = HashMap::new();
    let mut text = String::new();
    let mut start = 0;
    let all_alike = template.is_constant() || batch.shares_headers();
    while let Some(first) = batch.get(start) {
        text.clear();
        template.expand(first, now_ms, &mut text);
        let differs = |index: &usize| {
            batch.get(*index).is_some_and(|event| !template.repeats(first, event, now_ms))
        };
        let end = if all_alike { None } else { (start + 1..batch.len()).find(differs) };
        let run = start..end.unwrap_or(batch.len());
        start = run.end;
        match runs.get_mut(&text) {
            Some(earlier) => earlier.push(run),
            None => {
                runs.insert(text.clone(), vec![run]);
            }
        }
    }
    let mut runs = Vec::from_iter(runs);
    runs.sort_unstable_by_key(|(_, runs)| runs[0].start);
    let gather = |runs: Vec<Range<usize>>| match &runs[..] {
        [run] => {
            let mut events = batch.clone().split_to(run.end);
            let _before = events.split_to(run.start);
            events
        }
        _ => batch.select(&Vec::from_iter(runs.into_iter().flatten())),
    };
    runs.into_iter().map(|(text, runs)| (text, gather(runs))).collect()
}
