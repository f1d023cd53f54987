//! The running test clusters, as `tests/cluster/cluster` left them.

use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Kubeconfig, Namespace, Run, clean_command, repository, tools};

/// The ports of a box pod. Its manifest gives each the same name, in lower case.
pub mod port {
    pub const ECHO: u16 = 7;
    pub const DISCARD: u16 = 9;
    /// Replies with the pod's name and a newline, then closes.
    pub const HOSTNAME: u16 = 11;
    /// Replies `late` and a newline after three seconds, then closes.
    pub const LATE: u16 = 13;
    /// Sends zeros without end.
    pub const ZEROS: u16 = 19;
    pub const SSH: u16 = 22;
    /// Answers `GET /` with `ok` and a newline.
    pub const HTTP: u16 = 80;
    /// Nothing listens here.
    pub const CLOSED: u16 = 81;
}

/// One cluster. Its pod `default/box` is shared, so a test that disturbs a pod makes its own.
#[derive(Clone)]
pub struct Cluster {
    dir: PathBuf,
}

impl Cluster {
    /// The cluster in whose network this test runs.
    pub fn main() -> Self {
        let dir = std::env::var_os("CLUSTER");
        Self { dir: dir.expect("run this test with `make test` or `tests/cluster/cluster run`").into() }
    }

    /// The second cluster, on the older Kubernetes.
    pub fn old() -> Self {
        let dir = Self::main().file("old");
        assert!(dir.exists(), "this test needs the older cluster too: start with `cluster up --old`");
        Self { dir }
    }

    /// A file of its state: `ca.crt`, `ca.key`, `server.crt`, `server.key`, `admin.yaml`, `token.yaml`...
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.file(name)).unwrap().trim().to_owned()
    }

    /// A file as a kubeconfig's `-data` fields hold it.
    pub fn base64(&self, name: &str) -> String {
        BASE64_STANDARD.encode(std::fs::read(self.file(name)).unwrap())
    }

    /// The API server's `IP:PORT`, which tests and pods of either cluster can reach.
    pub fn address(&self) -> String {
        format!("{}:6443", self.read("address"))
    }

    pub fn server(&self) -> String {
        format!("https://{}", self.address())
    }

    /// The URL of `tests/cluster/issuer.py`, which pods can reach too.
    pub fn issuer(&self) -> String {
        format!("http://{}:6480", self.read("address"))
    }

    /// The key that logs in to any box pod as root.
    pub fn ssh_key(&self) -> PathBuf {
        self.file("id_ed25519")
    }

    /// A kubeconfig's `cluster` entry.
    pub fn entry(&self) -> Value {
        self.entry_at(&self.server())
    }

    /// A `cluster` entry for another way in, such as a relay.
    pub fn entry_at(&self, server: &str) -> Value {
        json!({"server": server, "certificate-authority-data": self.base64("ca.crt")})
    }

    /// A `user` entry with the static token of the administrator `token-admin`.
    pub fn token_user(&self) -> Value {
        json!({"token": self.read("token")})
    }

    /// A `user` entry with the client certificate of the administrator `admin`.
    pub fn certificate_user(&self) -> Value {
        json!({"client-certificate-data": self.base64("admin.crt"), "client-key-data": self.base64("admin.key")})
    }

    /// One context, `test`, as `token-admin`.
    pub fn kubeconfig(&self) -> Kubeconfig {
        Kubeconfig::new().context("test", self.entry(), self.token_user())
    }

    /// The real kubectl, as `admin`.
    pub fn kubectl(&self) -> Command {
        self.kubectl_with(&self.file("admin.yaml"))
    }

    /// The real kubectl, on another kubeconfig.
    pub fn kubectl_with(&self, kubeconfig: &Path) -> Command {
        let mut command = clean_command(tools().join("bin/kubectl"));
        command.env("KUBECONFIG", kubeconfig).env("KUBECACHEDIR", self.file("kubectl-cache"));
        command
    }

    /// A new namespace, deleted when dropped.
    pub fn namespace(&self) -> Namespace {
        Namespace::create(self)
    }

    /// A token for `user` that the API server refuses after `seconds`. `system:masters` may do anything.
    pub fn token(&self, user: &str, groups: &[&str], seconds: u32) -> String {
        let credential =
            self.ask_issuer(&format!("token?user={user}&groups={}&seconds={seconds}", groups.join(",")));
        credential["status"]["token"].as_str().unwrap().to_owned()
    }

    /// Revokes every token given to `user` so far. Returns once the API server refuses them all, which
    /// takes up to ten seconds.
    pub fn revoke(&self, user: &str) {
        self.ask_issuer(&format!("revoke?user={user}"));
    }

    fn ask_issuer(&self, request: &str) -> Value {
        clean_command("curl").args(["-fsS", &format!("{}/{request}", self.issuer())]).json()
    }

    /// The name by which the API server knows this token, or `None` when it answers 401.
    pub fn user_of(&self, token: &str) -> Option<String> {
        let mut whoami = self.kubectl_with(&self.file("token.yaml"));
        let answer = whoami
            .args(["auth", "whoami", "-o=jsonpath={.status.userInfo.username}", "--token", token])
            .run();
        (!answer.stderr.contains("Unauthorized")).then(|| answer.ok())
    }

    /// Imports an OCI or Docker image archive.
    pub fn load_image(&self, archive: &Path) {
        self.script().arg("load").arg(archive).ok();
    }

    /// Kills the API server and waits for its successor. Only for a cluster that no other test shares.
    pub fn restart_apiserver(&self) {
        self.script().arg("restart-apiserver").ok();
    }

    fn script(&self) -> Command {
        let mut command = Command::new(repository().join("tests/cluster/cluster"));
        command.env("CLUSTER", &self.dir);
        command
    }
}
