//! The `multiplexing` selector.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::{BatchSelector, Partitioning, Selection, check_names, share_out};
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
        Self {
            header: header.into(),
            mapping: BTreeMap::new(),
            default: Vec::new(),
            optional: BTreeMap::new(),
            unmapped: Unmapped::default(),
        }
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

    /// Every channel that the settings name.
    pub(crate) fn channels(&self) -> Vec<String> {
        names(self.mapping.values().chain(self.optional.values()).flatten().chain(&self.default))
    }

    pub(crate) fn into_selector(self) -> Box<dyn BatchSelector> {
        Box::new(Multiplexer {
            settings: self,
            outputs: Vec::new(),
            by_value: BTreeMap::new(),
            otherwise: Vec::new(),
        })
    }
}

impl Build<Box<dyn BatchSelector>> for Multiplexing {
    fn build(self, _: &mut Validator<'_>) -> Box<dyn BatchSelector> {
        self.into_selector()
    }
}

struct Multiplexer {
    settings: Multiplexing,
    /// Each channel in use, and whether it is required. One that is both has two entries.
    outputs: Vec<(usize, bool)>,
    /// The outputs for each header value, as indexes into `outputs`.
    by_value: BTreeMap<String, Vec<usize>>,
    otherwise: Vec<usize>,
}

impl BatchSelector for Multiplexer {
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

        let mut outputs_for = |required: &[String], optional: &[String]| -> Vec<usize> {
            let used = channels.iter().enumerate();
            used.filter(|(_, name)| required.contains(name) || optional.contains(name))
                .map(|(channel, name)| {
                    let output = (channel, required.contains(name));
                    self.outputs.iter().position(|known| *known == output).unwrap_or_else(|| {
                        self.outputs.push(output);
                        self.outputs.len() - 1
                    })
                })
                .collect()
        };
        self.otherwise = outputs_for(default, &[]);
        for value in mapping.keys().chain(optional.keys()) {
            let required = mapping.get(value).unwrap_or(default);
            let outputs = outputs_for(required, optional.get(value).map_or(&[], Vec::as_slice));
            self.by_value.insert(value.clone(), outputs);
        }
    }

    fn select(&mut self, batch: &Batch, _: bool) -> Selection {
        let mut chosen = vec![Vec::new(); self.outputs.len()];
        let mut selection = Selection::default();
        for (index, event) in batch.iter().enumerate() {
            let mapped =
                event.header(&self.settings.header).and_then(|value| self.by_value.get(value));
            match mapped.unwrap_or(&self.otherwise).as_slice() {
                [] => selection.unmapped.push(index),
                outputs => {
                    for &output in outputs {
                        chosen[output].push(index);
                    }
                }
            }
        }
        if self.settings.unmapped == Unmapped::SetAside && !selection.unmapped.is_empty() {
            let reason = format!(
                "no channel is mapped to the event's header `{}`; \
                 set `selector.default`, or `selector.unmapped = drop`",
                self.settings.header
            );
            selection.faults.0.push((reason, selection.unmapped.clone()));
        }
        Selection { shares: share_out(batch, &self.outputs, &chosen), ..selection }
    }

    fn partitioning(&self) -> Partitioning {
        let Multiplexing { header, mapping, default, .. } = &self.settings;
        Partitioning::By(format!("{header:?} {mapping:?} {default:?}"))
    }

    fn is_optional(&self, channel: usize) -> bool {
        !self.outputs.contains(&(channel, true))
    }
}
