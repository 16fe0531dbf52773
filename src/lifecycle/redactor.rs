//! Keeps what a config took from variables out of a component's messages.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

/// A shorter text occurs in too many messages by chance.
const MIN_BYTES: usize = 4;
/// A shorter text is replaced only where it is a whole word, so `prod` leaves `producer` alone.
const MIN_BYTES_INSIDE_WORDS: usize = 7;

/// Replaces each secret by the variable that it came from, such as `${env:TOKEN}`.
#[derive(Clone, Default, Hash)]
pub(crate) struct Redactor(Arc<[(String, String)]>);

impl Redactor {
    /// Takes pairs of a secret and what to show in its place.
    pub(crate) fn new<'a>(secrets: impl IntoIterator<Item = &'a (String, String)>) -> Self {
        let mut forms = Vec::new();
        for (secret, variable) in secrets {
            // A message may quote the text with escapes, or hold one word of a command.
            let whole = [secret.clone(), secret.escape_debug().to_string()];
            let texts = whole.into_iter().chain(secret.split_whitespace().map(str::to_owned));
            forms.extend(texts.filter(|it| it.len() >= MIN_BYTES).map(|it| (it, variable.clone())));
        }
        Self::of_forms(forms)
    }

    /// Hides the secrets of both.
    pub(super) fn and(&self, other: &Self) -> Self {
        Self::of_forms([&*self.0, &*other.0].concat())
    }

    /// Longer texts come first, so that a secret is not replaced in parts.
    fn of_forms(mut forms: Vec<(String, String)>) -> Self {
        forms.sort_by(|a, b| (Reverse(a.0.len()), a).cmp(&(Reverse(b.0.len()), b)));
        forms.dedup();
        Self(forms.into())
    }

    pub(crate) fn redact(&self, message: impl fmt::Display) -> String {
        let message = message.to_string();
        if !self.0.iter().any(|(secret, _)| message.contains(secret)) {
            return message;
        }
        let mut redacted = String::new();
        let mut at = 0;
        while let Some(next) = message[at..].chars().next() {
            let (before, rest) = message.split_at(at);
            match self.0.iter().find(|(secret, _)| begins(rest, secret, before)) {
                Some((secret, variable)) => {
                    redacted.push_str(variable);
                    at += secret.len();
                }
                None => {
                    redacted.push(next);
                    at += next.len_utf8();
                }
            }
        }
        redacted
    }
}

/// Whether `text`, which follows `before` in a message, begins with `secret`.
fn begins(text: &str, secret: &str, before: &str) -> bool {
    text.strip_prefix(secret).is_some_and(|after| {
        secret.len() >= MIN_BYTES_INSIDE_WORDS
            || !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric)
    })
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}
