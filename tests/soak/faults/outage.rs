//! Faults that last for a round. Each waits until the agent shows that it was hit.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::instant;
use crate::layout::{Hop, MEMORY_HDFS, ROUTES, Route, Sink, Stream, Tier};
use crate::rig::Rig;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    None,
    /// The folders of an agent's file sinks are not there.
    Folders(Tier),
    /// The disk with the edge's state, channels and output is full.
    FullDisk,
    /// The hub is stopped.
    Hub,
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    Broker,
}

impl Outage {
    pub const ALL: &[Self] = &[
        Self::None,
        Self::Folders(Tier::Edge),
        Self::Folders(Tier::Hub),
        Self::FullDisk,
        Self::Hub,
        #[cfg(feature = "kafka")]
        Self::Broker,
    ];

    /// Whether this outage makes the route's sink in the agent `tier` fail.
    pub fn hits(self, route: &Route, tier: Tier) -> bool {
        let is_kafka = route.hop == Some(Hop::Kafka);
        match self {
            Self::None => false,
            _ if route.sink == Sink::Exec => false,
            Self::Folders(owner) => tier == owner && route.last_tier() == owner,
            Self::FullDisk => tier == Tier::Edge && route.hop.is_none(),
            Self::Hub => tier == Tier::Edge && route.hop.is_some() && !is_kafka,
            Self::Broker => tier == Tier::Edge && is_kafka,
        }
    }

    fn can_duplicate(self, Stream { source, route, .. }: &Stream) -> bool {
        match self {
            // The source's group may rebalance.
            Self::Broker => route.hop == Some(Hop::Kafka),
            // The `hdfs` sink syncs by path, which now fails, so its events are read again.
            Self::Folders(Tier::Edge) => *route == MEMORY_HDFS && source.is_replayable(),
            _ => false,
        }
    }

    pub fn begin(self, rig: &mut Rig) {
        let (kind, tier) = match self {
            Self::None => return,
            Self::Folders(tier) => ("outage of folders", tier),
            Self::FullDisk => ("full disk", Tier::Edge),
            Self::Hub => ("outage of the hub", Tier::Edge),
            Self::Broker => ("outage of Kafka", Tier::Edge),
        };
        rig.note(kind, tier.name());
        match self {
            Self::None => {}
            Self::Folders(tier) => swap_folders(tier),
            Self::FullDisk => rig.disk_filler = Some(DiskFiller::new()),
            Self::Hub => instant::stop(rig, Tier::Hub, self),
            Self::Broker => rig.broker.set_up(false),
        }
        instant::allow_duplicates(rig, |stream| self.can_duplicate(stream));
        rig.until(|rig| {
            let is_hit =
                |name: &str| ROUTES.iter().any(|it| it.name == name && self.hits(it, tier));
            let mut status = rig.agent(tier).status().into_iter();
            let shows = status.any(|it| it.kind == "sink" && is_hit(&it.name) && it.health != "ok");
            shows.then_some(()).ok_or(format!("no sink shows the {kind}"))
        });
    }

    pub fn end(self, rig: &mut Rig) {
        crate::log::note("the round's faults are over");
        match self {
            Self::None => {}
            Self::Folders(tier) => swap_folders(tier),
            Self::FullDisk => rig.disk_filler = None,
            Self::Hub => rig.launch(Tier::Hub),
            Self::Broker => rig.broker.set_up(true),
        }
    }
}

/// Swaps the folder of all of an agent's output with a plain file, or back, in one step.
fn swap_folders(tier: Tier) {
    let [output, other] = ["out", "out.swapped"].map(|name| format!("{}/{name}", tier.name()));
    if !fs::exists(&other).unwrap() {
        File::create(&other).unwrap();
    }
    renameat_with(CWD, output, CWD, other, RenameFlags::EXCHANGE).unwrap();
}

/// A file that takes all free space of the edge's disk.
pub struct DiskFiller(File);

impl DiskFiller {
    const PATH: &str = "edge/filler";

    fn new() -> Self {
        Self(File::create(Self::PATH).unwrap())
    }

    pub fn top_up(&mut self) {
        let mut writes = std::iter::repeat_with(|| self.0.write_all(&[0; 1 << 16]));
        assert_eq!(writes.find_map(Result::err).unwrap().kind(), ErrorKind::StorageFull);
    }
}

impl Drop for DiskFiller {
    fn drop(&mut self) {
        let _ = fs::remove_file(Self::PATH);
    }
}
