//! Other programs that rename and delete the files that an agent has open.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::layout::{Channel, FILE_ROLL, ROUTES, Route, Sink, Tier};
use crate::rig::Rig;
use crate::support::{files_in, is_frozen, wait_until};

#[derive(Clone, Copy, Debug)]
pub enum Interference {
    DeleteOutputs,
    RenameOutputs,
    DeleteChannelFiles,
}

impl Interference {
    /// The deleted outputs come first, so that their sinks back off while the round goes on.
    pub const ALL: [Self; 3] = [Self::DeleteOutputs, Self::DeleteChannelFiles, Self::RenameOutputs];

    pub fn inject(self, rig: &mut Rig) {
        match self {
            Self::DeleteOutputs => {
                // A memory channel has freed what is written, so nothing could be promised there.
                // One route is spared, so that a kill in this round still excuses nothing on it.
                let is_chosen = |it: &&Route| it.channel == Channel::File && **it != FILE_ROLL;
                for route in ROUTES.iter().filter(is_chosen) {
                    delete_output(rig, route);
                }
            }
            Self::RenameOutputs => {
                for route in ROUTES.iter().filter(|route| route.sink == Sink::FileRoll) {
                    rename_output(rig, route);
                }
            }
            Self::DeleteChannelFiles => delete_channel_files(rig),
        }
    }
}

/// Does `work` while an agent is frozen, so that it knows exactly what it destroys.
fn while_frozen<T>(rig: &mut Rig, tier: Tier, work: impl FnOnce(&mut Rig) -> T) -> T {
    let pid = rig.agent(tier).pid();
    rig.agent(tier).signal(Signal::STOP);
    wait_until("the agent is frozen", || is_frozen(pid));
    let outcome = work(rig);
    rig.agent(tier).signal(Signal::CONT);
    outcome
}

/// Audits a route's files, open ones too, and deletes them. Their events may come once more, since
/// they may not have been committed. None may be lost.
fn delete_output(rig: &mut Rig, route: &Route) {
    rig.note("deleted output", route.name);
    while_frozen(rig, route.last_tier(), |rig| {
        let before = Vec::from_iter(rig.audit.ledgers.iter().map(|ledger| ledger.arrivals()));
        crate::outputs::collect(&mut rig.audit, route, files_in(&route.output()));
        for (ledger, before) in rig.audit.ledgers.iter_mut().zip(before) {
            ledger.note_destroyed_since(&before);
        }
    });
}

/// Renames a route's newest file, which keeps its place in the order. That excuses nothing.
fn rename_output(rig: &mut Rig, route: &Route) {
    // The sink may have removed a file with nothing committed in it.
    if let Some(file) = files_in(&route.output()).pop()
        && while_frozen(rig, route.last_tier(), |_| {
            fs::rename(&file, file.with_added_extension("1")).is_ok()
        })
    {
        rig.note("renamed output", route.name);
    }
}

/// Deletes the open segment and the checkpoints of a channel. That excuses nothing, once the agent
/// has had the time to notice.
fn delete_channel_files(rig: &mut Rig) {
    let folder = Path::new(Tier::Edge.name()).join("state/channels").join(FILE_ROLL.name);
    let checkpoints = ["takes.0", "takes.1", "marks.0", "marks.1"].map(|name| folder.join(name));
    let segment = rig.until(|rig| {
        while_frozen(rig, Tier::Edge, |rig| {
            let segment = open_segment(rig.agent(Tier::Edge).pid()).ok_or("no segment is open")?;
            for file in checkpoints.iter().chain([&segment]) {
                fs::remove_file(file).unwrap();
            }
            Ok(segment)
        })
    });
    rig.note("deleted channel files", &segment.to_string_lossy());
    // The segment is restored before the marks, and may be drained and gone again by then.
    rig.until(|_| match checkpoints.iter().find(|file| !file.exists()) {
        Some(file) => Err(format!("{file:?} is not restored")),
        None => Ok(()),
    });
}

/// The segment that the channel is appending to, unless it may be about to close it.
fn open_segment(pid: u32) -> Option<PathBuf> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let for_writing =
        descriptors.filter(|it| it.metadata().is_ok_and(|it| it.permissions().mode() & 0o200 != 0));
    for_writing.flat_map(|it| fs::read_link(it.path())).find(|file| {
        file.extension().is_some_and(|it| it == "events")
            && file.parent().is_some_and(|folder| folder.ends_with(FILE_ROLL.name))
            && fs::metadata(file).is_ok_and(|it| it.len() < 900 << 10)
    })
}
