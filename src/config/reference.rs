//! A settings struct as Markdown, from its JSON schema.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::setting::join;
use super::{Report, Section, suggest};

#[derive(PartialEq)]
struct Row {
    key: String,
    default: String,
    meaning: String,
}

/// The struct's doc comment, its Java classes and a table of its keys.
pub(super) fn describe<S: JsonSchema + DeserializeOwned>(classes: &[String]) -> String {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<S>().to_value();
    let mut rows = Vec::new();
    add_fields(&mut rows, "", &schema, &Value::Null);

    // The schema's keys are sorted, but deserializing asks for them as they were declared.
    let probe = Section::detached("agent.kind.name");
    probe.settings::<S>(&mut Report::default());
    let declared = probe.asked();
    rows.sort_by_key(|row| {
        let above = || declared.iter().position(|key| row.key.starts_with(&format!("{key}.")));
        declared.iter().position(|key| *key == row.key).or_else(above).unwrap_or(usize::MAX)
    });

    let mut blocks = Vec::from_iter(schema["description"].as_str().map(str::to_owned));
    if !classes.is_empty() {
        blocks.push(format!("Flume class: {}.", suggest::list(classes.iter().map(String::as_str))));
    }
    if !rows.is_empty() {
        let mut table = String::from("| Key | Default | Meaning |\n|---|---|---|");
        for Row { key, default, meaning } in rows {
            let [default, meaning] = [default, meaning].map(|text| cell(&text));
            table += &format!("\n| `{key}` | {default} | {meaning} |");
        }
        blocks.push(table);
    }
    blocks.join("\n\n") + "\n"
}

fn cell(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn add_fields(rows: &mut Vec<Row>, prefix: &str, schema: &Value, defaults: &Value) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let key = if name.starts_with('*') { prefix.to_owned() } else { join(prefix, name) };
        let default = defaults.get(name).unwrap_or(&field["default"]);
        let required = items(&schema["required"]).any(|required| required == name);
        add_field(rows, key, field, default, required);
    }
}

fn add_field(rows: &mut Vec<Row>, mut key: String, field: &Value, default: &Value, required: bool) {
    // An `Option` is any of its content and null.
    let optional = items(&field["anyOf"]).any(|choice| choice["type"] == "null");
    let schema = if optional { &field["anyOf"][0] } else { field };
    if schema["properties"].is_object() {
        return add_fields(rows, &key, schema, default);
    }
    let entry = &schema["additionalProperties"];
    if entry.is_object() {
        key += ".<name>";
        if entry["properties"].is_object() {
            return add_fields(rows, &key, entry, &Value::Null);
        }
    }

    let mut meaning = text(&field["description"]).to_owned();
    if let Some(unit) = schema["x-unit"].as_str() {
        meaning += &format!(" A plain number is in {unit}.");
    }
    // Each key below this one, with the choices that have it.
    let mut choices = Vec::new();
    let mut below = Vec::<(Row, Vec<&str>)>::new();
    for variant in items(&schema["oneOf"]).chain([schema]) {
        let tag = &variant["required"][0];
        for name in items(&variant["enum"]).chain([&variant["const"], tag]) {
            let Some(name) = name.as_str() else { continue };
            choices.push(match variant["description"].as_str().filter(|_| variant != schema) {
                Some(about) => format!("`{name}` ({})", about.trim_end_matches('.')),
                None => format!("`{name}`"),
            });
            let mut fields = Vec::new();
            add_fields(&mut fields, &key, &variant["properties"][name], &default[name]);
            for row in fields {
                match below.iter_mut().find(|(earlier, _)| *earlier == row) {
                    Some((_, names)) => names.push(name),
                    None => below.push((row, vec![name])),
                }
            }
        }
    }
    if !choices.is_empty() {
        meaning += &format!(" One of {}.", choices.join(", "));
    }
    let default = match default {
        _ if required => "required".to_owned(),
        Value::Object(variant) if !choices.is_empty() => code(variant.keys().cloned()),
        Value::Null | Value::Object(_) => String::new(),
        Value::Array(words) => code(words.iter().map(written)),
        plain => code([written(plain)].into_iter()),
    };
    rows.push(Row { key, default, meaning });
    rows.extend(below.into_iter().map(|(row, names)| Row {
        meaning: format!("With `{}`: {}", names.join("` or `"), row.meaning),
        ..row
    }));
}

fn written(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.replace('\n', "\\n"))
}

fn code(words: impl Iterator<Item = String>) -> String {
    let text = words.collect::<Vec<_>>().join(" ");
    if text.is_empty() { text } else { format!("`{text}`") }
}
