//! Stanzas, and a sidecar whose image holds only the programs that a test puts there.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Cluster, Kubeconfig, Run, Sidecar, SidecarBuilder, search_path};

pub const V1BETA1: &str = "client.authentication.k8s.io/v1beta1";

/// A `user` entry from a shell-like line: variables, the command, then its arguments.
pub fn user(line: &str) -> Value {
    let (env, words) = split(line);
    let env: Vec<_> = env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    json!({"exec": {"apiVersion": V1BETA1, "command": words[0], "args": words[1..], "env": env}})
}

/// The leading variables of a shell-like line, and its other words.
pub fn split(line: &str) -> (Vec<(String, String)>, Vec<String>) {
    let words = shlex::split(line).unwrap();
    let variable = |word: &String| word.split_once('=').map(|(name, value)| (name.into(), value.into()));
    let env: Vec<_> = words.iter().map_while(variable).collect();
    let rest = words[env.len()..].to_vec();
    (env, rest)
}

/// A context for each named line, on a server that is never called.
pub fn kubeconfig(lines: &[(&str, &str)]) -> Kubeconfig {
    lines.iter().fold(Kubeconfig::new(), |config, (name, line)| {
        config.context(name, json!({"server": "https://127.0.0.1:1"}), user(line))
    })
}

/// A sidecar whose `PATH` is its own `bin/`, with links to these installed programs.
pub fn with_programs(programs: &[&str]) -> SidecarBuilder {
    let builder = Sidecar::builder();
    let bin = builder.path("bin");
    fs::create_dir(&bin).unwrap();
    for program in programs {
        std::os::unix::fs::symlink(installed(program), bin.join(program)).unwrap();
    }
    builder.env("PATH", bin)
}

pub fn installed(program: &str) -> PathBuf {
    let found = std::env::split_paths(&search_path()).map(|dir| dir.join(program)).find(|path| path.exists());
    found.unwrap_or_else(|| panic!("{program} is not installed; run tests/cluster/install"))
}

/// Writes a file and its directories.
pub fn write(path: &Path, content: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Why a context has no token.
#[track_caller]
pub fn failure(sidecar: &Sidecar, context: &str) -> String {
    sidecar.cli(&["token", "--context", context]).fails()
}

/// Who the real kubectl is in the cluster, through the published kubeconfig.
#[track_caller]
pub fn whoami(cluster: &Cluster, sidecar: &Sidecar) -> Value {
    let review = cluster.kubectl_with(&sidecar.published()).args(["auth", "whoami", "-o", "json"]).json();
    review["status"]["userInfo"]["username"].clone()
}
