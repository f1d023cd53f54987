//! Checks a stanza's arguments and variables against its catalog entry.
//!
//! Flags match whole, so an abbreviation is just an unlisted flag, and the arguments are rebuilt from
//! what was understood, so the plugin's parser cannot find a flag where this one saw a value.

use std::collections::{BTreeMap, BTreeSet};

use super::entry::{Entry, Kind, Mode, Plain, Without};
use super::home;
use super::redact::label;
use super::refusal::Refusal;
use super::withhold::withhold;

pub(super) type Variables = BTreeMap<String, String>;

/// Variables, and prefixes of them, that make a loader or an interpreter run code of their choosing.
const LOADERS: [&str; 16] = [
    "LD_",
    "GCONV_PATH",
    "GLIBC_TUNABLES",
    "OPENSSL_",
    "BASH_",
    "SHELLOPTS",
    "PS4",
    "ZDOTDIR",
    "PYTHON",
    "NODE_OPTIONS",
    "NODE_PATH",
    "PERL",
    "RUBY",
    "JAVA_TOOL_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "_JAVA_OPTIONS",
];

/// What a plugin may be given of a stanza.
#[derive(Default)]
pub(super) struct Vetted {
    pub args: Vec<String>,
    pub env: Variables,
    pub withheld: BTreeSet<String>,
    pub without: Option<Without>,
}

/// For a command allowed by name: any arguments, and any variable that only the plugin itself reads.
pub(super) fn trusted(
    entry: &Entry,
    args: &[String],
    env: &[(String, String)],
    pod: &Variables,
) -> Result<Vetted, Refusal> {
    let mut env: Variables = settable(env).cloned().collect();
    let flags = args.iter().enumerate().filter(|(_, arg)| arg.starts_with('-')).filter_map(|(at, arg)| {
        let (written, attached) = entry.split_flag(arg);
        Some((entry.main_name(written), attached.or(args.get(at + 1).map(String::as_str))?))
    });
    let withheld = withhold(&entry.withhold, &flags.collect(), &mut env, pod);
    let loads = |name: &&String| name.contains('=') || LOADERS.iter().any(|prefix| name.starts_with(prefix));
    match env.keys().find(loads) {
        Some(name) => Err(Refusal::Loader { plugin: entry.name.clone(), variable: label(name) }),
        None => Ok(Vetted { args: args.to_vec(), env, withheld, without: None }),
    }
}

/// A stanza's variables, less those that describe the laptop and that the runner sets itself.
fn settable(env: &[(String, String)]) -> impl Iterator<Item = &(String, String)> {
    env.iter().filter(|(name, _)| !name.is_empty() && name != "PATH" && !home::is_reserved(name))
}

/// One stanza on its way through one entry.
pub(super) struct Vetting<'a> {
    entry: &'a Entry,
    command: &'a str,
    pod: &'a Variables,
    /// The last value of each flag, by its main name. A switch that is off is absent.
    flags: BTreeMap<&'a str, &'a str>,
    vetted: Vetted,
}

impl<'a> Vetting<'a> {
    pub fn new(entry: &'a Entry, command: &'a str, pod: &'a Variables) -> Self {
        Self { entry, command, pod, flags: BTreeMap::new(), vetted: Vetted::default() }
    }

    pub fn check(mut self, args: &'a [String], env: &'a [(String, String)]) -> Result<Vetted, Refusal> {
        self.arguments(args)?;
        self.variables(env)?;
        // A login that needs a person can only work by the sidecar's identity taking its place.
        if self.login(|_| None).is_ok() {
            self.vetted.withheld =
                withhold(&self.entry.withhold, &self.flags, &mut self.vetted.env, self.pod);
        }
        self.login(|name| self.pod.get(name).filter(|_| !self.vetted.withheld.contains(name)))?;
        if let Some(refusal) = self.flags.keys().find_map(|flag| self.conflict(flag)) {
            return Err(refusal);
        }
        self.vetted.without = self.entry.without.clone().filter(|without| {
            !self.flags.contains_key(without.add.as_str()) && self.conflict(&without.add).is_none()
        });
        Ok(self.vetted)
    }

    fn arguments(&mut self, args: &'a [String]) -> Result<(), Refusal> {
        let entry = self.entry;
        let mut words = Vec::new();
        let mut args = args.iter().map(String::as_str);
        while let Some(arg) = args.next() {
            if arg.starts_with('-') { self.flag(arg, &mut args)? } else { words.push(arg) }
        }
        let (subcommand, rest) = words.split_at(entry.subcommand.len().min(words.len()));
        if subcommand != entry.subcommand {
            return Err(self.only_subcommand());
        }
        if rest.len() > entry.arguments.len() {
            let most = entry.arguments.len();
            return Err(
                self.not_listed(format!("it takes {most} arguments besides flags, not {}", rest.len()))
            );
        }
        for (word, kind) in rest.iter().zip(&entry.arguments) {
            let value = self.value("the argument", kind, word)?;
            self.vetted.args.extend(value.map(String::from));
        }
        Ok(())
    }

    fn flag(&mut self, arg: &'a str, rest: &mut impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
        let (written, attached) = self.entry.split_flag(arg);
        let name = self.entry.main_name(written);
        let Some(kind) = self.entry.flags.get(name) else {
            return Err(self.not_listed(format!("the flag `{}` is not allowed", label(written))));
        };
        if let Kind::Plain(switch @ (Plain::Switch | Plain::IgnoreSwitch)) = kind {
            match attached {
                None | Some("true") => self.flags.insert(name, "true"),
                Some("false") => self.flags.remove(name),
                Some(_) => return Err(self.not_listed(format!("`{name}` takes no value"))),
            };
            if *switch == Plain::Switch {
                self.vetted
                    .args
                    .push(attached.map_or_else(|| name.into(), |value| format!("{name}={value}")));
            }
            return Ok(());
        }
        let Some(value) = attached.or_else(|| rest.next()) else {
            return Err(self.not_listed(format!("`{name}` has no value")));
        };
        if let Some(value) = self.value(name, kind, value)? {
            self.flags.insert(name, value);
            if attached.is_some() || value.starts_with('-') {
                self.vetted.args.push(format!("{name}={value}"));
            } else {
                self.vetted.args.extend([written.into(), value.into()]);
            }
        }
        Ok(())
    }

    fn variables(&mut self, env: &'a [(String, String)]) -> Result<(), Refusal> {
        for (name, value) in settable(env) {
            let Some(kind) = self.entry.env.get(name) else {
                let name = label(name);
                let problem =
                    format!("the variable `{name}` is not allowed (the sidecar's own are passed on)");
                return Err(self.not_listed(problem));
            };
            if let Some(value) = self.value(name, kind, value)? {
                self.vetted.env.insert(name.clone(), value.into());
            }
        }
        Ok(())
    }

    /// The value to pass on, if any.
    fn value(&self, setting: &str, kind: &Kind, value: &'a str) -> Result<Option<&'a str>, Refusal> {
        let expected = match kind {
            Kind::Plain(Plain::Ignore | Plain::IgnoreSwitch) => return Ok(None),
            Kind::FromPod { variable } => {
                return self.pod.get(variable).map(|value| Some(value.as_str())).ok_or_else(|| {
                    let plugin = self.entry.name.clone();
                    Refusal::PodOnly { plugin, setting: setting.into(), variable: variable.clone() }
                });
            }
            Kind::Plain(Plain::Switch | Plain::Word) if !is_word(value) => "letters, digits, - and _".into(),
            Kind::Plain(Plain::Name) if !is_name(value) => "a plain name, not a file or a URL".into(),
            Kind::OneOf(choices) if !choices.iter().any(|choice| choice == value) => choices.join(" or "),
            _ if value.contains('\0') => "text with no NUL".into(),
            _ => return Ok(Some(value)),
        };
        Err(self.not_listed(format!("the value of `{setting}` must be {expected}")))
    }

    /// Refuses a login that needs a person, given the variables that the plugin would inherit.
    fn login(&self, inherited: impl Fn(&str) -> Option<&'a String>) -> Result<(), Refusal> {
        let Some(login) = &self.entry.login else { return Ok(()) };
        let flag = login.flags.iter().find(|flag| self.flags.contains_key(flag.as_str()));
        let by_flag = flag.map(|flag| ("browser".into(), format!("set by {flag}")));
        match by_flag.or_else(|| self.attended_mode(login.mode.as_ref()?, inherited)) {
            Some((mode, chosen_by)) => {
                let (plugin, fix) = (self.entry.name.clone(), login.fix.clone());
                Err(Refusal::NeedsPerson { plugin, mode, chosen_by, fix })
            }
            None => Ok(()),
        }
    }

    /// The login mode in force and where it comes from, if it needs a person.
    fn attended_mode(
        &self,
        mode: &Mode,
        inherited: impl Fn(&str) -> Option<&'a String>,
    ) -> Option<(String, String)> {
        let overridable = !mode.variable_unless.as_deref().is_some_and(|flag| self.flags.contains_key(flag));
        let from_variable = |name: &String| match self.vetted.env.get(name) {
            Some(value) => Some((value.clone(), format!("set by the stanza's {name}"))),
            None => Some((inherited(name)?.clone(), format!("set by the sidecar's {name}"))),
        };
        let from_flag = |value: &&str| (value.to_string(), format!("set by {}", mode.flag));
        (mode.variable.as_ref().filter(|_| overridable).and_then(from_variable))
            .or_else(|| self.flags.get(mode.flag.as_str()).map(from_flag))
            .or_else(|| Some((mode.default.clone(), "the default".into())))
            .filter(|(chosen, _)| mode.need_a_person.contains(chosen))
    }

    /// What is wrong with turning on `switch`, given the rest of the stanza.
    fn conflict(&self, switch: &str) -> Option<Refusal> {
        let is_set =
            |name: &&String| self.flags.contains_key(name.as_str()) || self.vetted.env.contains_key(*name);
        let ignored = self.entry.conflicts.get(switch)?.iter().find(is_set)?.clone();
        Some(Refusal::Conflict { plugin: self.entry.name.clone(), switch: switch.into(), ignored })
    }

    /// The refusal of a stanza that calls some other part of the program.
    pub fn only_subcommand(&self) -> Refusal {
        self.not_listed(format!("only `{} {}` is allowed", self.command, self.entry.subcommand.join(" ")))
    }

    fn not_listed(&self, problem: String) -> Refusal {
        Refusal::NotListed { plugin: self.entry.name.clone(), command: self.command.into(), problem }
    }
}

fn is_word(value: &str) -> bool {
    !value.starts_with('-') && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

fn is_name(value: &str) -> bool {
    // The AWS CLI replaces such a URL with what it holds, and tsh does the same with `@file`.
    let fetched = |(scheme, _): (&str, &str)| {
        ["file", "fileb", "http", "https"].iter().any(|known| scheme.trim().eq_ignore_ascii_case(known))
    };
    !value.trim_start().starts_with(['-', '@'])
        && !value.contains("..")
        && !value.split_once("://").is_some_and(fetched)
        && value.chars().all(|c| c.is_alphanumeric() || "-_.:/@+=, ".contains(c))
}
