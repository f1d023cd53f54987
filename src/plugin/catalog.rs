//! The plugins that may run: built in, added by a file, or allowed by name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value};

use super::entry::Entry;
use super::invocation::{Given, InstallHint, Invocation};
use super::redact::label;
use super::refusal::Refusal;
use super::stanza::{API_VERSIONS, Stanza, base_name};
use super::vet::{self, Variables, Vetting};
use super::{home, program};
use crate::text::one_line;

const BUILT_IN: &str = include_str!("catalog.yaml");
const MAX_INSTALL_HINT: usize = 500;

/// The plugins that a kubeconfig may call. Clones share their content.
#[derive(Clone)]
pub struct Catalog {
    entries: Arc<[Arc<Entry>]>,
    allowed: Arc<[Arc<Entry>]>,
    /// The sidecar's variables, some of which override a stanza's flags.
    pod: Arc<Variables>,
}

/// One line of `kubeporter plugins`.
#[derive(Debug, Serialize)]
pub struct Listing {
    /// The name in the catalog, or the allowed name.
    pub name: String,
    /// Whose clusters it is for.
    pub provider: String,
    /// The command and subcommand.
    pub command: String,
    /// The program that would run now.
    pub installed: Option<PathBuf>,
}

/// A `--catalog` or `--allow-plugin` that cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CatalogError {
    /// A catalog file is unreadable or wrong.
    #[error("catalog {}: {problem}; correct the file, or remove it from --catalog", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// An `--allow-plugin` is not `NAME` or `NAME=PATH`, or names a program that is never run.
    #[error("--allow-plugin {given}: {problem}")]
    Allowed {
        /// The flag's value.
        given: String,
        /// What is wrong with it, and the fix.
        problem: &'static str,
    },
}

impl Catalog {
    /// The built-in catalog, extended by `extra_files`, plus the `allowed` commands, each `NAME[=PATH]`.
    pub fn load(extra_files: &[PathBuf], allowed: &[String]) -> Result<Catalog, CatalogError> {
        let mut merged = Vec::new();
        let blame = |path: &Path, problem| CatalogError::File { path: path.into(), problem };
        let mut entries = extend(&mut merged, BUILT_IN).map_err(|e| blame(Path::new("(built in)"), e))?;
        for path in extra_files {
            let text = std::fs::read_to_string(path).map_err(|e| blame(path, e.to_string()))?;
            entries = extend(&mut merged, &text).map_err(|e| blame(path, e))?;
        }
        let mut trusted: Vec<Arc<Entry>> = Vec::new();
        for given in allowed {
            let entry = allow(given, &entries)?;
            if trusted.iter().any(|earlier| earlier.name == entry.name && earlier.program != entry.program) {
                let problem = "that NAME is already another program's; rename one, in the kubeconfig too";
                return Err(CatalogError::Allowed { given: given.clone(), problem });
            }
            trusted.push(entry);
        }
        Ok(Catalog { entries: entries.into(), allowed: trusted.into(), pod: Arc::new(home::pod_variables()) })
    }

    /// Accepts or refuses a stanza. It touches no file: the program is looked up on each run.
    pub fn resolve(&self, stanza: &Stanza) -> Result<Invocation, Refusal> {
        let (command, args) = stanza.call();
        match command.as_str() {
            "" => return Err(Refusal::NoCommand),
            "kubeporter" => return Err(Refusal::Published),
            "kubectl" => return Err(Refusal::Kubectl),
            _ if !API_VERSIONS.contains(&stanza.api_version.as_str()) => return Err(Refusal::ApiVersion),
            _ => {}
        }
        let allowed = self.allowed.iter().find(|entry| entry.name == command);
        let Some(entry) = allowed.or_else(|| self.entry_for(&command, args)) else {
            let (supported, install_hint) = (self.supported(), install_hint(stanza));
            return Err(Refusal::Unknown { command: label(&command), supported, install_hint });
        };
        let vetting = Vetting::new(entry, &command, &self.pod);
        let vetted = match allowed {
            Some(_) => vet::trusted(entry, args, &stanza.env, &self.pod)?,
            // Said first, since the flags of another subcommand are beside the point.
            None if !has_subcommand(entry, args) => return Err(vetting.only_subcommand()),
            None => vetting.check(args, &stanza.env)?,
        };
        let given = Given {
            api_version: stanza.api_version.clone(),
            exec_info: stanza.exec_info(),
            args: vetted.args,
            env: vetted.env,
            withheld: vetted.withheld,
            without: vetted.without,
            trusted: allowed.is_some(),
            install_hint: InstallHint(install_hint(stanza)),
        };
        Ok(Invocation { entry: entry.clone(), given: Arc::new(given) })
    }

    /// The name under which `command` is allowed, if the catalog knows nothing else about it.
    pub fn own_plugin(&self, command: &str) -> Option<&str> {
        let name = base_name(command);
        let known = self.entries.iter().any(|entry| entry.commands.contains(&name));
        self.allowed.iter().map(|entry| entry.name.as_str()).find(|allowed| *allowed == name && !known)
    }

    /// Every plugin, and where it is installed.
    pub fn list(&self) -> Vec<Listing> {
        let search = std::env::var_os("PATH").unwrap_or_default();
        let listing = |entry: &Arc<Entry>| Listing {
            name: entry.name.clone(),
            provider: entry.provider.clone(),
            command: entry
                .commands
                .iter()
                .take(1)
                .chain(&entry.subcommand)
                .cloned()
                .collect::<Vec<_>>()
                .join(" "),
            installed: program::find_any(&entry.programs(), &search),
        };
        self.entries.iter().chain(&*self.allowed).map(listing).collect()
    }

    /// Of the entries with this command, the one that the arguments are meant for.
    fn entry_for(&self, command: &str, args: &[String]) -> Option<&Arc<Entry>> {
        self.entries.iter().filter(|entry| entry.commands.iter().any(|name| name == command)).max_by_key(
            |entry| {
                let has_flag =
                    |flag: &String| args.iter().any(|arg| entry.main_name(entry.split_flag(arg).0) == flag);
                let marked = entry.marker.as_ref().map(has_flag);
                (has_subcommand(entry, args), marked == Some(true), marked.is_none())
            },
        )
    }

    fn supported(&self) -> String {
        let all = self.entries.iter().chain(&*self.allowed);
        let commands: BTreeSet<&str> = all.flat_map(|entry| &entry.commands).map(String::as_str).collect();
        Vec::from_iter(commands).join(", ")
    }
}

fn has_subcommand(entry: &Entry, args: &[String]) -> bool {
    entry.subcommand.iter().all(|word| args.contains(word))
}

fn install_hint(stanza: &Stanza) -> String {
    let hint: String =
        stanza.install_hint.as_deref().unwrap_or_default().chars().take(MAX_INSTALL_HINT).collect();
    match one_line(&hint) {
        hint if hint.is_empty() => hint,
        hint => format!("; the kubeconfig's installHint says: {hint}"),
    }
}

/// Adds a file's entries to `merged`, and returns them all. An entry with a known name adds to that
/// entry's maps and replaces its other fields.
fn extend(merged: &mut Vec<Map<String, Value>>, text: &str) -> Result<Vec<Arc<Entry>>, String> {
    let added: Option<Vec<Map<String, Value>>> = serde_saphyr::from_str(text).map_err(|e| {
        format!("not a YAML list of plugins: {}", e.to_string().lines().next().unwrap_or_default())
    })?;
    for entry in added.unwrap_or_default() {
        let Some(known) = merged.iter_mut().find(|known| known.get("name") == entry.get("name")) else {
            merged.push(entry);
            continue;
        };
        for (field, value) in entry {
            match (known.entry(field).or_insert(Value::Null), value) {
                (Value::Object(old), Value::Object(new)) => old.extend(new),
                (old, new) => *old = new,
            }
        }
    }
    merged.iter().map(parse_entry).collect()
}

fn parse_entry(fields: &Map<String, Value>) -> Result<Arc<Entry>, String> {
    let name = fields.get("name").and_then(Value::as_str).ok_or("a plugin has no `name`")?;
    let entry: Entry = serde_path_to_error::deserialize(fields).map_err(|e| format!("plugin {name}: {e}"))?;
    entry.validate().map_err(|problem| format!("plugin {name}: {problem}"))?;
    Ok(Arc::new(entry))
}

fn allow(given: &str, entries: &[Arc<Entry>]) -> Result<Arc<Entry>, CatalogError> {
    let refuse = |problem| CatalogError::Allowed { given: given.into(), problem };
    let (name, path) = given.split_once('=').map_or((given, None), |(name, path)| (name, Some(path)));
    if name.is_empty() || name.contains(['/', '\\']) {
        return Err(refuse("NAME is the command without its directory; write NAME or NAME=PATH"));
    }
    let name = base_name(name);
    if ["kubectl", "kubeporter"].contains(&name.as_str()) {
        return Err(refuse("that program is never run as a plugin; for `kubectl foo`, allow kubectl-foo"));
    }
    let program =
        path.map(std::path::absolute).transpose().map_err(|_| refuse("PATH is empty; write NAME=PATH"))?;
    let (provider, commands) = ("--allow-plugin".into(), vec![name.clone()]);
    let mut entry = Entry { name, provider, commands, program, ..Entry::default() };
    // A command that is also in the catalog keeps what it needs to run, and to run as the right identity.
    for known in entries.iter().filter(|known| known.commands.contains(&entry.name)) {
        entry.fallback = known.fallback.clone().filter(|_| entry.program.is_none());
        entry.files.extend(known.files.clone());
        entry.defaults.extend(known.defaults.clone());
        entry.flags.extend(known.flags.clone());
        entry.aliases.extend(known.aliases.clone());
        entry.withhold.extend(known.withhold.clone());
    }
    Ok(Arc::new(entry))
}

#[cfg(test)]
mod tests;
