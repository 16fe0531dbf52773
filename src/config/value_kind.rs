//! The language that a key's value is written in, and the slips that change its meaning.

use std::collections::BTreeSet;

use super::setting::split_component;

/// What reads a value. It follows from the key's name, so that it holds for registered types too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ValueKind {
    #[default]
    Text,
    Regex,
    /// A regular expression or a glob for the names of files.
    FileNames,
    /// What replaces a match. `${name}` in it is a group.
    Replacement,
    Command,
}

/// A backslash that escaped nothing, and that the `.properties` grammar therefore dropped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LostBackslash {
    /// The character after it.
    pub(super) escaped: char,
    /// Whether it stood at the start of the value or of a file's name.
    pub(super) is_first: bool,
}

impl ValueKind {
    pub(super) fn of(key: &str) -> Self {
        let name = split_component(key).map_or("", |(_, name)| name).to_ascii_lowercase();
        match name.rsplit('.').next().unwrap_or_default() {
            _ if name.starts_with("filegroups.") => Self::FileNames,
            _ if name.split('.').any(|part| part.ends_with("args")) => Self::Command,
            "includepattern" | "ignorepattern" | "exclude" => Self::FileNames,
            "replacestring" | "replace" => Self::Replacement,
            "command" => Self::Command,
            "matching" | "search" | "fromlistseparator" => Self::Regex,
            last if last.ends_with("regex") || last.ends_with("pattern") => Self::Regex,
            _ => Self::Text,
        }
    }

    /// Why `text` cannot mean what its author meant, and what to write instead.
    pub(super) fn slip(
        self,
        text: &str,
        lost: &BTreeSet<LostBackslash>,
    ) -> Option<(String, &'static str)> {
        if let Some(lost) = lost.iter().find(|lost| self.needs(**lost, text)) {
            let escaped = lost.escaped;
            let message = format!("a single backslash is dropped, so `\\{escaped}` is `{escaped}`");
            return Some((message, "write `\\\\` for a backslash"));
        }
        (self == Self::Regex && text.contains('\u{8}')).then(|| {
            let message = "this pattern has a backspace, which is what `\\b` in double quotes is";
            (message.to_owned(), "put the pattern in single quotes; `\\x08` matches a backspace")
        })
    }

    /// Whether a `.properties` value is a pattern that ends in what was meant as a comment.
    pub(super) fn swallows_comment(self, text: &str) -> bool {
        self == Self::Regex && text.contains(" # ") && !text.contains("(?x")
    }

    fn needs(self, LostBackslash { escaped, is_first }: LostBackslash, text: &str) -> bool {
        match (self, escaped) {
            (Self::Text, _) => false,
            _ if escaped.is_ascii_alphanumeric() => true,
            (Self::Command, _) => false,
            (Self::Replacement, _) => escaped == '$',
            // `.*\.log` is in many a Flume config, and `.*.log` still finds those files.
            (Self::FileNames, '.') => is_first,
            (_, '-') => text.contains('['),
            _ => ".*+?()[]{}|^$".contains(escaped),
        }
    }
}
