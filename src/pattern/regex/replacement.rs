//! The text that takes the place of a match.

use super::{Captures, Pattern, PatternError};

/// A replacement in Java's syntax: `$1` and `${name}` are groups, and a backslash quotes.
#[derive(Clone, Debug)]
pub(crate) struct Replacement {
    /// Each group, after the text that precedes it.
    groups: Vec<(String, usize)>,
    tail: String,
}

impl Replacement {
    pub(crate) fn new(text: &str, pattern: &Pattern) -> Result<Self, PatternError> {
        let mut groups = Vec::new();
        let mut tail = String::new();
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            let rest = chars.as_str();
            let error = |problem: String| {
                PatternError::new(problem, text[..text.len() - rest.len()].chars().count())
            };
            match c {
                '\\' => tail.push(chars.next().ok_or_else(|| {
                    error(r"`\` has nothing to quote; write `\\` for the character".into())
                })?),
                '$' => {
                    let (group, rest) = reference(rest, pattern).map_err(error)?;
                    groups.push((std::mem::take(&mut tail), group));
                    chars = rest.chars();
                }
                c => tail.push(c),
            }
        }
        Ok(Self { groups, tail })
    }

    pub(super) fn expand(&self, text: &[u8], captures: Captures<'_>, out: &mut Vec<u8>) {
        for (before, group) in &self.groups {
            out.extend_from_slice(before.as_bytes());
            out.extend_from_slice(&text[captures.get(*group).unwrap_or_default()]);
        }
        out.extend_from_slice(self.tail.as_bytes());
    }
}

/// Reads what follows a `$`, and gives the group and the remaining text.
fn reference<'a>(text: &'a str, pattern: &Pattern) -> Result<(usize, &'a str), String> {
    if let Some((name, rest)) = text.strip_prefix('{').and_then(|text| text.split_once('}')) {
        let group = pattern.group_named(name).map(|group| (group, rest));
        return group.ok_or_else(|| format!("the pattern has no group named `{name}`"));
    }
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    if digits == 0 {
        return Err(r"`$` must begin `$1` or `${name}`; write `\$` for the character".into());
    }
    // Digits belong to the number for as long as there is such a group.
    (1..=digits)
        .map_while(|end| Some((text[..end].parse().ok()?, &text[end..])))
        .take_while(|(group, _)| *group <= pattern.group_count())
        .last()
        .ok_or_else(|| format!("the pattern has no group {}", &text[..1]))
}
