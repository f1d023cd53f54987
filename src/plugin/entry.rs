//! The format of a catalog file.

use std::collections::BTreeMap;
use std::path::{Component, PathBuf};

use serde::Deserialize;

use super::withhold::Rule;

/// One plugin: how a stanza calls it and what it may be given.
#[derive(Deserialize, Default, PartialEq, Eq)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Entry {
    pub name: String,
    pub provider: String,
    /// The names a stanza may use. The first is also the program, unless `program` is set.
    pub commands: Vec<String>,
    pub program: Option<PathBuf>,
    /// Run with the same arguments when the program is absent.
    pub fallback: Option<PathBuf>,
    /// A flag that tells this plugin from another of the same name.
    pub marker: Option<String>,
    pub subcommand: Vec<String>,
    /// The arguments that are not flags, after the subcommand.
    pub arguments: Vec<Kind>,
    pub flags: BTreeMap<String, Kind>,
    pub aliases: BTreeMap<String, String>,
    pub env: BTreeMap<String, Kind>,
    /// Arguments given to every run.
    pub add: Vec<String>,
    /// Variables given to every run, unless the pod or the stanza sets them.
    pub defaults: BTreeMap<String, String>,
    /// Each switch, with the flags and variables that it would silently cancel.
    pub conflicts: BTreeMap<String, Vec<String>>,
    pub withhold: Vec<Rule>,
    pub without: Option<Without>,
    pub files: Vec<Mounted>,
    pub login: Option<Login>,
    /// Text on a failed run's stderr, and the fix for it.
    pub hints: BTreeMap<String, String>,
}

impl Entry {
    /// What the types cannot say.
    pub fn validate(&self) -> Result<(), String> {
        if self.commands.is_empty() {
            return Err("`commands` must list at least one command".into());
        }
        if let Some(flag) = self.flags.keys().chain(self.aliases.keys()).find(|flag| !flag.starts_with('-')) {
            return Err(format!("the flag `{flag}` must start with a dash"));
        }
        if let Some(flag) = self.aliases.values().find(|flag| !self.flags.contains_key(*flag)) {
            return Err(format!("an alias stands for `{flag}`, which is not in `flags`"));
        }
        let inside_home = |path: &PathBuf| {
            path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
        };
        match self.files.iter().find(|file| !inside_home(&file.path)) {
            Some(file) => Err(format!("`{}` must be a path within the home directory", file.path.display())),
            None => Ok(()),
        }
    }

    /// Splits `--flag=value`, `-f=value` and `-fvalue`. Go programs may also have `-flag`.
    pub fn split_flag<'a>(&self, arg: &'a str) -> (&'a str, Option<&'a str>) {
        let (name, value) = arg.split_once('=').map_or((arg, None), |(name, value)| (name, Some(value)));
        let listed = self.flags.contains_key(name) || self.aliases.contains_key(name);
        match arg.char_indices().nth(2) {
            Some((at, _)) if !listed && !arg.starts_with("--") => (&arg[..at], Some(&arg[at..])),
            _ => (name, value),
        }
    }

    /// The name under which the flag that is `written` so is listed.
    pub fn main_name<'a>(&'a self, written: &'a str) -> &'a str {
        self.aliases.get(written).map_or(written, String::as_str)
    }

    /// The programs that can serve this entry, best first.
    pub fn programs(&self) -> Vec<PathBuf> {
        let own = self.program.clone().or_else(|| self.commands.first().map(PathBuf::from));
        own.into_iter().chain(self.fallback.clone()).collect()
    }
}

/// What the value of a flag, argument or variable may be.
#[derive(Deserialize, Clone, PartialEq, Eq)]
#[serde(
    untagged,
    expecting = "expected switch, word, name, any, ignore, ignore-switch, a list of values or {from-pod: VARIABLE}"
)]
pub(super) enum Kind {
    Plain(Plain),
    OneOf(Vec<String>),
    /// The stanza's value is replaced by this variable of the sidecar's.
    FromPod {
        #[serde(rename = "from-pod")]
        variable: String,
    },
}

#[derive(Deserialize, Clone, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Plain {
    /// A flag that takes no value.
    Switch,
    /// Safe even as part of a host name, as a region becomes.
    Word,
    /// Safe for programs that expand `@file` or `file://`, or put the value in a path or a shell line.
    Name,
    Any,
    Ignore,
    IgnoreSwitch,
}

/// A switch that is added when a program the plugin would call is not installed.
#[derive(Deserialize, Clone, PartialEq, Eq, Hash)]
#[serde(deny_unknown_fields)]
pub(super) struct Without {
    pub program: PathBuf,
    pub add: String,
}

/// A file or directory in the pod's home that the plugin reads, and may write.
#[derive(Deserialize, Clone, PartialEq, Eq, Hash)]
#[serde(deny_unknown_fields)]
pub(super) struct Mounted {
    pub path: PathBuf,
    /// The variable that moves it elsewhere.
    pub variable: Option<String>,
}

/// How to recognise a login that needs a person.
#[derive(Deserialize, PartialEq, Eq)]
#[serde(deny_unknown_fields)]
pub(super) struct Login {
    pub mode: Option<Mode>,
    /// Flags that always mean such a login.
    #[serde(default)]
    pub flags: Vec<String>,
    /// Output that ends the run at once.
    #[serde(default)]
    pub prompts: Vec<String>,
    pub fix: String,
}

/// Where a plugin takes its login mode from.
#[derive(Deserialize, PartialEq, Eq)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Mode {
    pub flag: String,
    pub default: String,
    /// Beats the flag, whether the stanza or the pod sets it.
    pub variable: Option<String>,
    pub variable_unless: Option<String>,
    pub need_a_person: Vec<String>,
}
