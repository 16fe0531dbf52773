//! The `remove_header` interceptor.

use schemars::JsonSchema;
use serde::Deserialize;

use super::regex::Regex;
use super::{Cost, Interceptor, checked, stateless};
use crate::config::{Build, Validator};

/// Removes the headers that any of its settings names.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RemoveHeader {
    /// One name.
    with_name: Option<String>,
    /// Several names.
    from_list: Option<String>,
    /// A Java regular expression for what separates the names in `fromList`. The default is a comma
    /// and any blanks.
    from_list_separator: Option<String>,
    /// A Java regular expression that matches whole names.
    matching: Option<String>,
    #[serde(skip)]
    names: Vec<String>,
}

impl RemoveHeader {
    /// Removes the headers with these names.
    pub fn named(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { names: names.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Removes the headers whose whole names match a Java regular expression.
    #[cfg(feature = "java-regex")]
    pub fn matching(regex: impl Into<String>) -> Self {
        Self { matching: Some(regex.into()), ..Self::default() }
    }

    fn listed(&self, validator: &mut Validator<'_>) -> Option<Vec<String>> {
        let list = self.from_list.as_ref()?;
        let key = "fromListSeparator";
        match &self.from_list_separator {
            Some(separator) => {
                checked(Regex::compile(separator, key, validator)?.split(list), key, validator)
            }
            None => Some(list.split(',').map(|name| name.trim().to_owned()).collect()),
        }
    }
}

impl Build<Box<dyn Interceptor>> for RemoveHeader {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        let listed = self.listed(validator).into_iter().flatten();
        let names: Vec<_> = listed.chain(self.with_name).chain(self.names).collect();
        if names.is_empty() && self.matching.is_none() {
            (validator.warning("", "this removes nothing"))
                .help("set `withName`, `fromList` or `matching`");
        }
        let mut regex = self.matching.and_then(|text| Regex::compile(&text, "matching", validator));
        stateless(regex.as_ref().map_or(Cost::Linear, Regex::cost), move |batch| {
            let mut outcome = Ok(());
            batch.remove_headers(|name| {
                names.iter().any(|unwanted| unwanted == name)
                    || regex.as_mut().is_some_and(|regex| match regex.matches_whole(name) {
                        Ok(matches) => matches,
                        Err(error) => {
                            outcome = Err(error);
                            false
                        }
                    })
            });
            outcome
        })
    }
}
