//! Keeps secrets out of diagnostics, and knows which keys are about security.

use super::setting::{COMPONENT_KINDS, split_component};

pub(super) const MASK: &str = "***";

const SECRET: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "jaas",
    "apikey",
    "api_key",
    "api-key",
    "api.key",
    "accesskey",
    "access.key",
    "privatekey",
    "authorization",
    "bearer",
    "user.info",
];

const SECURITY: &[&str] = &[
    "keystore",
    "truststore",
    "kerberos",
    "keytab",
    "principal",
    "encrypt",
    "password",
    "ipfilter",
    "jaas",
    "security",
    "cipher",
    "trust-all",
    "credential",
    "authentic",
    "authoriz",
    "bearer",
];

/// These are short enough to occur inside other words, so they count only at the start of a word.
const SECURITY_ACRONYMS: [&str; 3] = ["ssl", "tls", "sasl"];

/// The part of a key that names the setting: a component may be called anything.
fn setting_name(key: &str) -> &str {
    let of_component = key.split('.').nth(1).is_some_and(|kind| COMPONENT_KINDS.contains(&kind));
    split_component(key).filter(|_| of_component).map_or(key, |(_, name)| name)
}

pub(super) fn is_secret_key(key: &str) -> bool {
    let name = setting_name(key).to_ascii_lowercase();
    name.split('.').any(|part| part == "env" || part == "environment")
        || SECRET.iter().any(|word| name.contains(word))
}

pub(super) fn is_security_key(key: &str) -> bool {
    let name = setting_name(key);
    let lower = name.to_ascii_lowercase();
    let starts_word = |at: usize| {
        !name[..at].ends_with(char::is_alphabetic) || name[at..].starts_with(char::is_uppercase)
    };
    let has_acronym = |word: &&str| lower.match_indices(word).any(|(at, _)| starts_word(at));
    SECURITY.iter().any(|word| lower.contains(word)) || SECURITY_ACRONYMS.iter().any(has_acronym)
}

/// Whether the text only names a variable, and so gives nothing away.
pub(super) fn is_variable(text: &str) -> bool {
    let variable = text.trim().trim_matches('"').strip_prefix("${");
    let name = variable.and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| !name.contains(":-") && !name.contains('}'))
}

/// The value of `key` as a diagnostic may show it.
pub(super) fn mask_written(key: &str, written: &str) -> String {
    if written.is_empty() || is_variable(written) {
        written.to_owned()
    } else if is_secret_key(key) {
        MASK.to_owned()
    } else {
        mask(written)
    }
}

/// Hides the credentials of URLs, and whatever follows a word such as `password`.
pub(super) fn mask(value: &str) -> String {
    let value = mask_urls(value);
    let lower = value.to_ascii_lowercase();
    let ends = SECRET.iter().filter_map(|word| Some(lower.find(word)? + word.len()));
    match ends.min().and_then(|end| Some(end + value[end..].find(['=', ':', ' ', '\t', ','])?)) {
        Some(separator) => format!("{}{MASK}", &value[..=separator]),
        None => value,
    }
}

fn mask_urls(text: &str) -> String {
    // The mask runs up to the word's last `@`, since the keys in an S3 URL may hold slashes.
    let mask_word = |word: &str| match (word.find("://"), word.rfind('@')) {
        (Some(scheme), Some(at)) if scheme < at => {
            format!("{}://{MASK}{}", &word[..scheme], &word[at..])
        }
        _ => word.to_owned(),
    };
    text.split_inclusive(' ').map(mask_word).collect()
}

/// Removes the `hidden` texts from a message, whoever wrote it.
pub(super) fn scrub(mut message: String, hidden: &[String]) -> String {
    for secret in hidden {
        // A very short text also occurs by chance, so it is hidden only where it is quoted.
        if secret.len() >= 4 {
            message = message.replace(secret, MASK);
            message = message.replace(&secret.escape_debug().to_string(), MASK);
        }
        for word in secret.split_whitespace() {
            for quote in ['`', '"'] {
                message = message.replace(&format!("{quote}{word}{quote}"), MASK);
            }
        }
    }
    mask_urls(&message)
}
