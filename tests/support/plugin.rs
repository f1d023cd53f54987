//! Exec plugins made of shell scripts.

use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Cluster, search_path, unique, write_atomically, write_executable};

/// Counts the run and defines what a script may use.
const PRELUDE: &str = r#"
echo >>"$DIR/runs"
RUN=$(wc -l <"$DIR/runs")
case $KUBERNETES_EXEC_INFO in
  *v1beta1*) VERSION=client.authentication.k8s.io/v1beta1 ;;
  *) VERSION=client.authentication.k8s.io/v1 ;;
esac
reply() { printf '{"apiVersion":"%s","kind":"ExecCredential","status":%s}\n' "$VERSION" "$1"; }
after() { date -u -d "$1 seconds" +%Y-%m-%dT%H:%M:%SZ; }
issue() { curl -fsS "$ISSUER/$1?user=$NAME&seconds=$2&groups=${3-system:masters}&apiVersion=$VERSION"; }
. "$DIR/script"
"#;

/// A plugin that counts its runs. Its script may use:
///
/// - `$RUN`, the number of this run from 1, and `$DIR`, a directory of its own;
/// - `reply STATUS_JSON`, which prints an `ExecCredential`, and `after SECONDS`, a timestamp for it;
/// - with a cluster, `issue token|certificate SECONDS [GROUPS]`, which prints a real credential. The
///   user is the plugin's `name`, and is an administrator unless `GROUPS` is given.
pub struct Plugin {
    pub name: String,
    dir: TempDir,
}

impl Plugin {
    /// Needs no cluster.
    pub fn script(script: &str) -> Self {
        Self::create("", script)
    }

    /// A script that may `issue` this cluster's credentials.
    pub fn issuing(cluster: &Cluster, script: &str) -> Self {
        Self::create(&cluster.issuer(), script)
    }

    /// Each run gives a new token, which the API server refuses once `seconds` (and up to one more) have
    /// passed. From ten seconds up, the refusal can come up to ten seconds late.
    pub fn tokens(cluster: &Cluster, seconds: u32) -> Self {
        let plugin = Self::issuing(cluster, &format!("issue token {seconds}"));
        // A user's first short token is slow to come; take that wait here and not in the test.
        cluster.token(&plugin.name, &["system:masters"], seconds);
        plugin
    }

    /// Each run gives a new client certificate, which expires after `seconds` (and up to one more).
    pub fn certificates(cluster: &Cluster, seconds: u32) -> Self {
        Self::issuing(cluster, &format!("issue certificate {seconds}"))
    }

    fn create(issuer: &str, script: &str) -> Self {
        let plugin = Self { name: unique("plugin"), dir: TempDir::new().unwrap() };
        let (dir, name, path) = (plugin.dir.path().display(), &plugin.name, search_path());
        let program = format!("#!/bin/sh\nPATH='{path}' DIR='{dir}' NAME={name} ISSUER={issuer}{PRELUDE}");
        write_executable(&plugin.path(), &program);
        plugin.set_script(script);
        plugin
    }

    /// Changes what later runs do.
    pub fn set_script(&self, script: &str) {
        write_atomically(&self.file("script"), script);
    }

    /// How many runs have started.
    pub fn runs(&self) -> usize {
        std::fs::read(self.file("runs")).map_or(0, |lines| lines.len())
    }

    pub fn path(&self) -> PathBuf {
        self.file(&self.name)
    }

    /// A file in the script's `$DIR`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A kubeconfig's `user` entry, which the real kubectl can use too.
    pub fn user(&self) -> Value {
        json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": self.path(),
            "interactiveMode": "Never",
        }})
    }

    /// The flag that makes `serve` or `check` trust it.
    pub fn allow_flag(&self) -> String {
        format!("--allow-plugin={}={}", self.name, self.path().display())
    }
}
