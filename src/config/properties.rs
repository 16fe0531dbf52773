//! Java's `.properties` grammar. As in Flume, keys and values are trimmed, but a blank that is
//! written as an escape stays in a value.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::setting::{Document, Origin, Setting, Value};
use super::value_kind::LostBackslash;
use super::{Report, Severity};

/// The blanks of Java's grammar, and the no-break space that comes with text copied from a web
/// page.
const BLANKS: [char; 4] = [' ', '\t', '\x0c', '\u{a0}'];

pub(super) fn parse(text: &str, document: &Arc<Document>, report: &mut Report) -> Vec<Setting> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches(BLANKS)).zip(1..);
    let mut settings = Vec::new();
    while let Some((first, number)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut logical = String::new();
        let mut line = first;
        while let Some(continued) = without_continuation(line) {
            logical.push_str(continued);
            line = lines.next().map_or("", |(next, _)| next);
        }
        logical.push_str(line);

        let (key, value) = split(without_trailing_blanks(&logical));
        let (head, tail) = first.split_at(first.len() - split(first).1.len());
        let origin = Origin {
            document: document.clone(),
            line: Some(number),
            head: head.to_owned(),
            tail: tail.to_owned(),
        };
        if let (Some((key, _)), Some((value, lost_backslashes))) = (unescape(key), unescape(value))
        {
            let setting = Setting::new(trim(&key).into(), Value::Text(value), origin);
            settings.push(Setting { lost_backslashes, ..setting });
        } else {
            let setting = Setting::new(key.to_owned(), Value::Table, origin);
            let message = "`\\u` must be followed by the four hex digits of a character";
            report
                .add(setting.problem(Severity::Error, message))
                .help("write `\\\\` for a backslash");
        }
    }
    settings
}

pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

/// Trims trailing blanks, except for one that is escaped.
fn without_trailing_blanks(line: &str) -> &str {
    let trimmed = line.trim_end_matches(|c| c <= ' ' || BLANKS.contains(&c));
    let escaped = without_continuation(trimmed).and(line[trimmed.len()..].chars().next());
    &line[..trimmed.len() + escaped.map_or(0, char::len_utf8)]
}

fn without_continuation(line: &str) -> Option<&str> {
    let backslashes = line.bytes().rev().take_while(|&byte| byte == b'\\').count();
    (backslashes % 2 == 1).then(|| &line[..line.len() - 1])
}

/// Splits a line into its key and value, both still escaped.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c| {
        let ends_key = !escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        escaped = !escaped && c == '\\';
        ends_key
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))
}

/// Returns the text and the backslashes that escaped nothing, or `None` for a bad `\u`.
fn unescape(text: &str) -> Option<(String, BTreeSet<LostBackslash>)> {
    // UTF-16, because two `\u` escapes can make one character.
    let mut units = Vec::with_capacity(text.len());
    let mut lost = BTreeSet::new();
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next()? {
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                'u' => {
                    let mut digit = || chars.next()?.to_digit(16).map(|digit| digit as u16);
                    units.push((0..4).try_fold(0, |unit, _| Some(unit << 4 | digit()?))?);
                    continue;
                }
                escaped if "\\=:#! \t".contains(escaped) => escaped,
                escaped => {
                    let starts = [b'^', b'/'].map(u16::from);
                    let is_first = units.last().is_none_or(|unit| starts.contains(unit));
                    lost.insert(LostBackslash { escaped, is_first });
                    escaped
                }
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Some((String::from_utf16(&units).ok()?, lost))
}
