//! Records each component's last five minutes, so that the dashboard's charts are full when it opens.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::Agent;
use crate::lifecycle::ComponentKind;

const INTERVAL: Duration = Duration::from_secs(2);
const POINTS: usize = 150;

/// Pairs of a time and a value: a channel's backlog, or another component's count of events.
type Points = VecDeque<(u64, u64)>;

#[derive(Debug)]
pub(super) struct History {
    pub(super) agent: Agent,
    /// Each component's points, keyed by `kind.name`.
    series: Mutex<BTreeMap<String, Points>>,
}

impl History {
    pub(super) fn record(agent: Agent) -> io::Result<Arc<Self>> {
        let history = Arc::new(Self { agent, series: Mutex::default() });
        let weak = Arc::downgrade(&history);
        std::thread::Builder::new().name("flumix-history".to_owned()).spawn(move || {
            loop {
                match weak.upgrade() {
                    Some(history) => history.add_point(),
                    // The last `Admin` has been dropped.
                    None => return,
                }
                std::thread::sleep(INTERVAL);
            }
        })?;
        Ok(history)
    }

    pub(super) fn series(&self) -> BTreeMap<String, Points> {
        self.series.lock().clone()
    }

    fn add_point(&self) {
        let status = self.agent.status();
        let mut series = self.series.lock();
        // The series of components that no longer exist are dropped with `before`.
        let mut before = std::mem::take(&mut *series);
        for component in status.components {
            let key = format!("{}.{}", component.kind, component.name);
            let mut points = before.remove(&key).unwrap_or_else(|| Points::with_capacity(POINTS));
            if points.len() == POINTS {
                points.pop_front();
            }
            let is_channel = component.kind == ComponentKind::Channel;
            let value = if is_channel { component.backlog() } else { component.events() };
            points.push_back((status.at, value));
            series.insert(key, points);
        }
    }
}
