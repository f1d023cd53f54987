//! Plugins rank variables above profiles and flags, so the sidecar's own identity would silently replace one
//! that a stanza names. Those variables are withheld from such a stanza's runs.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::vet::Variables;

/// One item of an entry's `withhold`.
#[derive(Deserialize, Clone, PartialEq, Eq)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    /// The flags and variables by which a stanza names an identity.
    when: Vec<String>,
    /// Values of those that name nobody in particular.
    #[serde(default)]
    unless: Vec<String>,
    variables: Vec<String>,
    /// Set if any was withheld, so that the plugin cannot go on to a third identity.
    #[serde(default)]
    instead: Variables,
}

/// The `pod`'s variables that a stanza with these `flags` and `env` must not get. Adds to `env` what replaces them.
pub(super) fn withhold<'a>(
    rules: &[Rule],
    flags: impl Fn(&str) -> Option<&'a str>,
    env: &mut Variables,
    pod: &Variables,
) -> BTreeSet<String> {
    let mut withheld = BTreeSet::new();
    for Rule { when, unless, variables, instead } in rules {
        let mut values = when.iter().filter_map(|name| flags(name).or(env.get(name).map(String::as_str)));
        let present: Vec<_> = variables.iter().filter(|name| pod.contains_key(*name)).cloned().collect();
        if !present.is_empty()
            && values.any(|value| !value.is_empty() && !unless.iter().any(|it| it == value))
        {
            withheld.extend(present);
            env.extend(instead.clone());
        }
    }
    withheld
}
