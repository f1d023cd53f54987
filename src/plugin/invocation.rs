//! A stanza that has been accepted.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use super::entry::{Entry, Without};

/// Everything a plugin is given. Two users with equal invocations get the same credential, so this is
/// the key of the credential cache, and of the plugin's own cache on disk.
#[derive(Clone, PartialEq, Eq)]
pub struct Invocation {
    pub(super) entry: Arc<Entry>,
    pub(super) given: Arc<Given>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Given {
    pub api_version: String,
    pub exec_info: String,
    /// What follows the entry's subcommand.
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The sidecar's variables that it does not get.
    pub withheld: BTreeSet<String>,
    /// The entry's, unless adding its switch would change the identity.
    pub without: Option<Without>,
    /// Allowed by name, so nothing is known about which files it reads.
    pub trusted: bool,
    pub install_hint: InstallHint,
}

/// Only for messages: editing it must not discard a credential.
#[derive(Eq)]
pub(super) struct InstallHint(pub String);

impl PartialEq for InstallHint {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for InstallHint {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Invocation {
    /// The plugin's name in the catalog, or the name it was allowed under. A kubeconfig cannot add to
    /// this set, so it is safe as a metric label.
    pub fn name(&self) -> &str {
        &self.entry.name
    }

    /// The name of this invocation's home directory. It is stable across restarts, and a kubeconfig
    /// cannot make it collide with another user's.
    pub(super) fn home_name(&self) -> PathBuf {
        let Given { exec_info, args, env, .. } = &*self.given;
        let identity = serde_json::json!([self.name(), exec_info, args, env]);
        crate::text::digest([identity.to_string()])[..32].into()
    }
}

impl Hash for Invocation {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name(), &self.given).hash(state);
    }
}

impl fmt::Debug for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invocation").field("name", &self.name()).finish_non_exhaustive()
    }
}
