//! Runs `gateway.py`, which sees each request that the sidecar makes and can refuse a transport.

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::support::*;

pub struct Gateway {
    /// A kubeconfig's `cluster` entry that leads through it.
    pub entry: Value,
    cluster: Cluster,
    log: NamedTempFile,
    _process: Process,
}

impl Gateway {
    pub fn new(cluster: &Cluster, mode: &str) -> Self {
        let (log, script) = (NamedTempFile::new().unwrap(), repository().join("tests/tunnels/gateway.py"));
        let process = python()
            .arg(script)
            .arg(cluster.file(""))
            .args([&cluster.address(), mode])
            .arg(log.path())
            .start();
        let entry = cluster.entry_at(&format!("https://127.0.0.1:{}", process.line()));
        Self { entry, cluster: cluster.clone(), log, _process: process }
    }

    pub fn kubeconfig(&self) -> Kubeconfig {
        Kubeconfig::new().context("test", self.entry.clone(), self.cluster.token_user())
    }

    /// The rest of each line of a kind: `spdy`, `websocket`, `read`, `watch` or `streams`.
    pub fn seen(&self, kind: &str) -> Vec<String> {
        let log = std::fs::read_to_string(self.log.path()).unwrap();
        log.lines().filter_map(|line| Some(line.strip_prefix(kind)?.trim().to_owned())).collect()
    }

    pub fn count(&self, kind: &str) -> usize {
        self.seen(kind).len()
    }
}
