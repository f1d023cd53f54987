//! A sidecar with its proxy on, and the clients that use it.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    Cluster, Kubeconfig, Namespace, Plugin, Response, Run, Sidecar, SidecarBuilder, encode, free_port,
};

/// How kubectl upgrades a connection for `exec`, `cp` and `port-forward`.
#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Spdy,
    WebSocket,
}

pub struct Proxy {
    pub sidecar: Sidecar,
    pub port: u16,
}

impl Proxy {
    pub fn start(kubeconfig: &Kubeconfig, plugins: &[&Plugin]) -> Self {
        Self::start_with(
            Sidecar::builder().kubeconfig(kubeconfig).args(plugins.iter().map(|plugin| plugin.allow_flag())),
        )
    }

    pub fn start_with(sidecar: SidecarBuilder) -> Self {
        let port = free_port();
        Self { sidecar: sidecar.args([format!("--proxy-port={port}")]).start(), port }
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.sidecar.dir().join("kubeconfig-proxy")
    }

    pub fn kubectl(&self) -> Command {
        Cluster::main().kubectl_with(&self.kubeconfig())
    }

    /// It logs each request to stderr, so that a test can see which transport was really used.
    pub fn kubectl_over(&self, transport: Transport) -> Command {
        let websockets = (transport == Transport::WebSocket).to_string();
        let mut kubectl = self.kubectl();
        kubectl.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", &websockets);
        kubectl.env("KUBECTL_PORT_FORWARD_WEBSOCKETS", &websockets).arg("-v=6");
        kubectl
    }

    /// A request to `/v1/proxy` on the socket, in the context `test`.
    pub fn over_socket(&self, method: &str, path: &str, body: Option<&Value>) -> Response {
        let body = body.map(Value::to_string).unwrap_or_default();
        self.sidecar.request(method, &socket_path("test", path), &[JSON], body.as_bytes())
    }
}

pub const JSON: (&str, &str) = ("Content-Type", "application/json");

pub fn socket_path(context: &str, path: &str) -> String {
    format!("/v1/proxy/{}{path}", encode(context))
}

pub fn config_map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": value}})
}

/// Makes a box pod's web server run `script` for `/cgi-bin/script`.
pub fn install_cgi(namespace: &Namespace, pod: &str, script: &str) {
    let install = r#"mkdir /www/cgi-bin && cd /www/cgi-bin && printf %s "$0" >script && chmod +x script"#;
    namespace.kubectl().args(["exec", pod, "--", "sh", "-c", install, script]).ok();
}
