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

/// Like [`nearest`] for dotted keys. The mistake may be in the last segment, anywhere, or in the
/// first segment of a key whose rest was never looked up.
pub(super) fn nearest_key(key: &str, asked: &[String]) -> Option<String> {
    let (parent, name) = key.split_at(key.rfind('.').map_or(0, |dot| dot + 1));
    let siblings = others(key, asked).filter_map(|other| other.strip_prefix(parent));
    let sibling = nearest(name, siblings.filter(|name| !name.contains('.')));
    let in_first_segment = || {
        let (first, rest) = key.split_once('.')?;
        let firsts = asked.iter().filter_map(|other| other.split('.').next());
        let meant = nearest(first, firsts).filter(|meant| *meant != first)?;
        Some(format!("{meant}.{rest}"))
    };
    let completes = |other: &&str| {
        other
            .strip_prefix(key)
            .is_some_and(|rest| rest.starts_with(char::is_uppercase) && !rest.contains('.'))
    };
    (sibling.map(|name| format!("{parent}{name}")))
        .or_else(|| nearest(key, others(key, asked)).map(str::to_owned))
        .or_else(in_first_segment)
        .or_else(|| others(key, asked).find(completes).map(str::to_owned))
}

/// The key that `key` would be with another prefix, or with none.
pub(super) fn key_elsewhere<'a>(key: &str, asked: &'a [String]) -> Option<&'a str> {
    let last = |key: &str| fold(key.rsplit('.').next().unwrap_or(key));
    others(key, asked).find(|other| last(other) == last(key))
}

/// The keys in `asked` that are neither `key` nor above it.
fn others<'a>(key: &str, asked: &'a [String]) -> impl Iterator<Item = &'a str> {
    let is_above = move |other: &str| {
        key.strip_prefix(other).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    asked.iter().map(String::as_str).filter(move |other| !is_above(other))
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
