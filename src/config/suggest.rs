//! Finds the name that a misspelt one was meant to be, for "did you mean".

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let word = fold(word);
    let limit = (word.len() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .map(|candidate| (fold(candidate), candidate))
        .filter(|(folded, _)| folded.len().abs_diff(word.len()) <= limit)
        .map(|(folded, candidate)| (strsim::osa_distance(&word, &folded), candidate))
        .filter(|&(distance, _)| distance <= limit)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

/// Like [`nearest`] for dotted keys, where a prefix may also be missing or extra.
pub(super) fn nearest_key<'a>(key: &str, asked: &'a [String]) -> Option<&'a str> {
    let last = |key: &str| fold(key.rsplit('.').next().unwrap_or(key));
    let is_above = |other: &str| format!("{key}.").starts_with(&format!("{other}."));
    let others = || asked.iter().map(String::as_str).filter(|other| !is_above(other));
    nearest(key, others()).or_else(|| others().find(|other| last(other) == last(key)))
}

/// A name without its letter case, `-` and `_`.
pub(super) fn fold(name: &str) -> String {
    name.replace(['-', '_'], "").to_lowercase()
}

/// Help for a `word` that is none of `choices`.
pub(super) fn choice<'a>(word: &str, choices: impl Iterator<Item = &'a str> + Clone) -> String {
    nearest(word, choices.clone())
        .map_or_else(|| format!("the choices are {}", list(choices)), did_you_mean)
}

pub(super) fn did_you_mean(name: &str) -> String {
    format!("did you mean `{name}`?")
}

pub(super) fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}
