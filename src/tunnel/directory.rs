//! Looks objects up: from a watch while one is running, and by a plain read otherwise.

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures_util::StreamExt;
use http::StatusCode;
use kube::{
    Api,
    api::{DynamicObject, ListParams},
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Error, objects::Object, target::Kind};
use crate::{
    cluster::{self, Cluster},
    text::one_line,
};

/// A watch ends when nobody has asked it for this long.
const KEPT_FOR: Duration = Duration::from_secs(300);
/// Each is a connection. Past this, look-ups are plain reads.
const MOST_WATCHES: usize = 256;
const READ_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    Named(Kind, String),
    PodsLabelled(String),
}

pub type Objects = Arc<BTreeMap<String, Object>>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    cluster: u64,
    namespace: String,
    query: Query,
}

#[derive(Default)]
pub struct Directory {
    entries: Arc<Mutex<HashMap<Key, Arc<Entry>>>>,
}

struct Entry {
    /// Present only while the watch is known to be in step.
    watched: Mutex<Option<Objects>>,
    asked: Mutex<Instant>,
    /// The latest plain read and when it ended, shared by all who were waiting for it.
    read: tokio::sync::Mutex<Option<(Instant, Result<Objects, Error>)>>,
}

impl Directory {
    /// What matches `query`. `fresh` asks the server even if a watch has an answer.
    pub async fn find(
        &self,
        cluster: &Arc<Cluster>,
        namespace: &str,
        query: &Query,
        fresh: bool,
    ) -> Result<Objects, Error> {
        let key = Key { cluster: cluster.id, namespace: namespace.into(), query: query.clone() };
        let asked = Instant::now();
        let entry = self.entry(cluster, &key);
        *entry.asked.lock() = asked;
        if !fresh && let Some(objects) = entry.watched.lock().clone() {
            return Ok(objects);
        }
        let mut latest = entry.read.lock().await;
        match &*latest {
            Some((ended, result)) if *ended > asked => result.clone(),
            // An open can do without either of these; asking again would cost every open a round trip.
            Some((ended, forbidden @ Err(Error::Refused { code: StatusCode::FORBIDDEN, .. })))
                if matches!(query, Query::Named(Kind::Pod | Kind::ReplicaSet, _))
                    && !fresh
                    && ended.elapsed() < KEPT_FOR =>
            {
                forbidden.clone()
            }
            _ => {
                let result = timeout(READ_DEADLINE, Box::pin(read(cluster, &key))).await;
                let result = result.unwrap_or_else(|_| {
                    cluster.distrust_connections();
                    Err(Error::Silent)
                });
                latest.insert((Instant::now(), result)).1.clone()
            }
        }
    }

    fn entry(&self, cluster: &Arc<Cluster>, key: &Key) -> Arc<Entry> {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get(key) {
            return entry.clone();
        }
        let (watched, read) = Default::default();
        let entry = Arc::new(Entry { watched, asked: Mutex::new(Instant::now()), read });
        if entries.len() < MOST_WATCHES {
            entries.insert(key.clone(), entry.clone());
            let (entries, entry, cluster, key) =
                (self.entries.clone(), entry.clone(), cluster.clone(), key.clone());
            tokio::spawn(async move {
                let era = cluster.era();
                tokio::select! {
                    () = entry.watch(&cluster, &key) => {}
                    () = entry.unwanted() => {}
                    () = era.cancelled() => {}
                }
                entries.lock().remove(&key);
            });
        }
        entry
    }
}

impl Entry {
    /// Returns when this entry should go; the next look-up then starts another.
    async fn watch(&self, cluster: &Arc<Cluster>, key: &Key) {
        // The caller's own read goes first, and a name that does not exist is not worth a watch.
        tokio::task::yield_now().await;
        let first_read = self.read.lock().await.as_ref().map(|(_, result)| result.clone());
        let forbidden = match first_read {
            Some(Ok(objects)) if objects.is_empty() => false,
            Some(Err(error)) => matches!(error, Error::Refused { code: StatusCode::FORBIDDEN, .. }),
            _ => self.follow(cluster, key).await,
        };
        *self.watched.lock() = None;
        sleep(if forbidden { KEPT_FOR } else { Duration::from_secs(1) }).await;
    }

    /// Follows a watch up to its first error, or until nothing matches. Returns whether it was forbidden.
    async fn follow(&self, cluster: &Arc<Cluster>, key: &Key) -> bool {
        let config = match &key.query {
            Query::Named(_, name) => watcher::Config::default().fields(&format!("metadata.name={name}")),
            Query::PodsLabelled(selector) => watcher::Config::default().labels(selector),
        };
        let mut events = pin!(watcher::watcher(api(cluster, key), config));
        let mut listed = BTreeMap::new();
        while let Some(event) = events.next().await {
            let mut watched = self.watched.lock();
            match (event, watched.as_mut().map(Arc::make_mut)) {
                (Ok(Event::Init), _) => *watched = None,
                (Ok(Event::InitApply(object)), _) => listed.extend([by_name(object)]),
                (Ok(Event::InitDone), _) => *watched = Some(Arc::new(std::mem::take(&mut listed))),
                (Ok(Event::Apply(object)), Some(objects)) => objects.extend([by_name(object)]),
                (Ok(Event::Delete(object)), Some(objects)) => _ = objects.remove(&by_name(object).0),
                (Ok(_), None) => {}
                (Err(error), _) => {
                    tracing::debug!("watch ended: {error}");
                    return is_forbidden(&error);
                }
            }
            if watched.as_ref().is_some_and(|objects| objects.is_empty()) {
                break;
            }
        }
        false
    }

    async fn unwanted(&self) {
        loop {
            let deadline = *self.asked.lock() + KEPT_FOR;
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}

fn is_forbidden(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        WatchError(status)
        | InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status)) => status.code == StatusCode::FORBIDDEN,
        _ => false,
    }
}

fn api(cluster: &Arc<Cluster>, key: &Key) -> Api<DynamicObject> {
    let kind = if let Query::Named(kind, _) = key.query { kind } else { Kind::Pod };
    Api::namespaced_with(cluster.client(), &key.namespace, &kind.resource())
}

fn by_name(object: DynamicObject) -> (String, Object) {
    let object = Object::from(object);
    (object.name.clone(), object)
}

async fn read(cluster: &Arc<Cluster>, key: &Key) -> Result<Objects, Error> {
    let api = api(cluster, key);
    let found = match &key.query {
        Query::Named(_, name) => api.get_opt(name).await.map(Vec::from_iter),
        Query::PodsLabelled(selector) => {
            api.list(&ListParams::default().labels(selector)).await.map(|list| list.items)
        }
    };
    Ok(Arc::new(found.map_err(explain)?.into_iter().map(by_name).collect()))
}

fn explain(error: kube::Error) -> Error {
    let (code, text) = match error {
        kube::Error::Api(status) => (StatusCode::from_u16(status.code).ok(), status.message),
        kube::Error::Service(error) => match error.downcast::<cluster::Error>() {
            Ok(error) => return Error::Cluster(*error),
            Err(error) => (None, error.to_string()),
        },
        error => (None, error.to_string()),
    };
    Error::Refused { code: code.unwrap_or(StatusCode::BAD_GATEWAY), text: one_line(&text) }
}
