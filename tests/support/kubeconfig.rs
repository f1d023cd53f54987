//! Building kubeconfigs.

use std::fmt;
use std::path::Path;

use serde_json::{Value, json};

use super::write_atomically;

/// A kubeconfig, displayed as JSON. Edit `json` for whatever the methods do not cover.
#[derive(Clone)]
pub struct Kubeconfig {
    pub json: Value,
}

impl Kubeconfig {
    pub fn new() -> Self {
        Self {
            json: json!({"apiVersion": "v1", "kind": "Config", "clusters": [], "users": [], "contexts": []}),
        }
    }

    /// Adds a context, with a cluster and a user of the same name. The first context is the current one.
    pub fn context(self, name: &str, cluster: Value, user: Value) -> Self {
        self.cluster(name, cluster).user(name, user).context_of(name, name, name)
    }

    /// Adds a context that refers to entries by name.
    pub fn context_of(mut self, name: &str, cluster: &str, user: &str) -> Self {
        if self.json["current-context"].is_null() {
            self = self.current(name);
        }
        self.add("context", name, json!({"cluster": cluster, "user": user}))
    }

    pub fn cluster(self, name: &str, cluster: Value) -> Self {
        self.add("cluster", name, cluster)
    }

    pub fn user(self, name: &str, user: Value) -> Self {
        self.add("user", name, user)
    }

    /// Sets the namespace of the context added last.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.json["contexts"].as_array_mut().unwrap().last_mut().unwrap()["context"]["namespace"] =
            namespace.into();
        self
    }

    pub fn current(mut self, context: &str) -> Self {
        self.json["current-context"] = context.into();
        self
    }

    pub fn write(&self, path: &Path) {
        write_atomically(path, self.to_string());
    }

    fn add(mut self, kind: &str, name: &str, body: Value) -> Self {
        let mut entry = json!({"name": name});
        entry[kind] = body;
        self.json[format!("{kind}s")].as_array_mut().unwrap().push(entry);
        self
    }
}

impl fmt::Display for Kubeconfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#}", self.json)
    }
}
