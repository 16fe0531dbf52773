//! An agent's sources, channels and sinks, and random edits of them. Each is known by its index.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use fastrand::Rng;

use crate::support::prefixed;

pub(super) const MAX_SOURCES: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Topology {
    pub(super) sources: BTreeMap<usize, Route>,
    /// A run keeps its channels, and edits only their settings.
    pub(super) channels: Vec<Channel>,
    /// The batch size of each sink.
    pub(super) sinks: BTreeMap<SinkId, usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Route {
    pub(super) required: BTreeSet<usize>,
    pub(super) optional: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Channel {
    pub(super) store: Store,
    capacity: u32,
    /// How many sinks it may have. Only a channel with one sink at most promises an order.
    pub(super) max_sinks: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Store {
    Memory,
    /// A file channel without `dataDirs`.
    StateFolder,
    /// A file channel in the folder with this number.
    DataDir(u32),
}

/// A sink's channel, and its place among the sinks of that channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SinkId(pub(super) usize, pub(super) usize);

#[derive(Clone, Debug)]
pub(super) enum Edit {
    /// Adds the source, or changes its route.
    Source(usize, Route),
    RemoveSource(usize),
    Capacity(usize, u32),
    Store(usize, Store),
    /// Adds the sink, or restarts it with this batch size.
    Sink(SinkId, usize),
    RemoveSink(SinkId),
}

pub(super) fn source_name(source: usize) -> String {
    format!("r{source}")
}

/// Whether the source has the interceptor that panics on poison.
pub(super) fn is_intercepted(source: usize) -> bool {
    source % 2 == 1
}

fn random_capacity(rng: &mut Rng) -> u32 {
    rng.choice([1, 10, 10, 50, 1000]).unwrap()
}

fn random_batch_size(rng: &mut Rng) -> usize {
    rng.choice([3, 20, 1000]).unwrap()
}

impl Edit {
    pub(super) fn random_sink(rng: &mut Rng, sink: SinkId) -> Self {
        Self::Sink(sink, random_batch_size(rng))
    }

    pub(super) fn random_store(rng: &mut Rng, channel: usize) -> Self {
        Self::Store(channel, Store::random(rng))
    }
}

impl Store {
    fn random(rng: &mut Rng) -> Self {
        match rng.u8(..5) {
            0 => Self::StateFolder,
            1 | 2 => Self::DataDir(rng.u32(..)),
            _ => Self::Memory,
        }
    }
}

impl Route {
    fn random(rng: &mut Rng, channels: usize) -> Self {
        let required = BTreeSet::from_iter((0..rng.usize(1..=3)).map(|_| rng.usize(..channels)));
        let optional = Some(rng.usize(..2 * channels));
        Self { optional: optional.filter(|it| *it < channels && !required.contains(it)), required }
    }

    pub(super) fn channels(&self) -> impl Iterator<Item = usize> {
        self.required.iter().copied().chain(self.optional)
    }
}

impl Topology {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let count = rng.usize(2..=3);
        let channel = |_| Channel {
            store: Store::random(rng),
            capacity: random_capacity(rng),
            max_sinks: rng.choice([1, 1, 1, 2]).unwrap(),
        };
        let channels = (0..count).map(channel).collect();
        let sources = 0..rng.usize(2..=MAX_SOURCES);
        let sources = sources.map(|source| (source, Route::random(rng, count))).collect();
        let mut topology = Self { sources, channels, sinks: BTreeMap::new() };
        for sink in topology.possible_sinks() {
            if rng.u8(..4) > 0 {
                topology.sinks.insert(sink, random_batch_size(rng));
            }
        }
        topology
    }

    pub(super) fn possible_sinks(&self) -> Vec<SinkId> {
        let sinks_of = |(index, channel): (usize, &Channel)| {
            (0..channel.max_sinks).map(move |place| SinkId(index, place))
        };
        self.channels.iter().enumerate().flat_map(sinks_of).collect()
    }

    pub(super) fn random_edit(&self, rng: &mut Rng) -> Edit {
        let (source, channel) = (rng.usize(..MAX_SOURCES), rng.usize(..self.channels.len()));
        let sink = rng.choice(self.possible_sinks()).unwrap();
        match rng.u8(..10) {
            // The first source stays, so that the agent always has one.
            0 if source > 0 => Edit::RemoveSource(source),
            0..=2 => self.random_route(rng, source),
            3 => Edit::Capacity(channel, random_capacity(rng)),
            4 => Edit::RemoveSink(sink),
            5..=7 => Edit::random_sink(rng, sink),
            _ => Edit::random_store(rng, channel),
        }
    }

    pub(super) fn random_route(&self, rng: &mut Rng, source: usize) -> Edit {
        Edit::Source(source, Route::random(rng, self.channels.len()))
    }

    pub(super) fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::Source(source, route) => _ = self.sources.insert(source, route),
            Edit::RemoveSource(source) => _ = self.sources.remove(&source),
            Edit::Capacity(channel, capacity) => self.channels[channel].capacity = capacity,
            Edit::Store(channel, store) => self.channels[channel].store = store,
            Edit::Sink(sink, batch_size) => _ = self.sinks.insert(sink, batch_size),
            Edit::RemoveSink(sink) => _ = self.sinks.remove(&sink),
        }
    }

    /// The config's lines, with `dataDirs` below `folder` and with sinks that report to the
    /// registered value `receiver`.
    pub(super) fn config(&self, folder: &Path, receiver: usize) -> String {
        let mut config = Sections::default();
        for (&source, route) in &self.sources {
            let channels = Vec::from_iter(route.channels().map(|channel| format!("c{channel}")));
            let mut settings = format!("type = input\nchannels = {}\n", channels.join(" "));
            if let Some(channel) = route.optional {
                writeln!(settings, "selector.optional = c{channel}").unwrap();
            }
            if is_intercepted(source) {
                settings += "interceptors = i\ninterceptors.i.type = panic_on_poison";
            }
            config.add("sources", source_name(source), &settings);
        }
        for (index, Channel { store, capacity, .. }) in self.channels.iter().enumerate() {
            let store = match store {
                Store::Memory => "type = memory".to_owned(),
                Store::StateFolder => "type = file".to_owned(),
                Store::DataDir(number) => {
                    format!("type = file\ndataDirs = {}/data{number}", folder.display())
                }
            };
            config.add("channels", format!("c{index}"), &format!("{store}\ncapacity = {capacity}"));
        }
        for (SinkId(channel, place), size) in &self.sinks {
            let settings = format!(
                "type = recording\nchannel = c{channel}
                receiver = {receiver}\nfrom = {channel}\nplace = {place}\nsize = {size}"
            );
            config.add("sinks", format!("k{channel}_{place}"), &settings);
        }
        config.finish()
    }
}

/// Config lines, with the list of names for each kind of component.
#[derive(Default)]
struct Sections {
    names: BTreeMap<&'static str, Vec<String>>,
    lines: String,
}

impl Sections {
    fn add(&mut self, kind: &'static str, name: String, settings: &str) {
        self.lines += &prefixed(&format!("{kind}.{name}."), settings);
        self.names.entry(kind).or_default().push(name);
    }

    fn finish(mut self) -> String {
        for (kind, names) in self.names {
            writeln!(self.lines, "{kind} = {}", names.join(" ")).unwrap();
        }
        self.lines
    }
}
