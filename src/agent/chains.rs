//! The sinks that feed channels of their own agent, and the order that this gives a stop.
//!
//! A *link* is such a sink: it forwards to an `input` source, or has a dead-letter channel. A
//! channel's *depth* is the length of the longest row of links that leads to it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::components::{Running, SinkActor, SourceActors};
use super::plan::Plan;

#[derive(Default)]
pub(super) struct Chains {
    /// The channels of each `input` source.
    inputs: HashMap<String, Vec<String>>,
    links: BTreeMap<String, Link>,
}

struct Link {
    channel: String,
    input: Option<String>,
    dead_letter_channel: Option<String>,
}

/// What is wrong with a sink that forwards.
pub(super) enum Mistake {
    /// The agent has no `input` source of this name.
    NoInput(String),
    /// The events come back to this channel, from which the sink takes.
    Cycle(String),
}

/// How far down its chain each channel and each source lies. Those that no link feeds are at 0.
#[derive(Default)]
pub(super) struct Depths {
    channels: HashMap<String, usize>,
    inputs: HashMap<String, usize>,
}

impl Chains {
    pub(super) fn of<'a>(
        sources: impl IntoIterator<Item = &'a Running<SourceActors>>,
        sinks: impl IntoIterator<Item = &'a Running<SinkActor>>,
    ) -> Self {
        let mut chains = Self::default();
        for source in sources.into_iter().filter(|it| it.settings.is_input()) {
            chains.inputs.insert(source.name().into(), source.uses().map(String::from).collect());
        }
        for sink in sinks {
            let channel = sink.channel().monitor().name();
            chains.add_sink(sink.name(), channel, &sink.actors.input, &sink.dead_letter_channel);
        }
        chains
    }

    pub(super) fn add_plan(&mut self, plan: &Plan) {
        for (name, source) in plan.sources.iter().filter(|(_, it)| it.settings.is_input()) {
            self.inputs.insert(name.clone(), source.component.channels.clone());
        }
        for (name, spec) in &plan.sinks {
            let sink = &spec.component;
            self.add_sink(name, &sink.channel, &sink.sink.input, &sink.dead_letter_channel);
        }
    }

    /// Each sink that cannot forward as it is told to. Dead-letter channels alone may form a cycle.
    pub(super) fn mistakes(&self) -> Vec<(&str, Mistake)> {
        let next = self.next_channels();
        let mut mistakes = Vec::new();
        for (sink, link) in &self.links {
            let Some(input) = &link.input else { continue };
            let Some(channels) = self.inputs.get(input) else {
                mistakes.push((&**sink, Mistake::NoInput(input.clone())));
                continue;
            };
            let (mut ahead, mut reached) = (Vec::from_iter(channels), HashSet::new());
            while let Some(channel) = ahead.pop() {
                if reached.insert(channel) {
                    ahead.extend(next.get(channel).into_iter().flatten());
                }
            }
            if reached.contains(&link.channel) {
                mistakes.push((&**sink, Mistake::Cycle(link.channel.clone())));
            }
        }
        mistakes
    }

    pub(super) fn depths(&self) -> Depths {
        let mut depths = Depths::default();
        // No row is longer than there are links, which also ends the rounds in a cycle.
        for _ in 0..self.links.len() {
            let mut has_changed = false;
            for link in self.links.values() {
                let depth = depths.of_channel(&link.channel) + 1;
                for channel in self.fed_by(link) {
                    has_changed |= deepen(&mut depths.channels, channel, depth);
                }
                if let Some(input) = &link.input {
                    deepen(&mut depths.inputs, input, depth);
                }
            }
            if !has_changed {
                break;
            }
        }
        depths
    }

    fn add_sink(
        &mut self,
        name: &str,
        channel: &str,
        input: &Option<String>,
        letters: &Option<String>,
    ) {
        if input.is_some() || letters.is_some() {
            let (input, dead_letter_channel) = (input.clone(), letters.clone());
            self.links
                .insert(name.into(), Link { channel: channel.into(), input, dead_letter_channel });
        }
    }

    fn fed_by<'a>(&'a self, link: &'a Link) -> impl Iterator<Item = &'a String> {
        let forwarded = link.input.as_ref().and_then(|input| self.inputs.get(input));
        forwarded.into_iter().flatten().chain(&link.dead_letter_channel)
    }

    /// For each channel, those that its sinks feed.
    fn next_channels(&self) -> HashMap<&String, Vec<&String>> {
        let mut next = HashMap::<_, Vec<_>>::new();
        for link in self.links.values() {
            next.entry(&link.channel).or_default().extend(self.fed_by(link));
        }
        next
    }
}

/// Raises the depth of `name` to `depth`, and says whether it was less.
fn deepen(depths: &mut HashMap<String, usize>, name: &str, depth: usize) -> bool {
    let known = depths.entry(name.to_owned()).or_default();
    std::mem::replace(known, depth.max(*known)) < depth
}

impl Depths {
    pub(super) fn of_channel(&self, name: &str) -> usize {
        self.channels.get(name).copied().unwrap_or(0)
    }

    /// A sink is as deep as the channel that it takes from.
    pub(super) fn of_sink(&self, sink: &Running<SinkActor>) -> usize {
        self.of_channel(sink.channel().monitor().name())
    }

    /// A source is deeper than each sink that forwards to it.
    pub(super) fn of_source(&self, source: &Running<SourceActors>) -> usize {
        self.inputs.get(source.name()).copied().unwrap_or(0)
    }
}
