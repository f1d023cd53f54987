//! The pod's own cluster: a context that must be asked for by name, and is never a fallback.

use std::{env, path::PathBuf, sync::Arc};

use super::{Access, Context, Login, Secrets, Server, files::Files};
use crate::x509;

/// The name of the context that uses the pod's service account.
pub const IN_CLUSTER: &str = "in-cluster";

/// What the kubelet tells a pod about its cluster.
#[derive(Clone)]
pub struct Pod {
    /// The API server's URL.
    pub server: String,
    /// The directory with the service account's `token`, `ca.crt` and `namespace`.
    pub account: PathBuf,
}

impl Pod {
    /// This process's pod, if it is in one that has a service account mounted.
    pub fn detect() -> Option<Self> {
        let (host, port) =
            (env::var("KUBERNETES_SERVICE_HOST").ok()?, env::var("KUBERNETES_SERVICE_PORT").ok()?);
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let account = PathBuf::from("/var/run/secrets/kubernetes.io/serviceaccount");
        account.is_dir().then(|| Self { server: format!("https://{host}:{port}"), account })
    }

    /// The namespace that kubectl uses here for a context that names none.
    pub fn kubectl_namespace(&self) -> Option<String> {
        let own = || Some(std::fs::read_to_string(self.account.join("namespace")).ok()?.trim().to_owned());
        let chosen = env::var("POD_NAMESPACE").ok().filter(|name| !name.is_empty()).or_else(own);
        chosen.filter(|_| self.account.join("token").is_file())
    }

    pub(super) fn context(&self, files: &mut Files) -> Option<Context> {
        let mut server = Server::at(&self.server).ok()?;
        server.ca = x509::certificates(files.read(&self.account.join("ca.crt")).ok()?.as_bytes()).ok()?;
        let token = files.token(&self.account.join("token"), &server).ok()?;
        let login = Login::Static(Arc::new(Secrets { token: Some(token), ..Secrets::default() }));
        Some(Context {
            file: None,
            cluster: IN_CLUSTER.into(),
            user: IN_CLUSTER.into(),
            namespace: files.read(&self.account.join("namespace")).ok().map(|name| name.trim().into()),
            access: Ok(Access { server: Arc::new(server), login, impersonation: None }),
        })
    }
}

/// A loopback server with the same CA as the pod's own cluster is that cluster, seen from its host.
pub fn instead_of_loopback(server: Server, own: Option<&Server>) -> Server {
    match own {
        Some(own) if server.tls && server.is_loopback() && server.ca.iter().any(|ca| own.ca.contains(ca)) => {
            Server { authority: own.authority.clone(), tls_name: None, proxy: None, ..server }
        }
        _ => server,
    }
}
