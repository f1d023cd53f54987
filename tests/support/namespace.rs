//! A namespace that belongs to one test, and the pods in it.

use std::process::Command;

use serde_json::{Value, json};

use super::{Cluster, Kubeconfig, PATIENCE, Run, eventually, unique};

/// The manifest of a box pod. Its `spec` also serves in a workload's template.
pub fn box_pod(name: &str) -> Value {
    let mut pod: Value = serde_json::from_str(include_str!("../cluster/box.json")).unwrap();
    pod["metadata"]["name"] = name.into();
    pod
}

/// Deleted when dropped, with everything in it.
pub struct Namespace {
    pub name: String,
    pub cluster: Cluster,
}

impl Namespace {
    pub(super) fn create(cluster: &Cluster) -> Self {
        let namespace = Self { name: unique("test"), cluster: cluster.clone() };
        cluster.kubectl().args(["create", "namespace", &namespace.name]).ok();
        eventually("the default service account, without which pods are refused", || {
            namespace.kubectl().args(["get", "serviceaccount", "default"]).run().status.success()
        });
        namespace
    }

    /// The real kubectl, as `admin`, in this namespace.
    pub fn kubectl(&self) -> Command {
        let mut command = self.cluster.kubectl();
        command.args(["-n", &self.name]);
        command
    }

    /// One context, `test`, as `token-admin`, in this namespace.
    pub fn kubeconfig(&self) -> Kubeconfig {
        self.cluster.kubeconfig().namespace(&self.name)
    }

    /// Applies a manifest: YAML text, or a JSON value.
    #[track_caller]
    pub fn apply(&self, manifest: &(impl ToString + ?Sized)) {
        let apply = ["apply", "--server-side", "--force-conflicts", "-f", "-"];
        self.kubectl().args(apply).run_with(manifest.to_string()).ok();
    }

    /// Starts box pods with these names, and waits until they serve.
    #[track_caller]
    pub fn start_boxes(&self, names: &[&str]) {
        let pods: Vec<_> = names.iter().map(|name| box_pod(name)).collect();
        self.apply(&json!({"apiVersion": "v1", "kind": "List", "items": pods}));
        self.wait_ready(names);
    }

    #[track_caller]
    pub fn wait_ready(&self, pods: &[&str]) {
        let timeout = format!("--timeout={}s", PATIENCE.as_secs());
        self.kubectl().args(["wait", "--for=condition=Ready", &timeout, "pod"]).args(pods).ok();
    }

    /// Deletes a pod and waits until it is gone.
    #[track_caller]
    pub fn delete_pod(&self, pod: &str) {
        self.kubectl().args(["delete", "pod", pod]).ok();
    }

    /// Runs a shell script in a pod, and gives its stdout, trimmed.
    #[track_caller]
    pub fn exec(&self, pod: &str, script: &str) -> String {
        self.kubectl().args(["exec", pod, "--", "sh", "-c", script]).ok()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let state = self.kubectl().args(["get", "pods,events"]).run();
            eprintln!("--- namespace {}\n{}", self.name, state.text());
        }
        self.cluster.kubectl().args(["delete", "namespace", "--wait=false", &self.name]).run();
    }
}
