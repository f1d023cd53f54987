//! The contexts in service, and what a reload keeps of the ones before.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use parking_lot::RwLock;
use tokio::sync::watch;

use super::Cluster;
use crate::{
    credential::Source,
    kubeconfig::{Access, IN_CLUSTER, Kubeconfig, Login},
    plugin::Runner,
    text::{digest, is_dns_label},
};

/// Why no context answers to a name.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum LookupError {
    #[error("{0}")]
    NotLoaded(String),
    #[error("the kubeconfig has no current-context; name one of {0}")]
    NoCurrent(String),
    #[error("there is no context {name:?}; the kubeconfig has {known}")]
    Unknown { name: String, known: String },
    #[error("there is no context \"in-cluster\": that needs a pod with its service account token mounted")]
    NotInCluster,
    #[error("no context joins the user {0:?} to that cluster; add one to the kubeconfig")]
    UnknownPair(String),
    #[error("the user {0:?} differs from cluster to cluster, and the client named none; upgrade the client")]
    AmbiguousUser(String),
    #[error("context {name:?}: {cause}")]
    Invalid { name: String, cause: String },
}

impl LookupError {
    /// The message less the context's name, for a report that shows the name already.
    pub fn cause(&self) -> String {
        match self {
            Self::Invalid { cause, .. } => cause.clone(),
            other => other.to_string(),
        }
    }
}

/// One context in service.
#[derive(PartialEq)]
pub struct Context {
    /// Its name.
    pub name: String,
    /// The file that defines it; the pod's own context has none.
    pub file: Option<PathBuf>,
    /// The name of its cluster entry.
    pub cluster_name: String,
    /// The name of its user entry.
    pub user_name: String,
    /// Its namespace, if it names one.
    pub namespace: Option<String>,
    cluster: Result<Arc<Cluster>, String>,
}

impl Context {
    /// The namespace for a caller that names none.
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    /// The way to its server, or why there is none.
    pub fn cluster(&self) -> Result<&Arc<Cluster>, LookupError> {
        self.cluster
            .as_ref()
            .map_err(|cause| LookupError::Invalid { name: self.name.clone(), cause: cause.clone() })
    }

    /// The name of its plugin, if it has one.
    pub fn plugin(&self) -> Option<&str> {
        match &self.cluster.as_ref().ok()?.access.login {
            Login::Plugin(invocation) => Some(invocation.name()),
            _ => None,
        }
    }

    /// A host-name label that survives ssh's lower-casing. It depends on no other context, so it never moves to one.
    pub fn ssh_name(&self) -> String {
        if is_dns_label(&self.name) {
            return self.name.clone();
        }
        let tail = self.name.rsplit(['/', '@']).next().unwrap_or_default().to_ascii_lowercase();
        let words: Vec<_> =
            tail.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let readable = words.join("-");
        let readable = readable[readable.len().saturating_sub(40)..].trim_start_matches('-');
        // No context is its own ssh name with an underscore in it, so the two kinds cannot collide.
        format!("{readable}_{}", &digest([&self.name])[..8])
    }
}

/// The contexts of one load.
#[derive(Default)]
pub struct Contexts {
    /// `current-context`.
    pub current: Option<String>,
    /// See [`crate::kubeconfig::fingerprint`].
    pub fingerprint: String,
    /// Sorted.
    by_name: Vec<Arc<Context>>,
    by_user: HashMap<String, Vec<Arc<Context>>>,
}

impl Contexts {
    /// All of them, by name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Context>> {
        self.by_name.iter()
    }

    /// The one called `name`, or the current one.
    pub fn named(&self, name: Option<&str>) -> Result<&Arc<Context>, LookupError> {
        let name = name.filter(|name| !name.is_empty()).or(self.current.as_deref());
        let name = name.ok_or_else(|| LookupError::NoCurrent(self.some_names()))?;
        self.get(name).ok_or_else(|| match name {
            IN_CLUSTER => LookupError::NotInCluster,
            _ => LookupError::Unknown { name: name.into(), known: self.some_names() },
        })
    }

    /// The contexts of `user`.
    pub fn of_user(&self, user: &str) -> &[Arc<Context>] {
        self.by_user.get(user).map_or(&[], Vec::as_slice)
    }

    /// One that joins `user` to `cluster`. With no cluster named, any will do if they share a credential.
    pub fn joining(&self, user: &str, cluster: Option<&str>) -> Result<&Arc<Context>, LookupError> {
        let candidates =
            self.of_user(user).iter().filter(|it| cluster.is_none_or(|name| name == it.cluster_name));
        let source =
            |context: &Context| context.cluster.as_ref().ok().map(|cluster| Arc::as_ptr(&cluster.source));
        let mut usable = candidates.clone().filter(|context| context.cluster.is_ok());
        match usable.next() {
            Some(first) if usable.all(|other| source(other) == source(first)) => Ok(first),
            Some(_) => Err(LookupError::AmbiguousUser(user.into())),
            None => { candidates }.next().ok_or_else(|| LookupError::UnknownPair(user.into())),
        }
    }

    /// Like [`Self::joining`], but with no cluster named the user must have only one.
    pub fn at_one_cluster(&self, user: &str, cluster: Option<&str>) -> Result<&Arc<Context>, LookupError> {
        let context = self.joining(user, cluster)?;
        if cluster.is_none()
            && self.of_user(user).iter().any(|other| other.cluster_name != context.cluster_name)
        {
            return Err(LookupError::AmbiguousUser(user.into()));
        }
        Ok(context)
    }

    fn get(&self, name: &str) -> Option<&Arc<Context>> {
        self.by_name.get(self.by_name.binary_search_by_key(&name, |context| &context.name).ok()?)
    }

    fn some_names(&self) -> String {
        const SHOWN: usize = 10;
        let names: Vec<_> = self.iter().map(|context| &context.name).take(SHOWN).collect();
        format!(
            "{names:?}{}",
            if self.by_name.len() > SHOWN { " and more; see `kubeporter status`" } else { "" }
        )
    }

    fn clusters(&self) -> impl Iterator<Item = &Arc<Cluster>> {
        self.iter().filter_map(|context| context.cluster.as_ref().ok())
    }
}

/// Holds the contexts in service across reloads.
pub struct Registry {
    runner: Arc<Runner>,
    keep_spares: bool,
    contexts: watch::Sender<Option<Arc<Contexts>>>,
    load_error: RwLock<Option<String>>,
    publish_error: RwLock<Option<String>>,
}

impl Registry {
    /// An empty registry.
    pub fn new(runner: Runner, keep_spares: bool) -> Self {
        let (contexts, load_error, publish_error) = Default::default();
        Self { runner: Arc::new(runner), keep_spares, contexts, load_error, publish_error }
    }

    /// The contexts in service.
    pub fn contexts(&self) -> Result<Arc<Contexts>, LookupError> {
        let not_loaded =
            || LookupError::NotLoaded(self.error().unwrap_or("the kubeconfig is still loading".into()));
        self.contexts.borrow().clone().ok_or_else(not_loaded)
    }

    /// The context called `name`, or the current one.
    pub fn context(&self, name: Option<&str>) -> Result<Arc<Context>, LookupError> {
        self.contexts()?.named(name).cloned()
    }

    /// Why the kubeconfig on disk is not fully in service.
    pub fn error(&self) -> Option<String> {
        self.load_error.read().clone().or_else(|| self.publish_error.read().clone())
    }

    /// Records how the latest load went.
    pub fn set_load_error(&self, error: Option<String>) {
        *self.load_error.write() = error;
    }

    /// Records how the latest writing of the published files went.
    pub fn set_publish_error(&self, error: Option<String>) {
        *self.publish_error.write() = error;
    }

    /// Returns once there are contexts in service.
    pub async fn loaded(&self) {
        _ = self.contexts.subscribe().wait_for(Option::is_some).await;
    }

    /// Puts `kubeconfig` in service. A credential is kept if its login is unchanged, and connections if
    /// their server and identity are too.
    pub fn apply(&self, kubeconfig: &Kubeconfig) -> Arc<Contexts> {
        let old = self.contexts().unwrap_or_default();
        let mut known = Known::default();
        for cluster in old.clusters() {
            known.clusters.insert(&cluster.access, cluster.clone());
            known.sources.insert(&cluster.access.login, cluster.source.clone());
        }
        let (current, fingerprint) = (kubeconfig.current.clone(), kubeconfig.fingerprint.clone());
        let mut new = Contexts { current, fingerprint, ..Contexts::default() };
        for (name, entry) in &kubeconfig.contexts {
            let context = Context {
                name: name.clone(),
                file: entry.file.clone(),
                cluster_name: entry.cluster.clone(),
                user_name: entry.user.clone(),
                namespace: entry.namespace.clone(),
                cluster: entry
                    .access
                    .as_ref()
                    .map_err(String::clone)
                    .and_then(|it| self.cluster(it, &mut known)),
            };
            // A copy made under load would lie among the tunnels' buffers, and keep their pages once they have gone.
            let context =
                old.get(name).filter(|old| ***old == context).cloned().unwrap_or_else(|| context.into());
            if entry.file.is_some() {
                new.by_user.entry(entry.user.clone()).or_default().push(context.clone());
            }
            new.by_name.push(context);
        }
        let kept: HashSet<_> = new.clusters().map(|cluster| cluster.id).collect();
        old.clusters()
            .filter(|cluster| !kept.contains(&cluster.id))
            .for_each(|cluster| cluster.connections.retire());
        let new = Arc::new(new);
        self.contexts.send_replace(Some(new.clone()));
        new
    }

    fn cluster<'a>(&self, access: &'a Access, known: &mut Known<'a>) -> Result<Arc<Cluster>, String> {
        if let Some(cluster) = known.clusters.get(access) {
            return Ok(cluster.clone());
        }
        let source = known.sources.entry(&access.login);
        let source = source.or_insert_with(|| Arc::new(Source::new(&access.login, &self.runner)));
        let cluster = Arc::new(Cluster::new(access.clone(), source.clone(), self.keep_spares)?);
        known.clusters.insert(access, cluster.clone());
        Ok(cluster)
    }
}

#[derive(Default)]
struct Known<'a> {
    clusters: HashMap<&'a Access, Arc<Cluster>>,
    sources: HashMap<&'a Login, Arc<Source>>,
}
