//! `token` and `credential`.

use std::{env, time::Duration};

use clap::Args;
use serde_json::Value;

use super::{
    Outcome,
    output::{print, remark},
};
use crate::{
    api::{self, CredentialQuery},
    client::Client,
    text::duration,
    volume::Volume,
};

/// Longer than the kubelet's first few restart back-offs. After one failed call, the Python client never asks again.
const RESTART_TIME: Duration = Duration::from_secs(120);
/// After this, a kubectl that waits for us in silence looks hung.
const NOTICEABLE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Token {
    /// The context [default: the current one]
    #[arg(long)]
    context: Option<String>,
}

impl Token {
    pub async fn run(self, volume: &Volume) -> Outcome {
        let query = CredentialQuery { context: self.context, ..CredentialQuery::default() };
        let answer: api::Token = Client::new(volume, Duration::ZERO).get_json("/v1/token", &query).await?;
        print(answer.token + "\n")
    }
}

#[derive(Args)]
pub struct Credential {
    /// The context [default: the current one]
    #[arg(long, conflicts_with = "user")]
    context: Option<String>,
    /// A user instead of a context, as the published kubeconfigs ask
    #[arg(long)]
    user: Option<String>,
    #[arg(long, hide = true, requires = "user")]
    impersonation_seal: Option<String>,
    #[arg(long, hide = true, requires = "user")]
    server_seal: Option<String>,
    /// Print the API proxy's local token instead
    #[arg(long)]
    proxy: bool,
    /// How long to wait for a sidecar that is restarting [default: 2m, if one has served this directory]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait: Option<Duration>,
}

impl Credential {
    pub async fn run(self, volume: &Volume) -> Outcome {
        let request: Value = match env::var("KUBERNETES_EXEC_INFO").ok().filter(|text| !text.is_empty()) {
            Some(text) => serde_json::from_str(&text).map_err(|_| "KUBERNETES_EXEC_INFO is not JSON")?,
            None => Value::Null,
        };
        if self.impersonation_seal.is_some() && !is_like_client_go(&request) {
            return Err(
                "this user impersonates, which this client may ignore, as Python's does, and so act as the \
                        stronger identity; use kubeconfig-proxy"
                    .into(),
            );
        }
        let extension =
            |field: &str| self.user.as_ref().and(request["spec"]["cluster"]["config"][field].as_str());
        let [cluster, server_seal] = ["cluster", "seal"].map(|field| extension(field).map(Into::into));
        let query = CredentialQuery {
            context: self.context,
            user: self.user,
            cluster,
            server_seal: server_seal.or(self.server_seal),
            impersonation_seal: self.impersonation_seal,
            api_version: request["apiVersion"].as_str().map(Into::into),
            proxy: self.proxy,
        };
        let patience =
            self.wait.unwrap_or(if volume.lock().exists() { RESTART_TIME } else { Duration::ZERO });
        tokio::spawn(explain_the_wait(Client::new(volume, Duration::ZERO)));
        print(Client::new(volume, patience).get("/v1/credential", &query).await?)
    }
}

async fn explain_the_wait(client: Client) {
    tokio::time::sleep(NOTICEABLE).await;
    remark(&match client.get("/readyz", &()).await {
        Ok(_) => "waiting for the kubeporter sidecar's plugin".into(),
        Err(cause) => format!("waiting for the kubeporter sidecar: {cause}"),
    });
}

/// client-go sends the exec protocol's `Cluster`. Python sends the kubeconfig's own entry, and others none.
fn is_like_client_go(request: &Value) -> bool {
    request["spec"]["cluster"].as_object().is_some_and(|cluster| !cluster.contains_key("extensions"))
}
