//! `auth-provider` entries are never run; each gets the exec stanza that replaces it.

use kube::config::AuthProviderConfig;
use serde_json::json;

use crate::api::EXEC_VERSIONS;

pub fn replacement(provider: &AuthProviderConfig) -> String {
    // Upper-case words stand for the user's own values, which a message must not repeat.
    let (command, args) = match provider.name.as_str() {
        "gcp" => ("gke-gcloud-auth-plugin", ""),
        "azure" => (
            "kubelogin",
            "get-token --login workloadidentity --server-id APISERVER-ID --client-id CLIENT-ID --tenant-id TENANT-ID",
        ),
        "oidc" => {
            ("kubectl", "oidc-login get-token --oidc-issuer-url=IDP-ISSUER-URL --oidc-client-id=CLIENT-ID")
        }
        _ => ("YOUR-PLUGIN", ""),
    };
    let stanza = json!({
        "apiVersion": EXEC_VERSIONS[1],
        "command": command,
        "args": args.split_whitespace().collect::<Vec<_>>(),
        "provideClusterInfo": provider.name == "gcp",
    });
    format!(
        "it uses the legacy auth-provider {:?}, which is never run; replace it with exec: {stanza}",
        provider.name
    )
}
