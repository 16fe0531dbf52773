//! The `regex_extractor` interceptor.

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::regex::cost_of;
use super::{Interceptor, checked, refused, stateless, try_annotate};
use crate::config::{Build, Validator};
use crate::pattern::{DatePattern, Pattern};

/// Copies the groups of a pattern's first match into headers.
///
/// `serializers` lists a name of your choice for each group, in order. `serializers.<name>.name` is
/// that group's header. With `serializers.<name>.type = millis`, or Flume's
/// `RegexExtractorInterceptorMillisSerializer`, the group is a time in the Joda-Time pattern
/// `serializers.<name>.pattern`, and the header gets its milliseconds since 1970; an event whose
/// time does not fit is set aside.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RegexExtractor {
    /// A Java regular expression, which may match anywhere in the body.
    regex: String,
    #[serde(skip)]
    serializers: Vec<Serializer>,
}

#[derive(Clone, Debug, Deserialize)]
struct Serializer {
    name: String,
    #[serde(default, rename = "type")]
    kind: Kind,
    pattern: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    #[serde(alias = "org.apache.flume.interceptor.RegexExtractorInterceptorPassThroughSerializer")]
    Default,
    #[serde(alias = "org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer")]
    Millis,
}

impl RegexExtractor {
    /// An extractor whose groups have no headers yet.
    pub fn new(regex: impl Into<String>) -> Self {
        Self { regex: regex.into(), serializers: Vec::new() }
    }

    /// Copies the next group into a header.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>) -> Self {
        self.serializers.push(Serializer { name: name.into(), kind: Kind::Default, pattern: None });
        self
    }

    /// Reads the next group with a Joda-Time pattern, and puts its milliseconds into a header.
    #[must_use]
    pub fn millis(mut self, name: impl Into<String>, pattern: impl Into<String>) -> Self {
        let name = name.into();
        let pattern = Some(pattern.into());
        self.serializers.push(Serializer { name, kind: Kind::Millis, pattern });
        self
    }
}

impl Serializer {
    /// The header's name, and the pattern of its time if it is one.
    fn compile(
        self,
        id: &str,
        validator: &mut Validator<'_>,
    ) -> Option<(String, Option<DatePattern>)> {
        let key = format!("serializers.{id}.pattern");
        let date = match (self.kind, self.pattern) {
            (Kind::Default, None) => None,
            (Kind::Default, Some(_)) => {
                validator.warning(&key, "this does nothing without `type = millis`");
                None
            }
            (Kind::Millis, pattern) => {
                let pattern = checked(pattern.ok_or("this key is required"), &key, validator)?;
                Some(checked(DatePattern::new(&pattern), &key, validator)?)
            }
        };
        Some((self.name, date))
    }
}

impl Build<Box<dyn Interceptor>> for RegexExtractor {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        let mut listed = validator.members::<Serializer>("serializers");
        listed.extend(self.serializers.into_iter().map(|typed| (typed.name.clone(), Some(typed))));
        if listed.is_empty() {
            (validator.error("serializers", "no group has a header"))
                .help("add `serializers = s1` and `serializers.s1.name = HEADER`");
        }
        let targets: Vec<_> = listed
            .into_iter()
            .map(|(id, serializer)| serializer?.compile(&id, validator))
            .collect();
        let pattern = checked(Pattern::new(&self.regex), "regex", validator);
        let Some((mut pattern, targets)) =
            pattern.zip(targets.into_iter().collect::<Option<Vec<_>>>())
        else {
            return refused();
        };
        if let Some((name, _)) = targets.get(pattern.group_count()) {
            validator.warning("serializers", format!("the pattern has no group for `{name}`"));
        }

        let zone = TimeZone::system();
        stateless(cost_of(&pattern), move |batch| {
            try_annotate(batch, |event, headers| {
                let Some(groups) = pattern.captures(event.body())? else { return Ok(()) };
                for (group, (name, date)) in (1..).zip(&targets) {
                    let Some(text) = groups.get(group).map(|at| &event.body()[at]) else {
                        continue;
                    };
                    let Some(date) = date else {
                        headers.set(name, &String::from_utf8_lossy(text));
                        continue;
                    };
                    let mismatch =
                        || format!("the time for the header `{name}` does not fit its pattern");
                    let millis = date.parse(text, &zone).ok_or_else(mismatch)?;
                    headers.set(name, itoa::Buffer::new().format(millis));
                }
                Ok(())
            })
        })
    }
}
