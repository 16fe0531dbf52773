//! Tells whether bytes are one Avro datum of a schema, without building the value.

use std::collections::HashMap;

use serde_json::Value;

use super::datum::{Malformed, Reader};

/// Bounds the stack that a recursive schema can take.
const MAX_DEPTH: usize = 128;
/// Bounds the time, since a value such as `null` takes no bytes.
const STEPS_PER_BYTE: usize = 64;

/// Checks datums against a schema, of which it keeps only the binary layout.
#[derive(Debug)]
pub(crate) struct SchemaChecker {
    nodes: Vec<Node>,
    root: usize,
}

/// One type in a schema. Its children are indexes into [`SchemaChecker::nodes`].
#[derive(Debug)]
enum Node {
    Fixed(usize),
    Boolean,
    /// An integer within these inclusive bounds.
    Number(i64, i64),
    Bytes,
    Array(usize),
    Map(usize),
    Record(Vec<usize>),
    Union(Vec<usize>),
}

impl SchemaChecker {
    pub(crate) fn new(schema: &str) -> Result<Self, String> {
        let parsed = apache_avro::Schema::parse_str(schema).map_err(|error| error.to_string())?;
        // The canonical form has full names, and no logical types.
        let json = serde_json::from_str(&parsed.canonical_form()).unwrap_or_default();
        let mut checker = Self { nodes: Vec::new(), root: 0 };
        checker.root = checker.add(&json, &mut HashMap::new()).ok_or("it has an unknown type")?;
        Ok(checker)
    }

    pub(crate) fn fits(&self, datum: &[u8]) -> bool {
        let mut steps = (datum.len() + self.nodes.len()) * STEPS_PER_BYTE;
        let mut reader = Reader(datum);
        self.skip(self.root, &mut reader, 0, &mut steps).is_some() && reader.0.is_empty()
    }

    fn add<'a>(&mut self, json: &'a Value, names: &mut HashMap<&'a str, usize>) -> Option<usize> {
        if let Some(named) = json.as_str().and_then(|name| names.get(name)) {
            return Some(*named);
        }
        let index = self.nodes.len();
        self.nodes.push(Node::Fixed(0));
        if let Some(name) = json["name"].as_str() {
            names.insert(name, index);
        }
        let mut add = |json| self.add(json, names);
        let node = match json.as_str().or(json["type"].as_str()) {
            None => Node::Union(json.as_array()?.iter().map(add).collect::<Option<_>>()?),
            Some("null") => Node::Fixed(0),
            Some("boolean") => Node::Boolean,
            Some("int") => Node::Number(i32::MIN.into(), i32::MAX.into()),
            Some("long") => Node::Number(i64::MIN, i64::MAX),
            Some("float") => Node::Fixed(4),
            Some("double") => Node::Fixed(8),
            Some("bytes" | "string") => Node::Bytes,
            Some("fixed") => Node::Fixed(json["size"].as_u64()?.try_into().ok()?),
            Some("enum") => Node::Number(0, json["symbols"].as_array()?.len() as i64 - 1),
            Some("array") => Node::Array(add(&json["items"])?),
            Some("map") => Node::Map(add(&json["values"])?),
            Some(_) => {
                let fields = json["fields"].as_array()?.iter();
                Node::Record(fields.map(|field| add(&field["type"])).collect::<Option<_>>()?)
            }
        };
        self.nodes[index] = node;
        Some(index)
    }

    fn skip(
        &self,
        at: usize,
        from: &mut Reader<'_>,
        depth: usize,
        steps: &mut usize,
    ) -> Option<()> {
        *steps = steps.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
        let mut skip = |at: &usize, from: &mut Reader<'_>| self.skip(*at, from, depth + 1, steps);
        match &self.nodes[at] {
            Node::Fixed(length) => from.fixed(*length).ok().map(drop),
            Node::Boolean => matches!(from.fixed(1), Ok([0 | 1])).then_some(()),
            Node::Number(low, high) => (*low..=*high).contains(&from.long().ok()?).then_some(()),
            Node::Bytes => from.bytes().ok().map(drop),
            Node::Record(fields) => fields.iter().try_for_each(|field| skip(field, from)),
            Node::Union(arms) => skip(arms.get(usize::try_from(from.long().ok()?).ok()?)?, from),
            node @ (Node::Array(item) | Node::Map(item)) => {
                let read_item = |from: &mut Reader<'_>| {
                    if let Node::Map(_) = node {
                        from.bytes()?;
                    }
                    skip(item, from).ok_or(Malformed("an item does not fit"))
                };
                from.items(read_item).ok()
            }
        }
    }
}
