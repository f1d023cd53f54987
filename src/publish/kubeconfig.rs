//! The kubeconfigs for unmodified clients. They keep every name and hold no secret.

use std::{collections::HashMap, io};

use serde_json::{Value, json};

use crate::{
    api::{EXEC_EXTENSION, EXEC_VERSIONS},
    atomic_file,
    kubeconfig::{Impersonation, Kubeconfig, Server},
    proxy::cluster_prefix,
    volume::Volume,
};

/// Stands in for a cluster that is broken or not allowed, so that no client sends a credential there.
const NOWHERE: &str = "https://unusable.invalid";

/// The text of both files.
pub struct Published {
    direct: String,
    proxied: Option<String>,
}

impl Published {
    /// The files for `source`. `proxy` is the loopback listener, if there is one.
    pub fn render(source: &Kubeconfig, volume: &Volume, proxy: Option<&Server>) -> io::Result<Self> {
        let proxied = proxy.map(|proxy| render(source, volume, Some(proxy))).transpose()?;
        Ok(Self { direct: render(source, volume, None)?, proxied })
    }

    /// Writes whichever has changed.
    pub fn write(&self, volume: &Volume) -> io::Result<()> {
        match &self.proxied {
            Some(text) => atomic_file::write(&volume.proxy_kubeconfig(), 0o644, text.as_bytes())?,
            None => _ = std::fs::remove_file(volume.proxy_kubeconfig()),
        }
        atomic_file::write(&volume.kubeconfig(), 0o644, self.direct.as_bytes())
    }
}

fn render(source: &Kubeconfig, volume: &Volume, proxy: Option<&Server>) -> io::Result<String> {
    let command = volume.binary().into_os_string().into_string();
    let command = command.map_err(|_| io::Error::other("the path in --dir is not UTF-8"))?;

    let clusters = source.clusters.iter().map(|(name, server)| {
        let mut cluster = match (proxy, server) {
            (Some(proxy), _) => Server { prefix: cluster_prefix(name), ..proxy.clone() }.public_fields(),
            (None, Some(server)) => server.public_fields(),
            (None, None) => json!({ "server": NOWHERE }),
        };
        // This tells `credential` which cluster it is being called for.
        let mut extension = json!({ "cluster": name });
        if proxy.is_none() {
            extension["seal"] = server.as_ref().map(|server| server.seal()).unwrap_or_default().into();
        }
        cluster["extensions"] = json!([{ "name": EXEC_EXTENSION, "extension": extension }]);
        json!({ "name": name, "cluster": cluster })
    });

    let only_servers = if proxy.is_none() { only_servers(source) } else { HashMap::new() };
    let exec = |user: &str, impersonation: Option<&Impersonation>| {
        let seal =
            impersonation.map(|impersonation| format!("--impersonation-seal={}", impersonation.seal()));
        // Some clients do not pass on the cluster's extension.
        let server_seal = only_servers.get(user).map(|server| format!("--server-seal={}", server.seal()));
        let args = ["credential".to_owned(), format!("--user={user}")];
        json!({
            // Every client has v1beta1; v1 came with client-go 1.22.
            "apiVersion": EXEC_VERSIONS[1],
            "command": command,
            "args": args.into_iter().chain(seal).chain(server_seal).chain(proxy.map(|_| "--proxy".into())).collect::<Vec<_>>(),
            "interactiveMode": "Never",
            "provideClusterInfo": true,
        })
    };
    let mut users: Vec<_> = (source.users.iter())
        .map(|(name, user)| {
            // Through the proxy, the sidecar does the impersonating.
            let impersonation = user.impersonation.as_ref().filter(|_| proxy.is_none());
            let mut fields = impersonation.map_or(json!({}), |impersonation| json!(impersonation));
            if user.authenticates || proxy.is_some() {
                fields["exec"] = exec(name, impersonation);
            }
            json!({ "name": name, "user": fields })
        })
        .collect();

    // The proxy wants a token from every caller, so a context with no user borrows one.
    let (mut stand_in, mut stand_in_used) = ("anonymous".to_owned(), false);
    while source.users.contains_key(&stand_in) {
        stand_in.push('-');
    }
    let contexts: Vec<_> = (source.contexts.iter().filter(|(_, context)| context.file.is_some()))
        .map(|(name, context)| {
            let borrows = context.user.is_empty() && proxy.is_some();
            stand_in_used |= borrows;
            let mut fields = json!({ "cluster": context.cluster, "user": if borrows { &stand_in } else { &context.user } });
            if let Some(namespace) = &context.namespace {
                fields["namespace"] = namespace.as_str().into();
            }
            json!({ "name": name, "context": fields })
        })
        .collect();
    users.extend(stand_in_used.then(|| json!({ "name": stand_in, "user": { "exec": exec("", None) } })));

    to_yaml(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": source.current.as_deref().unwrap_or_default(),
        "clusters": clusters.collect::<Vec<_>>(),
        "users": users,
        "contexts": contexts,
    }))
}

/// The server of each user whose contexts name only one cluster.
fn only_servers(source: &Kubeconfig) -> HashMap<&str, &Server> {
    let mut clusters = HashMap::new();
    for context in source.contexts.values().filter(|context| context.file.is_some()) {
        clusters
            .entry(context.user.as_str())
            .or_insert(Some(&context.cluster))
            .take_if(|only| **only != context.cluster);
    }
    clusters
        .into_iter()
        .filter_map(|(user, only)| Some((user, source.clusters.get(only?)?.as_deref()?)))
        .collect()
}

/// Every string is quoted, because Go and Python disagree on which bare words are text.
fn to_yaml(config: &Value) -> io::Result<String> {
    let mut options = serde_saphyr::SerializerOptions::default();
    options.quote_all = true;
    options.prefer_block_scalars = false;
    serde_saphyr::to_string_with_options(config, options).map_err(io::Error::other)
}
