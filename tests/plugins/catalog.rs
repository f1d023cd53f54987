//! What a kubeconfig may run, as a user of the sidecar meets it. No cloud's plugin runs here.

use std::path::Path;

use crate::pod::{self, V1BETA1, failure, write};
use crate::support::{Plugin, Run, write_executable};

/// Installs a program that notes its run in `PATH.ran`, and whose token is its arguments.
fn install_echo(path: &Path) {
    let reply = format!(r#"{{"apiVersion":"{V1BETA1}","kind":"ExecCredential","status":{{"token":"%s"}}}}"#);
    write_executable(path, &format!("#!/bin/sh\n: >\"$0.ran\"\nprintf '{reply}' \"$*\"\n"));
}

#[test]
fn an_unknown_plugin_is_not_run_and_the_error_says_what_is_supported() {
    let builder = pod::with_programs(&[]);
    install_echo(&builder.path("bin/pinniped"));
    let mut config = pod::kubeconfig(&[("c", &format!("{} login", builder.path("bin/pinniped").display()))]);
    config.json["users"][0]["user"]["exec"]["installHint"] = "Ask the platform team.".into();
    let sidecar = builder.kubeconfig(&config).start();

    let message = failure(&sidecar, "c");
    for part in [
        "aws",
        "gke-gcloud-auth-plugin",
        "kubelogin",
        "tsh",
        "Ask the platform team.",
        "--allow-plugin pinniped",
    ] {
        assert!(message.contains(part), "{message}");
    }
    assert!(!sidecar.path("bin/pinniped.ran").exists());
}

#[test]
fn oidc_login_is_run_directly_and_never_through_kubectl_or_azures_kubelogin() {
    let flags = "get-token --oidc-issuer-url=https://id.invalid --oidc-client-id=k8s";
    let config = pod::kubeconfig(&[
        ("a", &format!("kubectl oidc-login {flags}")),
        ("b", &format!("kubelogin {flags}")),
    ]);
    let builder = pod::with_programs(&[]).kubeconfig(&config);
    install_echo(&builder.path("bin/kubectl"));
    install_echo(&builder.path("bin/kubelogin"));
    let mut sidecar = builder.start();

    for context in ["a", "b"] {
        let message = failure(&sidecar, context);
        assert!(message.contains("no executable `kubectl-oidc_login`"), "{message}");
        assert_eq!(message.trim().lines().count(), 1, "{message}");
    }
    install_echo(&sidecar.path("bin/kubectl-oidc_login"));
    sidecar.restart();
    assert_eq!(sidecar.token("a"), flags.replace("get-token", "get-token --skip-open-browser"));
    assert!(!sidecar.path("bin/kubectl.ran").exists() && !sidecar.path("bin/kubelogin.ran").exists());
}

#[test]
fn the_program_comes_from_the_sidecars_path_whatever_the_stanza_says() {
    let builder = pod::with_programs(&[]);
    let laptop = builder.path("laptop").display().to_string();
    install_echo(&builder.path("laptop/tsh"));
    install_echo(&builder.path("bin/tsh"));
    let config =
        pod::kubeconfig(&[("c", &format!("PATH={laptop} {laptop}/tsh kube credentials --kube-cluster=k"))]);
    let sidecar = builder.kubeconfig(&config).start();
    assert_eq!(sidecar.token("c"), "kube credentials --kube-cluster=k");
    assert!(!sidecar.path("laptop/tsh.ran").exists());
}

#[test]
fn a_catalog_file_adds_a_plugin_with_only_its_listed_flags() {
    let config =
        pod::kubeconfig(&[("listed", "acme token --team blue"), ("unlisted", "acme token --hook x")]);
    let builder = pod::with_programs(&[]).kubeconfig(&config);
    let catalog = builder.path("catalog.yaml");
    write(
        &catalog,
        "- {name: acme, provider: Acme, commands: [acme], subcommand: [token], flags: {--team: word}}",
    );
    install_echo(&builder.path("bin/acme"));
    let sidecar = builder.env("KUBEPORTER_CATALOG", &catalog).start();

    assert_eq!(sidecar.token("listed"), "token --team blue");
    let message = failure(&sidecar, "unlisted");
    assert!(message.contains("`--hook` is not allowed"), "{message}");
    assert!(sidecar.cli(&["plugins", "--catalog"]).arg(catalog).ok().contains("Acme"));
}

#[test]
fn two_users_of_an_allowed_plugin_do_not_share_its_cache() {
    let plugin = Plugin::script(
        r#"for cache in ~/cached "$(dirname "$KUBECONFIG")/cached"; do [ -f "$cache" ] || printf "$WHO" >"$cache"; done
           reply "{\"token\":\"$(cat ~/.mounted ~/cached "$cache")\"}""#,
    );
    let lines = ["a", "b"].map(|who| format!("WHO={who} {}", plugin.name));
    let builder = pod::with_programs(&[])
        .plugin(&plugin)
        .kubeconfig(&pod::kubeconfig(&[("a", &lines[0]), ("b", &lines[1])]));
    write(&builder.path("home/.mounted"), "mounted-");
    let sidecar = builder.start();
    assert_eq!(["a", "b"].map(|context| sidecar.token(context)), ["mounted-aa", "mounted-bb"]);
}
