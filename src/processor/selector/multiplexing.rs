//! The `multiplexing` selector.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::{Selection, Selector, Share, check_names};
use crate::config::{Build, Validator};
use crate::event::Batch;

/// Chooses an event's channels by the value of one header.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Multiplexing {
    /// The header's name.
    #[serde_inline_default("flume.selector.header".to_owned())]
    header: String,
    /// The channels for each value, which must match exactly.
    #[serde(default)]
    mapping: BTreeMap<String, Vec<String>>,
    /// The channels for an event whose value has no `mapping`, or that lacks the header.
    #[serde(default)]
    default: Vec<String>,
    /// More channels for each value, which miss events rather than slow the source when full.
    #[serde(default)]
    optional: BTreeMap<String, Vec<String>>,
    /// What becomes of an event that gets no channel. Either way it counts in `events.unmapped`.
    #[serde(default)]
    unmapped: Unmapped,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Unmapped {
    #[default]
    SetAside,
    Drop,
}

fn names(channels: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    channels.into_iter().map(Into::into).collect()
}

impl Multiplexing {
    /// A selector on this header, with no channels yet.
    pub fn on(header: impl Into<String>) -> Self {
        let (mapping, default, optional, unmapped) = Default::default();
        Self { header: header.into(), mapping, default, optional, unmapped }
    }

    /// Sends the events with this value to these channels.
    #[must_use]
    pub fn map(
        mut self,
        value: impl Into<String>,
        channels: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.mapping.insert(value.into(), names(channels));
        self
    }

    /// Also sends the events with this value to these channels, while they have room.
    #[must_use]
    pub fn optional(
        mut self,
        value: impl Into<String>,
        channels: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.optional.insert(value.into(), names(channels));
        self
    }

    /// Sends the events whose value is not mapped to these channels.
    #[must_use]
    pub fn otherwise(self, channels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { default: names(channels), ..self }
    }

    /// Filters out the events that get no channel, rather than set them aside.
    #[must_use]
    pub fn drop_unmapped(self) -> Self {
        Self { unmapped: Unmapped::Drop, ..self }
    }

    /// Every channel that it names.
    pub(crate) fn channels(&self) -> Vec<String> {
        names(self.mapping.values().chain(self.optional.values()).flatten().chain(&self.default))
    }

    pub(crate) fn into_selector(self) -> Box<dyn Selector> {
        let (by_value, otherwise, outlets) = Default::default();
        Box::new(Multiplexer { settings: self, by_value, otherwise, outlets })
    }
}

impl Build<Box<dyn Selector>> for Multiplexing {
    fn build(self, _: &mut Validator<'_>) -> Box<dyn Selector> {
        self.into_selector()
    }
}

struct Multiplexer {
    settings: Multiplexing,
    /// Each channel in use, and whether it is required. One that is both has two entries.
    outlets: Vec<(usize, bool)>,
    /// Indexes into `outlets`.
    by_value: BTreeMap<String, Vec<usize>>,
    otherwise: Vec<usize>,
}

impl Selector for Multiplexer {
    fn bind(&mut self, channels: &[String], validator: &mut Validator<'_>) {
        let Multiplexing { mapping, default, optional, .. } = &self.settings;
        check_names(default, channels, "default", validator);
        for (key, lists) in [("mapping", mapping), ("optional", optional)] {
            for (value, named) in lists {
                check_names(named, channels, &format!("{key}.{value}"), validator);
            }
        }
        if self.settings.channels().is_empty() {
            validator
                .error("", "no event would get a channel")
                .help("set `mapping.VALUE` or `default`");
        }

        let mut outlets_for = |required: &[String], optional: &[String]| -> Vec<usize> {
            let used = channels.iter().enumerate();
            used.filter(|(_, name)| required.contains(name) || optional.contains(name))
                .map(|(channel, name)| {
                    let outlet = (channel, required.contains(name));
                    self.outlets.iter().position(|known| *known == outlet).unwrap_or_else(|| {
                        self.outlets.push(outlet);
                        self.outlets.len() - 1
                    })
                })
                .collect()
        };
        self.otherwise = outlets_for(default, &[]);
        for value in mapping.keys().chain(optional.keys()) {
            let required = mapping.get(value).unwrap_or(default);
            let outlets = outlets_for(required, optional.get(value).map_or(&[], Vec::as_slice));
            self.by_value.insert(value.clone(), outlets);
        }
    }

    fn select(&mut self, batch: &Batch, _: bool) -> Selection {
        let (mut chosen, mut selection) =
            (vec![Vec::new(); self.outlets.len()], Selection::default());
        for (index, event) in batch.iter().enumerate() {
            let mapped =
                event.header(&self.settings.header).and_then(|value| self.by_value.get(value));
            match mapped.unwrap_or(&self.otherwise).as_slice() {
                [] => selection.unmapped.push(index),
                outlets => outlets.iter().for_each(|&outlet| chosen[outlet].push(index)),
            }
        }
        for (outlet, &(channel, required)) in self.outlets.iter().enumerate() {
            // Channels that get the same events share one copy of them.
            let batch = match chosen[..outlet].iter().position(|earlier| *earlier == chosen[outlet])
            {
                Some(earlier) => selection.shares[earlier].batch.clone(),
                None => batch.select(&chosen[outlet]),
            };
            selection.shares.push(Share { channel, batch, required });
        }
        selection
    }

    fn unmapped_reason(&self) -> Option<String> {
        let Multiplexing { header, unmapped, .. } = &self.settings;
        (*unmapped == Unmapped::SetAside).then(|| {
            format!(
                "no channel is mapped to the event's header `{header}`; \
                 set `selector.default`, or `selector.unmapped = drop`"
            )
        })
    }

    fn is_optional(&self, channel: usize) -> bool {
        !self.outlets.contains(&(channel, true))
    }
}
