//! The fields of a struct or the entries of a map, given out according to their plans.

use serde::de::{DeserializeSeed, IntoDeserializer, MapAccess, Visitor};

use super::reader::Reader;
use super::stand_in::StandIn;
use super::{Error, Plan};
use crate::config::Section;
use crate::config::setting::join;

pub(super) struct Entries<'a, 'r> {
    parent: Reader<'a, 'r>,
    entries: Vec<(String, Section)>,
    /// The names that were left out because they failed.
    failed: Vec<String>,
    /// How many keys were given out.
    given: usize,
    /// These are the keys below a map, on the guess that its values are plain.
    is_flat_map: bool,
}

impl<'a, 'r> Entries<'a, 'r> {
    pub(super) fn of_struct(parent: Reader<'a, 'r>, fields: &[&str]) -> Self {
        let mut this = Entries {
            parent,
            entries: Vec::new(),
            failed: Vec::new(),
            given: 0,
            is_flat_map: false,
        };
        for &field in fields {
            let section = this.field(field);
            // The children of `x` that are fields of their own do not make `x` present.
            let is_own = |child: &String| {
                let key = join(field, child);
                let mut rests = fields.iter().filter_map(|other| other.strip_prefix(&key));
                !rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
            };
            let is_present = field.starts_with('*')
                || section.setting().is_some()
                || section.child_names().iter().any(is_own);
            this.offer(field, section, is_present);
        }
        // Stand-ins go last: one that is refused must not hide a real problem.
        let mut entries = std::mem::take(&mut this.entries);
        entries.sort_by_key(|(name, _)| matches!(this.plan(name), Some(Plan::StandIn(_))));
        Entries { entries, ..this }
    }

    pub(super) fn of_map(parent: Reader<'a, 'r>) -> Self {
        let map = parent.section.clone();
        let is_flat_map = !parent.reading.borrow().maps_by_child.contains(map.key());
        let sections = match is_flat_map {
            true => map.leaves(),
            false => map.child_names().iter().map(|name| map.below(name)).collect(),
        };
        let mut this =
            Entries { parent, entries: Vec::new(), failed: Vec::new(), given: 0, is_flat_map };
        for section in sections.iter().filter(|section| section.key() != map.key()) {
            this.offer(map.relative(section), section.clone(), true);
        }
        this
    }

    fn field(&self, name: &str) -> Section {
        let section = &self.parent.section;
        if name.starts_with('*') { section.clone() } else { section.child(name) }
    }

    fn offer(&mut self, name: &str, section: Section, is_present: bool) {
        match self.plan(name) {
            None if !is_present => {}
            None | Some(Plan::Insist | Plan::StandIn(_)) => {
                self.entries.push((name.to_owned(), section));
            }
            Some(Plan::Failed) => self.failed.push(name.to_owned()),
            Some(Plan::Absent | Plan::Hopeless) => {}
        }
    }

    fn plan(&self, name: &str) -> Option<Plan> {
        self.parent.reading.borrow().plans.get(&join(self.parent.section.key(), name)).copied()
    }

    fn again(&self, name: &str, plan: Plan) -> Error {
        self.parent.reading.borrow_mut().plans.insert(join(self.parent.section.key(), name), plan);
        Error::Again
    }

    pub(super) fn visit<'de, V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(&mut self).map_err(|error| match error {
            // Any key that failed may be the missing one, under an alias.
            Error::Missing(_) if !self.failed.is_empty() => {
                self.again(&self.failed[0], Plan::StandIn(0))
            }
            Error::Missing(field) => match self.plan(field) {
                None | Some(Plan::Absent) => self.again(field, Plan::Insist),
                Some(Plan::Hopeless) => Error::Reported,
                // serde's `flatten` names its fields only when they are missing.
                Some(_) => error,
            },
            Error::Duplicate(field) => self.drop_alias(field).unwrap_or(error),
            other => other,
        })
    }

    /// A field's names are adjacent, so the clash is between the last two keys.
    fn drop_alias(&self, field: &str) -> Option<Error> {
        let mut clashing = self.entries[..self.given].iter().rev().take(2);
        let (alias, section) = clashing.find(|(name, _)| name != field)?;
        section.ignore();
        let message = format!("ignored, because `{field}` is the same setting and is set too");
        self.parent.reading.borrow_mut().warn_once(section, &message, "keep one of the two");
        Some(self.again(alias, Plan::Absent))
    }
}

impl<'de> MapAccess<'de> for Entries<'_, '_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        let Some((name, _)) = self.entries.get(self.given) else { return Ok(None) };
        self.given += 1;
        seed.deserialize(name.as_str().into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (name, section) = self.entries[..self.given].last().ok_or(Error::NoValue)?;
        let plan = self.plan(name);
        if let Some(Plan::StandIn(index)) = plan {
            let next =
                if index < StandIn::LAST { Plan::StandIn(index + 1) } else { Plan::Hopeless };
            return seed.deserialize(StandIn::new(index)).map_err(|_| self.again(name, next));
        }
        let mut reader = Reader::new(section.clone(), self.parent.reading);
        reader.flat_map = self.is_flat_map.then(|| self.parent.section.clone());
        seed.deserialize(reader).map_err(|error| match error {
            Error::Again => error,
            Error::NoValue if plan.is_none() => self.again(name, Plan::Absent),
            _ => {
                self.parent.reading.borrow_mut().fail(section, error);
                self.again(name, Plan::Failed)
            }
        })
    }
}
