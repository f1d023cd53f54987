//! The real `gke-gcloud-auth-plugin`.

use serde_json::json;

use crate::endpoint::Endpoint;
use crate::pod::{self, failure, installed, whoami, write};
use crate::support::{Cluster, Kubeconfig, Run, clean_command, unique, write_executable};

const PLUGIN: &str = "gke-gcloud-auth-plugin";
/// Nothing listens there, and it stands in for the metadata server's address.
const NO_METADATA: &str = "127.0.0.1:1";

#[test]
#[ignore = "needs the test cluster"]
fn gclouds_stanza_works_on_the_pods_identity_without_gcloud() {
    let (cluster, name) = (Cluster::main(), unique("gke"));
    let issued = json!({"access_token": cluster.token(&name, &["gke"], 3600), "token_type": "Bearer", "expires_in": 3600});
    let google = Endpoint::http(move |_| (200, issued.to_string()));
    let key = json!({
        "type": "service_account",
        "client_email": "pod@made-up.invalid",
        "private_key": clean_command("openssl").args(["genrsa", "2048"]).ok(),
        "token_uri": format!("{}/token", google.url),
    });

    let mut user = pod::user(&format!("/Users/me/google-cloud-sdk/bin/{PLUGIN}"));
    user["exec"]["provideClusterInfo"] = true.into();
    let other_account = pod::user(&format!("{PLUGIN} --account=me@made-up.invalid"));
    let config =
        Kubeconfig::new().context("gke", cluster.entry(), user).context("me", cluster.entry(), other_account);
    let builder = pod::with_programs(&[PLUGIN]).kubeconfig(&config).env("GCE_METADATA_HOST", NO_METADATA);
    let key_file = builder.path("key.json");
    write(&key_file, &key.to_string());
    let sidecar = builder.env("GOOGLE_APPLICATION_CREDENTIALS", key_file).start();

    assert_eq!(whoami(&cluster, &sidecar), name);
    let message = failure(&sidecar, "me");
    assert!(message.contains("needs gcloud"), "{message}");
    assert_eq!(google.requests().len(), 1);
}

#[test]
#[ignore = "needs the test cluster"]
fn two_users_that_differ_only_in_env_get_their_own_tokens() {
    Cluster::main();
    let lines = ["ann", "bob"].map(|account| format!("CLOUDSDK_CORE_ACCOUNT={account} {PLUGIN}"));
    let config = pod::kubeconfig(&[("ann", &lines[0]), ("bob", &lines[1])]);
    let builder = pod::with_programs(&[PLUGIN]).kubeconfig(&config).env("GCE_METADATA_HOST", NO_METADATA);
    // The plugin and its cache are real. This stands in for gcloud, which would call Google.
    let answer = r#"{"credential":{"access_token":"%s","token_expiry":"2100-01-01T00:00:00Z"}}"#;
    write_executable(
        &builder.path("bin/gcloud"),
        &format!("#!/bin/sh\nprintf '{answer}' \"$CLOUDSDK_CORE_ACCOUNT\"\n"),
    );
    let sidecar = builder.start();
    assert_eq!(["ann", "bob"].map(|context| sidecar.token(context)), ["ann", "bob"]);

    // Run as kubectl would run it, the plugin hands Ann's token to Bob.
    let direct = ["ann", "bob"].map(|account| {
        let mut plugin = clean_command(installed(PLUGIN));
        plugin.env("PATH", sidecar.path("bin")).env("HOME", sidecar.path("home")).env("KUBECONFIG", sidecar.source());
        plugin.env("GCE_METADATA_HOST", NO_METADATA).env("CLOUDSDK_CORE_ACCOUNT", account).json()["status"]["token"].clone()
    });
    assert_eq!(direct, ["ann", "ann"]);
}
