//! TOML, read into dotted keys with their lines.

use std::ops::Range;
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

use super::setting::{Document, Origin, Setting, Value, join};
use super::structured::{NESTED_LIST, name_the_agent};
use super::{Report, Severity, secret};

pub(super) fn parse(text: &str, document: &Arc<Document>, report: &mut Report) -> Vec<Setting> {
    let starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
    let mut reader = Reader { text, starts, document, report, settings: Vec::new() };
    match DeTable::parse(text) {
        Ok(table) => reader.table("", table.get_ref()),
        Err(error) => reader.syntax_error(&error),
    }
    name_the_agent(reader.settings)
}

struct Reader<'a> {
    text: &'a str,
    /// The offset of each line.
    starts: Vec<usize>,
    document: &'a Arc<Document>,
    report: &'a mut Report,
    settings: Vec<Setting>,
}

impl Reader<'_> {
    fn table(&mut self, prefix: &str, table: &DeTable<'_>) {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        for (name, written) in entries {
            let key = join(prefix, name.get_ref());
            let value = match written.get_ref() {
                DeValue::Table(_) => Some(Value::Table),
                DeValue::Array(items) => {
                    let items = items.iter().map(|item| scalar(item.get_ref()));
                    items.collect::<Option<_>>().map(Value::List)
                }
                other => scalar(other).map(Value::Text),
            };
            let is_plain = matches!(value, Some(Value::Text(_) | Value::List(_)));
            let origin = self.origin(name.span(), is_plain.then(|| written.span()));
            let is_valid = value.is_some();
            let setting = Setting::new(key.clone(), value.unwrap_or(Value::Table), origin);
            if !is_valid {
                self.report.add(setting.problem(Severity::Error, NESTED_LIST));
            }
            self.settings.push(setting);
            if let DeValue::Table(table) = written.get_ref() {
                self.table(&key, table);
            }
        }
    }

    /// The number of the line that holds an offset, and the offset of its start.
    fn line(&self, offset: usize) -> (usize, usize) {
        let number = self.starts.partition_point(|&start| start <= offset);
        (number, self.starts[number - 1])
    }

    /// Where a key was written. Only its own part of the line is kept, since an inline table may
    /// hold a secret beside it.
    fn origin(&self, name: Range<usize>, value: Option<Range<usize>>) -> Origin {
        let (line, start) = self.line(name.start);
        let before = &self.text[start..name.start];
        let from = if before.contains(['=', ',']) { name.start } else { start };
        let end = name.end + usize::from(self.text[name.end..].starts_with(']'));
        let value = value.unwrap_or(end..end);
        Origin {
            document: self.document.clone(),
            line: Some(line),
            head: self.text[from..value.start].to_owned(),
            tail: self.text[value].lines().next().unwrap_or_default().to_owned(),
        }
    }

    /// Reports a syntax error. Only the line's key is shown, since in a broken file nothing tells
    /// which values are secret.
    fn syntax_error(&mut self, error: &toml::de::Error) {
        let offset = self.text.floor_char_boundary(error.span().unwrap_or_default().start);
        let (line, start) = self.line(offset);
        let written = self.text[start..].lines().next().unwrap_or_default();
        let is_name =
            |text: &str| text.chars().all(|c| c.is_alphanumeric() || " ._-[]".contains(c));
        let (head, tail) = match written.split_once(" =") {
            Some((key, _)) if is_name(key) => (format!("{key} = "), secret::MASK),
            None if written.starts_with('[') && is_name(written) => (written.to_owned(), ""),
            _ => (String::new(), secret::MASK),
        };
        let document = self.document.clone();
        let origin = Origin { document, line: Some(line), head, tail: tail.to_owned() };
        let column = self.text[start..offset].chars().count() + 1;
        let message = format!("not valid TOML at column {column}: {}", error.message());
        let setting = Setting::new(String::new(), Value::Table, origin);
        self.report.add(setting.problem(Severity::Error, message));
    }
}

fn scalar(value: &DeValue<'_>) -> Option<String> {
    Some(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(integer) => i128::from_str_radix(integer.as_str(), integer.radix())
            .map_or_else(|_| integer.to_string(), |decimal| decimal.to_string()),
        DeValue::Float(float) => float.as_str().to_owned(),
        DeValue::Boolean(boolean) => boolean.to_string(),
        DeValue::Datetime(datetime) => datetime.to_string(),
        DeValue::Array(_) | DeValue::Table(_) => return None,
    })
}
