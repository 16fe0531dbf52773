//! Topic names, and patterns of them.

use crate::config::Validator;

pub(super) const NAME_RULE: &str = "a topic's name has 1 to 249 letters, digits, `.`, `_` and `-`";

pub(super) fn is_topic(name: &str) -> bool {
    (1..250).contains(&name.len())
        && !matches!(name, "." | "..")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

pub(crate) fn check_topic(name: &str, key: &str, validator: &mut Validator<'_>) {
    if !is_topic(name) {
        validator.error(key, NAME_RULE);
    }
}

/// A Java pattern for whole names, in the POSIX syntax that librdkafka matches with.
pub(crate) fn subscription_pattern(java: &str) -> Result<String, String> {
    let refused = |what: &str| format!("Kafka's client cannot match `{what}` in a topic pattern");
    let java = java.replace("(?:", "(");
    let mut posix = String::new();
    let mut chars = java.chars();
    let mut in_class = false;
    let mut depth = 0;
    while let Some(next) = chars.next() {
        let rest = chars.as_str();
        match next {
            '\\' => match (chars.next().unwrap_or(' '), in_class) {
                ('d', true) => posix.push_str("0-9"),
                ('d', false) => posix.push_str("[0-9]"),
                ('w', true) => posix.push_str("A-Za-z0-9_"),
                ('w', false) => posix.push_str("[A-Za-z0-9_]"),
                ('-', true) => posix.push_str("[.-.]"),
                ('.', false) => posix.push_str("\\."),
                (plain @ ('.' | '-' | '_'), _) => posix.push(plain),
                (other, _) => return Err(refused(&format!("\\{other}"))),
            },
            '(' | '*' | '+' | '?' | '}' if !in_class && rest.starts_with(['?', '+']) => {
                return Err(refused(&format!("{next}{}", &rest[..1])));
            }
            '[' | '&' if in_class => return Err(refused("[[")),
            _ => {
                in_class = (in_class || next == '[') && next != ']';
                depth += i32::from(!in_class && next == '(') - i32::from(!in_class && next == ')');
                posix.push(next);
            }
        }
    }
    if in_class || depth != 0 {
        return Err("a bracket in the pattern has no partner".into());
    }
    Ok(format!("^({posix})$"))
}
