//! Which interceptors a batch has been through, so that none acts twice on a dead letter.

use std::sync::Arc;

/// A batch's way along a chain. Only the interceptors of a config have ids, which change with their
/// settings. So one that was mended, or one that was built in code, sees a dead letter again.
#[derive(Default)]
pub(super) struct Trail {
    /// The id of each interceptor in the chain.
    ids: Option<Arc<[String]>>,
    /// How many of them the batch has passed.
    reached: usize,
    /// For dead letters that are sent again, the ids of those that they passed before.
    earlier: Vec<String>,
}

impl Trail {
    pub(super) fn new(ids: Option<Arc<[String]>>, earlier: Vec<String>) -> Self {
        Self { ids, reached: 0, earlier }
    }

    /// Whether the interceptor with this number, from 1, has acted on the events already.
    pub(super) fn has_passed(&self, number: usize) -> bool {
        self.ids().get(number - 1).is_some_and(|id| self.earlier.contains(id))
    }

    pub(super) fn pass(&mut self, number: usize) {
        self.reached = number;
    }

    /// The ids of all the interceptors that have acted on the events.
    pub(super) fn passed(&self) -> Vec<String> {
        let now = self.ids().iter().take(self.reached).filter(|id| !self.earlier.contains(id));
        self.earlier.iter().chain(now).cloned().collect()
    }

    fn ids(&self) -> &[String] {
        self.ids.as_deref().unwrap_or_default()
    }
}
