//! Any serde value, read into dotted keys.

use std::fmt;
use std::sync::Arc;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::setting::{
    COMPONENT_KINDS, Document, Format, MAX_KEY_DEPTH, Origin, Setting, UNNAMED_AGENT, Value, join,
};
use super::{Config, Report};

pub(super) const NESTED_LIST: &str =
    "a list holds only plain values; give each table a name instead, as in `[sources.web]`";

/// Puts a config that has `sources`, `channels` or `sinks` at its top under the name `agent`.
pub(super) fn name_the_agent(mut settings: Vec<Setting>) -> Vec<Setting> {
    if settings.iter().any(|setting| COMPONENT_KINDS.contains(&setting.agent())) {
        for setting in &mut settings {
            setting.key = join(UNNAMED_AGENT, &setting.key);
        }
    }
    settings
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Config, D::Error> {
        let document = &Arc::new(Document { name: None, format: Format::Serde });
        let mut settings = Vec::new();
        let top = Collect { key: "", in_list: false, document, settings: &mut settings };
        if deserializer.deserialize_map(top)? != Some(Value::Table) {
            return Err(de::Error::custom("a config is a table"));
        }
        Config::new(name_the_agent(settings), Report::default()).map_err(de::Error::custom)
    }
}

/// Reads the value at `key`, and adds whatever is below it to `settings`.
struct Collect<'a> {
    key: &'a str,
    in_list: bool,
    document: &'a Arc<Document>,
    settings: &'a mut Vec<Setting>,
}

impl Collect<'_> {
    fn below<'a>(&'a mut self, key: &'a str, in_list: bool) -> Collect<'a> {
        Collect { key, in_list, document: self.document, settings: self.settings }
    }

    fn check_nesting<E: de::Error>(&self) -> Result<(), E> {
        if self.in_list {
            Err(E::custom(format_args!("{}: {NESTED_LIST}", self.key)))
        } else if self.key.split('.').count() > MAX_KEY_DEPTH {
            Err(E::custom(format_args!("tables nest more than {MAX_KEY_DEPTH} deep")))
        } else {
            Ok(())
        }
    }
}

impl<'de> DeserializeSeed<'de> for Collect<'_> {
    type Value = Option<Value>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_as_text {
    ($($method:ident $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Self::Value, E> {
            Ok(Some(Value::Text(value.to_string())))
        }
    )*};
}

impl<'de> Visitor<'de> for Collect<'_> {
    type Value = Option<Value>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("flumix settings")
    }

    visit_as_text!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        self.deserialize(deserializer)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut seq: A) -> Result<Self::Value, A::Error> {
        self.check_nesting()?;
        let key = self.key;
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(self.below(key, true))? {
            items.extend(item.iter().flat_map(Value::parts).cloned());
        }
        Ok(Some(Value::List(items)))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self::Value, A::Error> {
        self.check_nesting()?;
        while let Some(name) = map.next_key::<String>()? {
            let key = join(self.key, &name);
            if let Some(value) = map.next_value_seed(self.below(&key, false))? {
                let document = self.document.clone();
                let origin = Origin { document, line: None, head: "".into(), tail: "".into() };
                self.settings.push(Setting::new(key, value, origin));
            }
        }
        Ok(Some(Value::Table))
    }
}
