//! Tells a harmless leftover from a key that does nothing and so lets events leak or be garbled.

use super::setting::{Setting, split_component};
use super::tree::scope;
use super::{Report, Section, Severity, secret, suggest};

/// The groups of keys that decide what a source's events hold and where they go. Each comes with
/// the value that asks for nothing but the default.
const GROUPS: [(&str, &str); 3] =
    [("interceptors", "false"), ("selector", "replicating"), ("multiline", "false")];

/// The last segments of single keys of that kind, each with its default.
const KEYS: [(&str, &str); 12] = [
    ("bind", "0.0.0.0"),
    ("charset", "UTF-8"),
    ("deserializer", "LINE"),
    ("exclude", ""),
    ("fileType", "SequenceFile"),
    ("ignorePattern", "^$"),
    ("includePattern", "^.*$"),
    ("inputCharset", "UTF-8"),
    ("outputCharset", "UTF-8"),
    ("parseAsFlumeEvent", "true"),
    ("serializer", "text"),
    ("useFlumeEventFormat", "false"),
];

/// Whether `value` under the key `name`, which is relative to a component, would change events.
fn shapes_events(name: &str, value: &str) -> bool {
    let is_in = |table: &[(&str, &str)], segment: Option<&str>| {
        let mut known = table.iter().filter(|(known, _)| Some(*known) == segment);
        known.any(|(_, default)| !value.eq_ignore_ascii_case(default))
    };
    is_in(&GROUPS, name.split('.').next()) || is_in(&KEYS, name.rsplit('.').next())
}

impl Setting {
    /// Whether this is a key of a source's interceptors or selector.
    pub(super) fn is_of_route(&self) -> bool {
        let name = split_component(&self.key).map_or("", |(_, name)| name);
        self.kind() == Some("sources")
            && matches!(name.split('.').next(), Some("interceptors" | "selector"))
            && shapes_events(name, &self.value.parts().join(" "))
    }
}

impl Section {
    /// Reports, once, each key that nothing read. Only a harmless one in a `.properties` file is a
    /// warning, since Flume ignored those and real configs have gathered many.
    pub(crate) fn report_unread(&self, report: &mut Report) {
        for leaf in self.leaves().iter().filter(|leaf| !leaf.mark_read()) {
            let unread = Unread::new(leaf);
            if unread.lacks_selector_type() {
                let message = "without `selector.type`, every channel gets every event";
                let help = "add `selector.type = multiplexing`, or remove this key";
                report.add(leaf.problem(Severity::Error, message)).help(help);
                continue;
            }
            let (severity, message, help) = if unread.is_about_security() {
                let help = "remove it only if it is safe to run without it";
                (Severity::Error, "this security setting is not honoured", Some(help))
            } else if unread.is_misspelt_shaping_key() || unread.is_misplaced_shaping_key() {
                let message = "this key does nothing here, so events would not be what it asks for";
                (Severity::Error, message, Some("move it to where it is read, or remove it"))
            } else if leaf.setting().is_some_and(Setting::is_from_properties) {
                (Severity::Warning, "unknown key, which does nothing", None)
            } else {
                (Severity::Error, "unknown key", None)
            };
            let diagnostic = report.add(leaf.problem(severity, message));
            let meant = unread.misspelt.or(unread.elsewhere).map(|it| suggest::did_you_mean(&it));
            if let Some(help) = meant.or(help.map(str::to_owned)) {
                diagnostic.help(help);
            }
        }
    }
}

/// A key that nothing read, and the keys that it may stand for.
struct Unread<'a> {
    leaf: &'a Section,
    component: Section,
    /// The key, relative to its component.
    name: &'a str,
    value: String,
    /// A key that is read, and is spelt nearly like this one.
    misspelt: Option<String>,
    /// A key that is read, and is this one with another prefix.
    elsewhere: Option<String>,
}

impl<'a> Unread<'a> {
    fn new(leaf: &'a Section) -> Self {
        // No key below a misspelt `sources` was looked up, so the search moves up until it finds
        // candidates.
        let (mut parent, mut part) = scope(leaf.key());
        while !parent.is_empty() && leaf.at(parent).asked().is_empty() {
            (parent, part) = scope(parent);
        }
        let asked = leaf.at(parent).asked();
        let (component, name) = scope(leaf.key());
        let misspelt = suggest::nearest_key(part, &asked);
        let elsewhere = suggest::key_elsewhere(part, &asked).map(str::to_owned);
        let value = leaf.words().join(" ");
        Self { leaf, component: leaf.at(component), name, value, misspelt, elsewhere }
    }

    fn is_unset(&self, name: &str) -> bool {
        self.component.below(name).setting().is_none()
    }

    /// The key that this one is a misspelling of, unless that is set too.
    fn meant(&self) -> Option<&str> {
        self.misspelt.as_deref().filter(|meant| self.is_unset(meant))
    }

    fn is_about_security(&self) -> bool {
        let mut keys = [self.leaf.key()].into_iter().chain(self.meant());
        !self.value.eq_ignore_ascii_case("false") && keys.any(secret::is_security_key)
    }

    fn lacks_selector_type(&self) -> bool {
        self.leaf.setting().is_some_and(Setting::is_of_route)
            && self.name.split('.').next() == Some("selector")
            && self.is_unset("selector.type")
    }

    fn is_misspelt_shaping_key(&self) -> bool {
        // The names of two interceptors, such as `i1` and `i2`, are no misspelling of each other.
        let is_of_another = |meant: &str| {
            self.name.starts_with("interceptors.") && parent(meant) != parent(self.name)
        };
        self.meant().is_some_and(|meant| !is_of_another(meant) && shapes_events(meant, &self.value))
    }

    fn is_misplaced_shaping_key(&self) -> bool {
        let last = self.leaf.name();
        match self.name {
            _ if self.leaf.setting().and_then(Setting::kind) == Some("sinkgroups") => false,
            "interceptors" | "selector" | "selector.type" => shapes_events(self.name, &self.value),
            // Kafka's own serializers are often named, and pass the bytes as they are.
            _ if last == "serializer" => {
                let is_plain = ["kafka.", ".BodyText"].iter().any(|it| self.value.contains(it));
                !is_plain && shapes_events(last, &self.value)
            }
            _ => {
                self.elsewhere.as_deref().is_some_and(|meant| self.is_unset(meant))
                    && !self.name.starts_with("interceptors.")
                    && KEYS.iter().any(|(key, _)| *key == last)
                    && shapes_events(last, &self.value)
            }
        }
    }
}

fn parent(key: &str) -> &str {
    key.rsplit_once('.').map_or("", |(parent, _)| parent)
}
