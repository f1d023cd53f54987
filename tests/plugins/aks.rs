//! Azure's real `kubelogin`.

use serde_json::json;

use crate::endpoint::{Answer, Endpoint, Request};
use crate::pod::{self, failure, whoami, write};
use crate::support::{Cluster, Kubeconfig, Sidecar, unique};

/// What `az aks get-credentials` writes, plus the flag that keeps kubelogin from calling Microsoft.
const STANZA: &str = "/usr/local/bin/kubelogin get-token --environment AzurePublicCloud --server-id aks-server \
                      --client-id laptop-client --tenant-id made-up-tenant --login devicecode --disable-instance-discovery";

/// Entra ID, which answers a token request with `outcome`.
fn entra(outcome: Answer) -> Endpoint {
    Endpoint::https(move |request: &Request| {
        if !request.path.contains("/.well-known/openid-configuration") {
            return outcome.clone();
        }
        let tenant = format!("https://{}/made-up-tenant", request.headers["host"]);
        let discovery = json!({
            "issuer": format!("{tenant}/v2.0"),
            "authorization_endpoint": format!("{tenant}/oauth2/v2.0/authorize"),
            "token_endpoint": format!("{tenant}/oauth2/v2.0/token"),
        });
        (200, discovery.to_string())
    })
}

/// A sidecar with the variables that Azure's workload identity webhook sets.
fn sidecar(cluster: &Cluster, entra: &Endpoint, stanza: &str, login_method: Option<&str>) -> Sidecar {
    let config = Kubeconfig::new().context("aks", cluster.entry(), pod::user(stanza));
    let mut builder = pod::with_programs(&["kubelogin"]).kubeconfig(&config);
    for (variable, content) in
        [("AZURE_FEDERATED_TOKEN_FILE", "pod-assertion"), ("SSL_CERT_FILE", &entra.certificate)]
    {
        let path = builder.path(variable);
        write(&path, content);
        builder = builder.env(variable, path);
    }
    if let Some(method) = login_method {
        builder = builder.env("AAD_LOGIN_METHOD", method);
    }
    builder
        .env("AZURE_AUTHORITY_HOST", format!("{}/", entra.url))
        .env("AZURE_CLIENT_ID", "pod-client")
        .start()
}

#[test]
#[ignore = "needs the test cluster"]
fn a_device_code_stanza_needs_a_person_until_the_pod_chooses_workload_identity() {
    let (cluster, name) = (Cluster::main(), unique("aks"));
    let issued = json!({"access_token": cluster.token(&name, &["aks"], 3600), "token_type": "Bearer", "expires_in": 3600});
    let entra = entra((200, issued.to_string()));

    let message = failure(&sidecar(&cluster, &entra, STANZA, None), "aks");
    assert!(message.contains("needs a person") && message.contains("AAD_LOGIN_METHOD"), "{message}");
    assert!(entra.requests().is_empty());

    let stanza = format!("{STANZA} --federated-token-file /Users/me/token");
    assert_eq!(whoami(&cluster, &sidecar(&cluster, &entra, &stanza, Some("workloadidentity"))), name);
    let form = entra.requests().pop().unwrap().form;
    assert_eq!(
        (form["client_id"].as_str(), form["client_assertion"].as_str()),
        ("pod-client", "pod-assertion")
    );
    assert!(form["scope"].contains("aks-server/.default"), "{form:?}");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_stanzas_own_client_beats_the_pods() {
    let issued = json!({"access_token": "issued", "token_type": "Bearer", "expires_in": 3600});
    let entra = entra((200, issued.to_string()));
    for (flags, client) in [
        ("--login workloadidentity --client-id reader", "reader"),
        ("--login spn --client-id 80faf920-1908-4b52-b5ef-a8e7bedfc67a", "pod-client"),
    ] {
        let sidecar =
            sidecar(&Cluster::main(), &entra, &format!("{STANZA} {flags}"), Some("workloadidentity"));
        assert_eq!(sidecar.token("aks"), "issued");
        assert_eq!(entra.requests().pop().unwrap().form["client_id"], client);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn entras_refusal_reaches_the_user_without_the_pods_token() {
    let refusal =
        json!({"error": "invalid_client", "error_description": "AADSTS70021: no match for pod-assertion"});
    let entra = entra((400, refusal.to_string()));
    let sidecar = sidecar(&Cluster::main(), &entra, STANZA, Some("workloadidentity"));
    let message = failure(&sidecar, "aks");
    assert_eq!(entra.requests().pop().unwrap().form["client_assertion"], "pod-assertion");
    assert!(message.contains("AADSTS70021: no match for ***"), "{message}");
    assert!(!sidecar.log().contains("pod-assertion"));
}
