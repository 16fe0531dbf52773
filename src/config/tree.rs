//! One agent's keys as a tree, which remembers what was read and what was asked for.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::setting::{Setting, Value, split_component};

/// The most looked-up keys that are remembered in one scope, which bounds the work of a suggestion.
const MAX_ASKED: usize = 256;

#[derive(Default)]
pub(super) struct Tree {
    pub(super) nodes: HashMap<String, Node>,
    /// The keys that were written with an empty value.
    pub(super) emptied: HashSet<String>,
    /// The keys that were looked up, set or not, by [`scope`].
    asked: Mutex<HashMap<String, Vec<String>>>,
}

pub(super) struct Node {
    pub(super) setting: Option<Arc<Setting>>,
    /// The first setting at or below this key.
    pub(super) first: Arc<Setting>,
    pub(super) children: Vec<String>,
    pub(super) read: AtomicBool,
}

impl Tree {
    /// Builds the tree. Empty values are left out, so that their defaults apply.
    pub(super) fn new(settings: impl Iterator<Item = Setting>) -> Tree {
        let mut tree = Tree::default();
        for setting in settings {
            if setting.value == Value::Text(String::new()) {
                tree.emptied.insert(setting.key);
                continue;
            }
            let setting = Arc::new(setting);
            let node = tree.insert(&setting.key, &setting);
            if setting.value != Value::Table {
                node.setting = Some(setting);
            }
        }
        tree
    }

    fn insert(&mut self, key: &str, first: &Arc<Setting>) -> &mut Node {
        if !self.nodes.contains_key(key)
            && let Some((parent, name)) = key.rsplit_once('.')
        {
            self.insert(parent, first).children.push(name.to_owned());
        }
        self.nodes.entry(key.to_owned()).or_insert_with(|| Node {
            setting: None,
            first: first.clone(),
            children: Vec::new(),
            read: AtomicBool::new(false),
        })
    }

    pub(super) fn ask(&self, key: &str) {
        let (scope, name) = scope(key);
        let mut asked = self.asked.lock();
        let names = asked.entry(scope.to_owned()).or_default();
        if names.len() < MAX_ASKED && !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
        }
    }

    pub(super) fn asked(&self, scope: &str) -> Vec<String> {
        self.asked.lock().get(scope).cloned().unwrap_or_default()
    }
}

/// Splits a key into its component and the rest or, above components, its parent and its name.
pub(super) fn scope(key: &str) -> (&str, &str) {
    split_component(key).or_else(|| key.rsplit_once('.')).unwrap_or(("", key))
}
