//! Checks sink groups, and gives each member its place.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::{ComponentSpec, PlanBuilder};
use crate::config::Section;
use crate::lifecycle::ComponentKind;
use crate::runner::GroupMember;
use crate::sink::{Rule, SinkProcessor};

/// A group as it was described.
pub(in crate::agent) struct Group {
    pub(in crate::agent) at: Section,
    pub(in crate::agent) sinks: Vec<String>,
    pub(in crate::agent) processor: ComponentSpec<SinkProcessor>,
}

pub(in crate::agent) struct Membership {
    pub(in crate::agent) member: GroupMember,
    /// The sink's role, for the check's report.
    pub(in crate::agent) label: String,
}

impl PlanBuilder {
    pub(in crate::agent) fn form_groups(&mut self) {
        let mut taken = BTreeSet::new();
        for mut group in std::mem::take(&mut self.groups) {
            self.check_members(&group, &mut taken);
            let processor = &group.processor.component;
            group.sinks.sort_by_key(|sink| Reverse(processor.priority.get(sink)));
            if processor.rule != Rule::Alone {
                self.place_members(&group);
            }
        }
    }

    fn check_members(&mut self, group: &Group, taken: &mut BTreeSet<String>) {
        let (list, processor) = (group.at.child("sinks"), &group.processor.component);
        if group.sinks.is_empty() {
            self.report.error(&list, "this group has no sinks");
        } else if processor.rule == Rule::Alone && group.sinks.len() > 1 {
            let message = "this group has no processor, so its sinks compete for events";
            (self.report.warning(&group.at.child("processor.type"), message))
                .help("set `processor.type` to `failover` or `load_balance`");
        }
        for sink in &group.sinks {
            if !self.declared.contains_key(&(ComponentKind::Sink, sink.clone())) {
                let help = self
                    .report
                    .suggest(sink, self.plan.sinks.keys().map(String::as_str))
                    .map_or("add it to the agent's sinks".into(), |it| {
                        format!("did you mean `{it}`?")
                    });
                self.report.error(&list, format!("there is no sink `{sink}`")).help(help);
            } else if !taken.insert(sink.clone()) {
                self.report.error(&list, format!("the sink `{sink}` is already in a group"));
            }
        }
        let members = BTreeSet::from_iter(&group.sinks);
        for name in processor.priority.keys().filter(|name| !members.contains(name)) {
            let at = group.at.child(&format!("processor.priority.{name}"));
            self.report.warning(&at, "this sink is not in the group, so its priority does nothing");
        }
    }

    fn place_members(&mut self, group: &Group) {
        let (type_name, processor) =
            (&group.processor.settings.type_name, &group.processor.component);
        let mut by_channel = BTreeMap::<_, Vec<_>>::new();
        let digest = self.digest(group);
        for name in &group.sinks {
            if let Some(spec) = self.plan.sinks.get(name) {
                by_channel.entry(spec.component.channel.clone()).or_default().push(name);
            }
        }
        if processor.rule == Rule::Failover && by_channel.len() > 1 {
            let message = "these sinks have different channels, and each channel is delivered";
            (self.report.warning(&group.at.child("sinks"), message))
                .help("a sink stands in only for those on its own channel");
        }
        for names in by_channel.values() {
            for (rank, (name, member)) in
                (1..).zip(names.iter().zip(GroupMember::all(processor, names.len())))
            {
                let Some(spec) = self.plan.sinks.get_mut(*name) else { continue };
                let mut label = format!("{}: {type_name}", group.at.name().escape_debug());
                if processor.rule == Rule::Failover {
                    label += &format!(", choice {rank}");
                }
                spec.component.group = Some(Membership { member, label });
                if let Some(settings) = &mut spec.settings.keys {
                    settings.insert("sink group".to_owned(), digest.clone());
                }
            }
        }
    }

    /// Stands for the settings of the group and of all its members. They share their state, so a change
    /// to one must restart them all.
    fn digest(&self, group: &Group) -> String {
        let mut digest = DefaultHasher::new();
        group.processor.settings.hash(&mut digest);
        for name in &group.sinks {
            self.plan.sinks.get(name).map(|spec| &spec.settings.keys).hash(&mut digest);
        }
        digest.finish().to_string()
    }
}
