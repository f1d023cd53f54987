//! The types on the wire, shared by the server and its clients.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The response header that names a tunnel, for `/v1/tunnels/ID`.
pub const TUNNEL_ID: &str = "kubeporter-tunnel-id";
/// The `Upgrade` after which the connection itself carries the tunnel's bytes.
pub const UPGRADE_BYTES: &str = "tcp";
/// The `Upgrade` after which the caller passes a socket, which the sidecar then reads and writes.
pub const UPGRADE_DESCRIPTOR: &str = "tcp-fd";
/// The versions of the exec protocol, newest first.
pub const EXEC_VERSIONS: [&str; 2] =
    ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];
/// The cluster extension that clients hand to an exec plugin as `spec.cluster.config`.
pub const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

/// An error, in the shape that Kubernetes clients know.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// `Status`.
    pub kind: String,
    /// `v1`.
    pub api_version: String,
    /// `Failure`.
    pub status: String,
    /// The context, the cause and the fix.
    pub message: String,
    /// The kind of failure, in one word.
    pub reason: String,
    /// The HTTP status.
    pub code: u16,
}

/// Which credential is wanted: a context's, or that of a user at a cluster.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CredentialQuery {
    /// The current context, unless this or `user` is given.
    pub context: Option<String>,
    /// How the published kubeconfigs ask: an exec stanza belongs to a user, not to a context.
    pub user: Option<String>,
    /// The cluster that `user` is about to call.
    pub cluster: Option<String>,
    /// What the client's copy of the published kubeconfig says of that cluster's server.
    pub server_seal: Option<String>,
    /// What it says of whom `user` impersonates.
    pub impersonation_seal: Option<String>,
    /// The version of the `ExecCredential` to return.
    pub api_version: Option<String>,
    /// Ask for the local token of the API proxy instead.
    #[serde(default)]
    pub proxy: bool,
}

/// The answer of `/v1/token`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    /// The bearer token.
    pub token: String,
    /// When to ask again at the latest.
    pub expiration_timestamp: Timestamp,
}

/// The answer of `/v1/credential`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExecCredential<'a> {
    /// One of [`EXEC_VERSIONS`].
    pub api_version: &'a str,
    /// `ExecCredential`.
    pub kind: &'static str,
    /// The credential.
    pub status: ExecStatus<'a>,
}

/// A token, a client certificate, or both.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExecStatus<'a> {
    /// The bearer token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<&'a str>,
    /// The certificate chain, as PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_certificate_data: Option<&'a str>,
    /// Its key, as PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_key_data: Option<&'a str>,
    /// When to ask again at the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiration_timestamp: Option<Timestamp>,
}

/// The answer of `/v1/contexts`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contexts {
    /// The context used when none is named.
    pub current_context: Option<String>,
    /// Why the kubeconfig on disk is not the one in service.
    pub kubeconfig_error: Option<String>,
    /// Every context, by name.
    pub contexts: Vec<Context>,
}

/// One context. It holds no secret.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Context {
    /// Its name in the kubeconfig.
    pub name: String,
    /// Its name in an ssh host name.
    pub ssh_name: String,
    /// The API server.
    pub server: Option<String>,
    /// The default namespace.
    pub namespace: String,
    /// The exec plugin, if it has one.
    pub plugin: Option<String>,
    /// `ready`, `idle` (its plugin has not been needed), `failing` or `invalid`.
    pub state: String,
    /// When the credential in hand expires.
    pub expiration_timestamp: Option<Timestamp>,
    /// Why it is invalid, or why the last renewal failed.
    pub last_error: Option<String>,
}

/// The answer of `/v1/source`: enough to tell whether a kubeconfig is the one in service.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// A digest of the identity and content of the files.
    pub files: String,
    /// Whether the context's identity comes from a plugin, and so from the container that runs it.
    pub uses_plugin: bool,
    /// The context's namespace, if it names one.
    pub namespace: Option<String>,
    /// Whether the context is the pod's own service account.
    pub in_cluster: bool,
}

/// Where a tunnel is to go.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TunnelQuery {
    /// The current context by default.
    pub context: Option<String>,
    /// The context's namespace by default.
    pub namespace: Option<String>,
    /// A pod's name, or `KIND/NAME`.
    pub target: String,
    /// A number or a name.
    pub port: String,
    /// How long to wait for a pod that is starting, such as `30s`.
    pub pod_running_timeout: Option<String>,
    /// From an earlier [`Destination`]: refuse if the context now leads to another cluster.
    pub server_seal: Option<String>,
}

/// The answer of `/v1/target`: where a tunnel would go now.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    /// The context, with the default filled in.
    pub context: String,
    /// The namespace, with the default filled in.
    pub namespace: String,
    /// The pod chosen.
    pub pod: String,
    /// The pod's port.
    pub port: u16,
    /// The number of the port asked for, which for a service is the service's own.
    pub requested_port: u16,
    /// Stands for the context's cluster.
    pub server_seal: String,
}

/// The answer of `/v1/tunnels`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Tunnels {
    /// Live and recent tunnels, oldest first.
    pub tunnels: Vec<Tunnel>,
}

/// One live or recent tunnel.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tunnel {
    /// Unique across restarts.
    pub id: String,
    /// The caller's uid; a TCP caller has none.
    pub uid: Option<u32>,
    /// The context.
    pub context: String,
    /// The namespace.
    pub namespace: String,
    /// What was asked for.
    pub target: String,
    /// The pod reached.
    pub pod: String,
    /// The pod's port.
    pub port: u16,
    /// When it opened.
    pub opened: Timestamp,
    /// Bytes from the caller.
    pub bytes_up: u64,
    /// Bytes to the caller.
    pub bytes_down: u64,
    /// Absent while it is open.
    pub end: Option<End>,
}

/// How a tunnel ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    /// The kind of end.
    pub reason: Reason,
    /// False if bytes may be missing.
    pub clean: bool,
    /// The same in words.
    pub message: String,
}

impl End {
    /// An end for `reason`.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        let clean = matches!(reason, Reason::CallerClosed | Reason::Unanswered | Reason::PodClosed);
        Self { reason, clean, message: message.into() }
    }
}

/// The kinds of end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// The caller closed first.
    CallerClosed,
    /// The caller finished sending and listened on, and the pod took it all but never replied.
    Unanswered,
    /// The program in the pod closed first.
    PodClosed,
    /// Nothing listens on the port.
    Refused,
    /// The pod was deleted or replaced.
    PodGone,
    /// The connection failed inside the pod.
    PodReset,
    /// The node closed the connection while one side had not finished.
    CutShort,
    /// The connection to the API server failed.
    LinkLost,
    /// The caller died, or left bytes unread.
    CallerLost,
    /// The sidecar stopped.
    Shutdown,
}

impl Reason {
    /// The name used on the wire, in logs and in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::CallerClosed => "caller-closed",
            Self::Unanswered => "unanswered",
            Self::PodClosed => "pod-closed",
            Self::Refused => "refused",
            Self::PodGone => "pod-gone",
            Self::PodReset => "pod-reset",
            Self::CutShort => "cut-short",
            Self::LinkLost => "link-lost",
            Self::CallerLost => "caller-lost",
            Self::Shutdown => "shutdown",
        }
    }
}
