//! Hands the fields of a struct, or the entries of a map, to serde, each according to its [`FieldPlan`].

use serde::de::{DeserializeSeed, IntoDeserializer, MapAccess, Visitor};

use super::placeholder::Placeholder;
use super::reader::Reader;
use super::{Error, FieldPlan};
use crate::config::Section;
use crate::config::setting::join;

pub(super) struct Entries<'a, 'r> {
    parent: Reader<'a, 'r>,
    entries: Vec<(String, Section)>,
    /// The names that were left out because they failed.
    failed: Vec<String>,
    /// How many keys were given out.
    given: usize,
    /// Whether the entries are all the leaf keys below a map, on the assumption that its values are
    /// plain.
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
        // Placeholders go last, so that one which is rejected does not hide a real problem.
        let mut entries = std::mem::take(&mut this.entries);
        entries.sort_by_key(|(name, _)| matches!(this.plan(name), Some(FieldPlan::Placeholder(_))));
        Entries { entries, ..this }
    }

    pub(super) fn of_map(parent: Reader<'a, 'r>) -> Self {
        let map = parent.section.clone();
        let is_flat_map = !parent.state.borrow().maps_by_child.contains(map.key());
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
            None | Some(FieldPlan::Required | FieldPlan::Placeholder(_)) => {
                self.entries.push((name.to_owned(), section));
            }
            Some(FieldPlan::Failed) => self.failed.push(name.to_owned()),
            Some(FieldPlan::Absent | FieldPlan::NoPlaceholder) => {}
        }
    }

    fn plan(&self, name: &str) -> Option<FieldPlan> {
        self.parent.state.borrow().plans.get(&join(self.parent.section.key(), name)).copied()
    }

    fn retry_with(&self, name: &str, plan: FieldPlan) -> Error {
        self.parent.state.borrow_mut().plans.insert(join(self.parent.section.key(), name), plan);
        Error::Retry
    }

    pub(super) fn visit<'de, V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(&mut self).map_err(|error| match error {
            // Any key that failed may be the missing one, under an alias.
            Error::Missing(_) if !self.failed.is_empty() => {
                self.retry_with(&self.failed[0], FieldPlan::Placeholder(0))
            }
            Error::Missing(field) => match self.plan(field) {
                None | Some(FieldPlan::Absent) => self.retry_with(field, FieldPlan::Required),
                Some(FieldPlan::NoPlaceholder) => Error::Reported,
                // serde's `flatten` names its fields only when they are missing.
                Some(_) => error,
            },
            Error::Duplicate(field) => self.drop_alias(field).unwrap_or(error),
            other => other,
        })
    }

    /// Drops one of two keys that name the same field. serde lists a field's aliases together, so
    /// they are the last two keys that were handed out.
    fn drop_alias(&self, field: &str) -> Option<Error> {
        let mut clashing = self.entries[..self.given].iter().rev().take(2);
        let (alias, section) = clashing.find(|(name, _)| name != field)?;
        section.ignore();
        let message = format!("ignored, because `{field}` is the same setting and is set too");
        self.parent.state.borrow_mut().warn_once(section, &message, "keep one of the two");
        Some(self.retry_with(alias, FieldPlan::Absent))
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
        if let Some(FieldPlan::Placeholder(index)) = plan {
            let next = if index < Placeholder::LAST {
                FieldPlan::Placeholder(index + 1)
            } else {
                FieldPlan::NoPlaceholder
            };
            return seed
                .deserialize(Placeholder::new(index))
                .map_err(|_| self.retry_with(name, next));
        }
        let mut reader = Reader::new(section.clone(), self.parent.state);
        reader.flat_map = self.is_flat_map.then(|| self.parent.section.clone());
        seed.deserialize(reader).map_err(|error| match error {
            Error::Retry => error,
            Error::NoValue if plan.is_none() => self.retry_with(name, FieldPlan::Absent),
            _ => {
                self.parent.state.borrow_mut().fail(section, error);
                self.retry_with(name, FieldPlan::Failed)
            }
        })
    }
}
