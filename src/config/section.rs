//! A key of the tree, with everything below it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::setting::{Setting, Value, join};
use super::tree::{Node, Tree};
use super::{Diagnostic, Report, Severity, nearest, suggest};
use crate::lifecycle::Redactor;

/// A key prefix in one agent's tree. It may have a value, children, both or neither.
#[derive(Clone)]
pub(crate) struct Section {
    tree: Arc<Tree>,
    key: Arc<str>,
}

impl Section {
    pub(super) fn new(tree: Tree, key: &str) -> Section {
        Section { tree: Arc::new(tree), key: key.into() }
    }

    /// A section with no config behind it, so that diagnostics can still name a key.
    pub(crate) fn detached(key: &str) -> Section {
        Section::new(Tree::default(), key)
    }

    /// The key's last segment.
    pub(crate) fn name(&self) -> &str {
        self.key.rsplit('.').next().unwrap_or_default()
    }

    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    /// The section below this one, set or not. Its key becomes a candidate for "did you mean".
    pub(crate) fn child(&self, dotted: &str) -> Section {
        let child = self.below(dotted);
        self.tree.ask(&child.key);
        child
    }

    pub(super) fn below(&self, dotted: &str) -> Section {
        self.at(&join(&self.key, dotted))
    }

    /// The section with this full key, in the same tree.
    pub(super) fn at(&self, key: &str) -> Section {
        Section { tree: self.tree.clone(), key: key.into() }
    }

    /// The keys below this component that were asked for, in that order.
    pub(super) fn asked(&self) -> Vec<String> {
        self.tree.asked(&self.key)
    }

    fn node(&self) -> Option<&Node> {
        self.tree.nodes.get(&*self.key)
    }

    pub(super) fn setting(&self) -> Option<&Setting> {
        self.node()?.setting.as_deref()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.node().is_none_or(|node| node.setting.is_none() && node.children.is_empty())
    }

    /// Marks the key as read, and says whether it already was.
    pub(super) fn mark_read(&self) -> bool {
        self.node().is_some_and(|node| node.read.swap(true, Relaxed))
    }

    pub(super) fn value(&self) -> Option<&Value> {
        self.mark_read();
        self.setting().map(|setting| &setting.value)
    }

    /// The value, unless it is an array of several. Marks the key as read.
    pub(crate) fn text(&self) -> Option<&str> {
        match self.value()?.parts() {
            [only] => Some(only),
            _ => None,
        }
    }

    /// Blank-separated words, or the items of an array. Marks the key as read.
    pub(crate) fn words(&self) -> Vec<String> {
        match self.value() {
            Some(Value::Text(text)) => text.split_whitespace().map(str::to_owned).collect(),
            other => other.map(Value::parts).unwrap_or_default().to_vec(),
        }
    }

    /// Whether this is a table of a format that has them, whose children need no list.
    pub(super) fn is_table(&self) -> bool {
        self.node().is_some_and(|node| node.setting.is_none() && !node.first.is_from_properties())
    }

    /// The names of this key's children, in written order.
    pub(crate) fn child_names(&self) -> Vec<String> {
        self.node().map(|node| node.children.clone()).unwrap_or_default()
    }

    /// The children that this key's value lists or, in a format with tables, all of them.
    pub(crate) fn members(&self, report: &mut Report) -> Vec<Section> {
        // A source that has no type and only a route is most likely a misspelt name.
        self.members_or_spares(report, |unlisted| {
            !unlisted.below("type").is_empty()
                || !unlisted.leaves().iter().filter_map(Section::setting).any(Setting::is_of_route)
        })
    }

    /// Like [`members`](Self::members). A child that is not listed is an error, unless `is_spare`
    /// holds for it or the list was written empty.
    pub(crate) fn members_or_spares(
        &self,
        report: &mut Report,
        is_spare: impl Fn(&Section) -> bool,
    ) -> Vec<Section> {
        let is_switched_off = self.tree.emptied.contains(self.key());
        let severity = |is_spare| if is_spare { Severity::Warning } else { Severity::Error };
        let Some(node) = self.node() else { return Vec::new() };
        let children = node.children.iter().map(|name| self.below(name));
        if node.setting.is_none() {
            if self.is_table() {
                return children.filter(|child| child.setting().is_none()).collect();
            }
            let message = "this list is missing, so the keys below it do nothing";
            let line = format!("add `{} = {}`", self.key, node.children.join(" "));
            let is_harmless = is_switched_off || children.clone().all(|child| is_spare(&child));
            report.add(self.problem(severity(is_harmless), message)).help(line);
            self.ignore();
            return Vec::new();
        }

        let mut names = self.words();
        if self.has_comment() {
            self.report_comment(report);
            names.truncate(names.iter().take_while(|name| !name.starts_with('#')).count());
        }
        let mut listed = HashSet::new();
        names.retain(|name| listed.insert(name.clone()));
        let members: Vec<_> = names.iter().map(|name| self.below(name)).collect();
        let bare: Vec<_> = members.iter().filter(|member| member.is_empty()).take(64).collect();
        for child in children.filter(|child| !listed.contains(child.name())) {
            let help = nearest(child.name(), bare.iter().map(|member| member.name()))
                .map_or_else(|| "list it, or remove its keys".into(), suggest::did_you_mean);
            let message = format!("not listed in `{}`, so its keys do nothing", self.key);
            // A list that needs a variable with no value may well name the child.
            let is_harmless = self.setting().is_some_and(|list| list.pending) || is_spare(&child);
            report.add(child.problem(severity(is_harmless), message)).help(help);
            child.ignore();
        }
        members
    }

    /// Whether a `.properties` value goes on with what looks like a comment.
    pub(super) fn has_comment(&self) -> bool {
        let in_properties = self.setting().filter(|setting| setting.is_from_properties());
        in_properties.into_iter().flat_map(|setting| setting.value.parts()).any(|text| {
            text.split_once('#').is_some_and(|(before, _)| {
                before.ends_with(char::is_whitespace) || before.parse::<f64>().is_ok()
            })
        })
    }

    pub(super) fn report_comment(&self, report: &mut Report) {
        report.error(self, COMMENT).help(COMMENT_HELP);
    }

    /// The value for use in a message.
    pub(super) fn quoted(&self) -> String {
        self.setting().map(Setting::quoted).unwrap_or_default()
    }

    /// Every key at or below this one that has a value.
    pub(super) fn leaves(&self) -> Vec<Section> {
        let own = self.setting().map(|_| self.clone());
        let children = self.node().into_iter().flat_map(|node| &node.children);
        own.into_iter().chain(children.flat_map(|name| self.below(name).leaves())).collect()
    }

    /// The key of `below`, relative to this section.
    pub(super) fn relative<'a>(&self, below: &'a Section) -> &'a str {
        below.key.get(self.key.len() + 1..).unwrap_or_default()
    }

    /// Marks every key at and below this one as read.
    pub(crate) fn ignore(&self) {
        for leaf in self.leaves() {
            leaf.mark_read();
        }
    }

    /// What hides the values that the keys at and below this one took from variables.
    pub(crate) fn redactor(&self) -> Redactor {
        let leaves = self.leaves();
        Redactor::new(leaves.iter().filter_map(Section::setting).flat_map(|it| &it.secrets))
    }

    /// Each resolved value by its relative key, to compare settings at a reload.
    pub(crate) fn fingerprint(&self) -> BTreeMap<String, String> {
        let entry = |leaf: &Section| {
            let value = match &leaf.setting()?.value {
                Value::Text(text) => text.clone(),
                list => format!("{:?}", list.parts()),
            };
            Some((self.relative(leaf).to_owned(), value))
        };
        self.leaves().iter().filter_map(entry).collect()
    }

    pub(super) fn problem(&self, severity: Severity, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(severity, &self.key, self.location(), message.into())
    }

    /// The setting whose line a diagnostic shows: this key's own, or else the `type` or first
    /// setting of the nearest section that has one.
    fn location(&self) -> Option<&Setting> {
        let mut key = self.key();
        loop {
            if let Some(node) = self.tree.nodes.get(key) {
                let of_type = || self.tree.nodes.get(&join(key, "type"))?.setting.as_deref();
                return node.setting.as_deref().or_else(of_type).or(Some(&node.first));
            }
            key = key.rsplit_once('.')?.0;
        }
    }
}

pub(super) const COMMENT: &str = "the `#` comment after the value is read as part of the value";
pub(super) const COMMENT_HELP: &str = "move the comment to a line of its own";
