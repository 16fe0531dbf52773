//! Whether a client may connect.

use std::net::IpAddr;

use serde::Deserialize;

use crate::host;

/// Rules such as `allow:ip:10.*,deny:name:*`. The first that matches decides, and a client that
/// matches none is allowed.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct IpFilter(Vec<Rule>);

#[derive(Clone, Debug)]
struct Rule {
    allows: bool,
    by_name: bool,
    pattern: String,
}

impl IpFilter {
    pub(super) async fn allows(&self, address: IpAddr) -> bool {
        let mut name = None;
        for Rule { allows, by_name, pattern } in &self.0 {
            let subject = match (by_name, &name) {
                (false, _) => &address.to_string(),
                (true, Some(name)) => name,
                (true, None) => {
                    &*name.insert(host::reverse_lookup(address).await.to_ascii_lowercase())
                }
            };
            if matches(pattern.as_bytes(), subject.as_bytes()) {
                return *allows;
            }
        }
        true
    }
}

impl TryFrom<String> for IpFilter {
    type Error = &'static str;

    fn try_from(rules: String) -> Result<Self, Self::Error> {
        let rule = |rule: &str| match *Vec::from_iter(rule.splitn(3, ':').map(str::trim)) {
            [verdict @ ("allow" | "deny"), by @ ("ip" | "name"), pattern]
                if !pattern.is_empty() && !pattern.contains(['/', ' ']) =>
            {
                let pattern = pattern.to_owned();
                Ok(Rule { allows: verdict == "allow", by_name: by == "name", pattern })
            }
            _ => Err("write rules such as `allow:ip:10.1.*,allow:name:localhost,deny:ip:*`"),
        };
        rules.to_ascii_lowercase().split(',').map(rule).collect::<Result<_, _>>().map(Self)
    }
}

/// Whether `text` matches a wildcard pattern, in which `*` stands for any text and `?` for one
/// character.
fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let mut in_pattern = 0;
    let mut in_text = 0;
    let mut last_star = None;
    while in_text < text.len() {
        (in_pattern, in_text) = match (pattern.get(in_pattern), &mut last_star) {
            (Some(b'*'), star) => *star.insert((in_pattern + 1, in_text)),
            (Some(&c), _) if c == b'?' || c == text[in_text] => (in_pattern + 1, in_text + 1),
            (_, Some((after_star, covered))) => {
                *covered += 1;
                (*after_star, *covered)
            }
            (_, None) => return false,
        };
    }
    pattern[in_pattern..].iter().all(|c| *c == b'*')
}
