//! Loads kubeconfigs with the meaning that client-go gives them, and watches them.

mod files;
mod in_cluster;
mod legacy;
mod merge;
mod parse;
mod renewal;
mod server;
mod user;
mod watch;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use files::{default_paths, fingerprint, listed_paths, never_updates};
pub use in_cluster::{IN_CLUSTER, Pod};
pub use server::{Server, ServerPattern};
pub use user::{Impersonation, Login, Secrets};
pub use watch::Watcher;

use self::{
    files::{Files, Named},
    merge::{Merged, Texts},
};
use crate::plugin::Catalog;

/// Why a kubeconfig could not be loaded. It never quotes the file.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("no kubeconfig at {0:?}; mount one there, or name it with --kubeconfig")]
    Missing(Vec<PathBuf>),
    #[error("cannot load the kubeconfig {file:?}: {cause}")]
    Broken { file: PathBuf, cause: String },
    #[error(
        "the kubeconfig passes the limit of 32 MiB once each user, file and fault is counted wherever it is used; \
         trim the large one that many entries share"
    )]
    Expands,
    #[error("the kubeconfig was replaced while it was being loaded; try again")]
    Changed,
}

/// What a kubeconfig is trusted with.
#[derive(Clone)]
pub struct Policy {
    /// The plugins that it may run.
    pub catalog: Catalog,
    /// The servers that it may name; any, if empty.
    pub servers: Vec<ServerPattern>,
    /// Where a `tokenFile` may be, besides the kubeconfig's own directory.
    pub token_dirs: Vec<PathBuf>,
    /// Whether that goes for a `client-key` too. In a pod, the sidecar may hold keys that its callers must not.
    pub confine_keys: bool,
}

/// Everything that decides where requests go and who they are from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Access {
    /// The API server.
    pub server: Arc<Server>,
    /// How the user proves who they are.
    pub login: Login,
    /// Who they then act as.
    pub impersonation: Option<Impersonation>,
}

/// One context, checked.
pub struct Context {
    /// The file that defines it; the pod's own context has none.
    pub file: Option<PathBuf>,
    /// The name of its cluster.
    pub cluster: String,
    /// The name of its user, or empty.
    pub user: String,
    /// Its namespace, if it names one.
    pub namespace: Option<String>,
    /// How to use it, or why it cannot be used and the fix.
    pub access: Result<Access, String>,
}

/// The merged files.
#[derive(Default)]
pub struct Kubeconfig {
    /// `current-context`.
    pub current: Option<String>,
    /// The contexts by name.
    pub contexts: BTreeMap<String, Context>,
    /// The clusters by name; `None` for one that cannot be used.
    pub clusters: BTreeMap<String, Option<Arc<Server>>>,
    /// The users by name, without their secrets.
    pub users: BTreeMap<String, User>,
    /// See [`fingerprint`].
    pub fingerprint: String,
}

/// What may be published about a user.
pub struct User {
    /// Whether it has a credential of any kind.
    pub authenticates: bool,
    /// Who it acts as.
    pub impersonation: Option<Impersonation>,
}

/// Loads a list of files, again and again.
pub struct Loader {
    paths: Vec<PathBuf>,
    /// Whether the pod's own context is enough, because nobody named a file.
    optional: bool,
    policy: Policy,
    pod: Option<Pod>,
    files: Files,
    last_good: Option<LastGood>,
}

/// What the latest load that succeeded was made from.
struct LastGood {
    /// Not parsed: thousands of small allocations made under load would each keep a page from the system.
    texts: Texts,
    fingerprint: String,
    named: Named,
}

impl Loader {
    /// A loader for `paths`, or for kubectl's default ones.
    pub fn new(paths: Option<Vec<PathBuf>>, policy: Policy, pod: Option<Pod>) -> Self {
        let optional = paths.is_none() && pod.is_some();
        let paths = paths.unwrap_or_else(default_paths);
        Self { paths, optional, policy, pod, files: Files::default(), last_good: None }
    }

    /// The files that it merges.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Reads the files and all that they refer to. A fault in one context stays in that context.
    pub fn load(&mut self) -> Result<Kubeconfig, Error> {
        self.files.forget_reads();
        let texts = Texts::read(&self.paths, &mut self.files)?;
        let merged = texts.merge()?;
        if texts.is_empty() && !self.optional {
            return Err(Error::Missing(self.paths.clone()));
        }
        self.optional &= texts.is_empty();
        let (kubeconfig, named) = self.resolve(&merged)?;
        self.last_good = Some(LastGood { texts, fingerprint: kubeconfig.fingerprint.clone(), named });
        Ok(kubeconfig)
    }

    /// After a failed load: the last good kubeconfig again, if a token that it names has been renewed.
    /// Otherwise a typo would let short-lived tokens run out, the pod's own included. Any other change
    /// waits, since it may be meant for a server that only the broken file names.
    fn last_good_if_renewed(&mut self) -> Option<Kubeconfig> {
        let last = self.last_good.as_mut()?;
        let mut renewed = false;
        for (path, old) in &mut last.named.texts {
            if let Ok((new, _)) = self.files.read_once(path)
                && *new != **old
                && renewal::renews(&new, old)
            {
                (*old, renewed) = (new.into(), true);
            }
        }
        let merged = renewed.then(|| last.texts.merge().ok())??;
        let fingerprint = last.fingerprint.clone();
        self.files.replay(last.named.clone());
        self.resolve(&merged).ok().map(|(kubeconfig, _)| Kubeconfig { fingerprint, ..kubeconfig })
    }

    fn resolve(&mut self, merged: &Merged) -> Result<(Kubeconfig, Named), Error> {
        let own = self.pod.as_ref().and_then(|pod| pod.context(&mut self.files));
        let own_server = own.as_ref().and_then(|own| own.access.as_ref().ok()).map(|access| &*access.server);
        let servers: BTreeMap<_, _> = (merged.clusters.iter())
            .map(|(name, cluster)| {
                let server = Server::read(cluster, &mut self.files)
                    .map(|server| in_cluster::instead_of_loopback(server, own_server))
                    .and_then(|server| server.allowed_by(&self.policy.servers));
                (name, server.map(Arc::new).map_err(|cause| format!("cluster {name:?}: {cause}")))
            })
            .collect();

        let (mut contexts, namesakes) =
            (BTreeMap::new(), user::namesakes(&merged.users, &self.policy.catalog));
        for (name, merge::Entry { file, value: context }) in &merged.contexts {
            let user = context.user.clone().unwrap_or_default();
            let access = match servers.get(&context.cluster) {
                None => Err(undefined("cluster", &context.cluster, file)),
                Some(Err(cause)) => Err(cause.clone()),
                Some(Ok(_)) if namesakes.contains(&user) => Err(format!(
                    "user {user:?}: another user's exec command has the same file name in another directory, and \
                     the name alone selects the plugin; give both the same path, or rename one and allow each"
                )),
                Some(Ok(server)) => self.access(merged, server, &user, file),
            };
            if self.files.count_copy(|| access.as_ref().err().map_or(0, String::len)).is_err() {
                break;
            }
            let (cluster, namespace) = (context.cluster.clone(), context.namespace.clone());
            contexts.insert(
                name.clone(),
                Context { file: Some(file.to_path_buf()), cluster, user, namespace, access },
            );
        }
        if let Some(own) = own {
            contexts.entry(IN_CLUSTER.into()).or_insert(own);
        }
        let named = self.files.finish_load(&self.paths)?;
        let kubeconfig = Kubeconfig {
            current: merged.current.clone(),
            contexts,
            clusters: servers.into_iter().map(|(name, server)| (name.clone(), server.ok())).collect(),
            users: merged
                .users
                .iter()
                .map(|(name, user)| (name.clone(), user::outline(&user.value)))
                .collect(),
            fingerprint: self.files.fingerprint(&self.paths),
        };
        Ok((kubeconfig, named))
    }

    fn access(
        &mut self,
        merged: &Merged,
        server: &Arc<Server>,
        name: &str,
        file: &Path,
    ) -> Result<Access, String> {
        let (login, impersonation) = match merged.users.get(name) {
            Some(user) => (
                user::login(user, server, &self.policy, &mut self.files)
                    .map_err(|cause| format!("user {name:?}: {cause}"))?,
                user::outline(&user.value).impersonation,
            ),
            None if name.is_empty() || !server.tls => (Login::Anonymous, None),
            None => return Err(undefined("user", name, file)),
        };
        Ok(Access { server: server.clone(), login, impersonation })
    }
}

fn undefined(kind: &str, name: &str, file: &Path) -> String {
    format!("its {kind} {name:?} is not defined; add it, or correct the context in {file:?}")
}
