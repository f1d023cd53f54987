//! A pod that has the sidecar and a controller.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::{Namespace, Run, eventually_some};

/// The published binary, as a controller calls it.
pub const CLI: &str = "/run/kubeporter/bin/kubeporter";
pub const WHOAMI: &str = "auth whoami -o=jsonpath={.status.userInfo.username}";

/// Prints the sidecar's log if the test is failing.
pub struct Pod<'a> {
    pub namespace: &'a Namespace,
    name: String,
}

impl<'a> Pod<'a> {
    /// Applies a pod or a workload, and waits until the namespace has that one pod.
    pub fn create(namespace: &'a Namespace, manifest: &Value) -> Self {
        namespace.apply(manifest);
        Self::only(namespace)
    }

    pub fn only(namespace: &'a Namespace) -> Self {
        let name = eventually_some("the pod", || {
            let pods = namespace.kubectl().args(["get", "pods", "-o=json"]).json();
            pods["items"][0]["metadata"]["name"].as_str().map(str::to_owned)
        });
        Self { namespace, name }
    }

    #[track_caller]
    pub fn start(namespace: &'a Namespace, manifest: &Value) -> Self {
        let pod = Self::create(namespace, manifest);
        pod.wait_ready();
        pod
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        self.namespace.wait_ready(&[&self.name]);
    }

    pub fn get(&self) -> Value {
        self.namespace.kubectl().args(["get", "pod", &self.name, "-o=json"]).json()
    }

    /// The status of the native sidecar's container.
    pub fn sidecar_status(&self) -> Value {
        self.get()["status"]["initContainerStatuses"][0].take()
    }

    /// The shared volume, as the node sees it.
    pub fn shared_volume(&self) -> PathBuf {
        let pod =
            self.namespace.cluster.file("kubelet/pods").join(self.get()["metadata"]["uid"].as_str().unwrap());
        pod.join("volumes/kubernetes.io~empty-dir/kubeporter")
    }

    pub fn exec(&self, container: &str, command: &[&str]) -> Command {
        let mut kubectl = self.namespace.kubectl();
        kubectl.args(["exec", "-i", &self.name, "-c", container, "--"]).args(command);
        kubectl
    }

    /// A shell script in the controller's container.
    pub fn sh(&self, script: &str) -> Command {
        self.exec("controller", &["sh", "-ec", script])
    }

    /// Writes a file that only the controller can read.
    pub fn write(&self, path: &str, content: &str) {
        // As an argument, because the stdin of a short `kubectl exec` does not always arrive whole.
        self.sh(&format!(r#"umask 077; printf %s "$0" >{path}"#)).arg(content).ok();
    }

    /// `connect ARGUMENTS`, aimed at a box pod's `hostname` port, must reach the pod of this name.
    #[track_caller]
    pub fn assert_reaches(&self, arguments: &str, name: &str) {
        assert_eq!(self.sh(&format!("{CLI} connect {arguments}")).ok(), name);
    }

    /// Live and recent tunnels, oldest first.
    pub fn tunnels(&self) -> Vec<Value> {
        serde_json::from_value(self.ask("/v1/tunnels")["tunnels"].take()).unwrap()
    }

    /// A `GET` on the socket, by curl in the controller's container.
    pub fn ask(&self, path: &str) -> Value {
        self.sh(&format!("curl -fsS --unix-socket /run/kubeporter/api.sock http://kubeporter{path}")).json()
    }

    pub fn log(&self, container: &str) -> String {
        self.namespace.kubectl().args(["logs", &self.name, "-c", container]).run().text()
    }

    #[track_caller]
    pub fn assert_never_restarted(&self) {
        assert_eq!(self.sidecar_status()["restartCount"], 0);
    }
}

impl Drop for Pod<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the sidecar's log\n{:.8000}", self.log("kubeporter"));
        }
    }
}
