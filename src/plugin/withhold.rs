//! Plugins rank variables above profiles and flags, so the sidecar's own identity would silently replace one
//! that a stanza names. Those variables are withheld from such a stanza's runs.

use std::collections::{BTreeMap, BTreeSet};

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
    #[serde(default)]
    variables: Vec<String>,
    /// Set if any was withheld, so that the plugin cannot go on to a third identity.
    #[serde(default)]
    instead: Variables,
    /// Set in any case, to outrank the sidecar's files or its node.
    #[serde(default)]
    set: Variables,
}

/// The `pod`'s variables that a stanza with these `flags` and `env` must not get. Adds to `env` what replaces them.
pub(super) fn withhold(
    rules: &[Rule],
    flags: &BTreeMap<&str, &str>,
    env: &mut Variables,
    pod: &Variables,
) -> BTreeSet<String> {
    let mut withheld = BTreeSet::new();
    for Rule { when, unless, variables, instead, set } in rules {
        let value_of =
            |name: &String| flags.get(name.as_str()).copied().or(env.get(name).map(String::as_str));
        if !when
            .iter()
            .filter_map(value_of)
            .any(|value| !value.is_empty() && !unless.iter().any(|it| it == value))
        {
            continue;
        }
        let present: Vec<_> = variables.iter().filter(|name| pod.contains_key(*name)).cloned().collect();
        for (name, value) in set.iter().chain(instead.iter().filter(|_| !present.is_empty())) {
            env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        withheld.extend(present);
    }
    withheld
}
