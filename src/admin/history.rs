//! The last few minutes, so that the dashboard has them as soon as it is opened.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Agent, ComponentKind};

const INTERVAL: Duration = Duration::from_secs(2);
const POINTS: usize = 150;

/// Each a time, and then a channel's backlog or another component's count of events.
type Points = VecDeque<(u64, u64)>;

#[derive(Debug)]
pub(super) struct History {
    pub(super) agent: Agent,
    /// By `kind.name`.
    series: Mutex<BTreeMap<String, Points>>,
}

impl History {
    pub(super) fn record(agent: Agent) -> io::Result<Arc<Self>> {
        let history = Arc::new(Self { agent, series: Mutex::default() });
        let wanted = Arc::downgrade(&history);
        std::thread::Builder::new().name("flumix-history".to_owned()).spawn(move || {
            while wanted.upgrade().inspect(|history| history.add_point()).is_some() {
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
        // Components that are gone stay behind in here.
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
