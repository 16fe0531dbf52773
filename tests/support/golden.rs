//! Reads the tables in `tests/data`, which were recorded from Apache Flume.

use flumix::Event;
use serde_json::Value;

/// The rows of a `.jsonl` table.
pub fn table(name: &str) -> Vec<Value> {
    let path = format!("{}/tests/data/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    let rows: Vec<_> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!rows.is_empty());
    rows
}

/// A field of bytes, which is stored as text or, under `FIELD_hex`, in hex.
pub fn bytes(row: &Value, field: &str) -> Option<Vec<u8>> {
    let in_hex = || Some(hex::decode(row[format!("{field}_hex")].as_str()?).unwrap());
    row[field].as_str().map(|text| text.into()).or_else(in_hex)
}

/// An event. Headers that Flume left null are left out.
pub fn event(value: &Value) -> Event {
    let headers = value["headers"].as_object().into_iter().flatten();
    let headers = headers.filter_map(|(name, value)| Some((name, value.as_str()?)));
    let event = Event::new(bytes(value, "body").unwrap());
    headers.fold(event, |event, (name, value)| event.with_header(name, value))
}

pub fn events(list: &Value) -> Vec<Event> {
    list.as_array().unwrap().iter().map(event).collect()
}

/// A row's `config` as lines of a `.properties` file, each key after `prefix`.
pub fn properties(row: &Value, prefix: &str) -> String {
    let line = |(key, value): (&String, &Value)| {
        let value = value.as_str().unwrap().replace('\\', "\\\\").replace('\n', "\\n");
        format!("{prefix}{key} = {value}\n")
    };
    row["config"].as_object().unwrap().iter().map(line).collect()
}
