//! Variables in place of flags, as charts and YAML write them.

use crate::offline;
use crate::support::{Run, Sidecar, clean_command, eventually, kubeporter};

const RESTRICTIONS: [&str; 4] = [
    "KUBEPORTER_ALLOW_NAMESPACE",
    "KUBEPORTER_ALLOW_PORT",
    "KUBEPORTER_ALLOW_SERVER",
    "KUBEPORTER_ALLOW_UID",
];

#[test]
fn an_empty_variable_is_unset() {
    let help = clean_command(kubeporter()).args(["serve", "--help"]).ok();
    let names = help.split("[env: ").skip(1).map(|rest| rest.split('=').next().unwrap());
    let names: Vec<_> = names.filter(|name| !RESTRICTIONS.contains(name)).collect();
    assert!(names.contains(&"KUBEPORTER_LOG_LEVEL") && names.len() > 15, "{names:?}");
    let builder = Sidecar::builder().kubeconfig(&offline());
    let sidecar = names.into_iter().fold(builder, |builder, name| builder.env(name, "")).start();
    assert_eq!(sidecar.token("test"), "plain");
    assert!(sidecar.log().contains("INFO listening"), "{}", sidecar.log());
}

#[test]
fn what_the_kubelet_sets_for_a_service_is_no_setting() {
    let builder =
        Sidecar::builder().kubeconfig(&offline()).env("KUBEPORTER_PROXY_PORT", "tcp://10.96.0.7:80");
    let sidecar = builder.env("KUBEPORTER_ALLOW_PORT", "udp://10.96.0.8:53").start();
    assert_eq!(sidecar.token("test"), "plain");
    assert!(!sidecar.dir().join("kubeconfig-proxy").exists());

    let builder = Sidecar::builder().kubeconfig(&offline()).env("KUBEPORTER_ALLOW_SERVER", "tcp://other:443");
    assert!(builder.start().get("/v1/token").error(422).contains("not an allowed server"));
}

#[test]
fn an_empty_restriction_is_ambiguous() {
    let sidecar = Sidecar::start(&offline());
    for (name, value) in RESTRICTIONS.into_iter().zip(["", " ", ",", ""]) {
        let refusal = sidecar.cli(&["serve"]).env(name, value).fails();
        assert!(refusal.contains(&format!("{name} is empty")), "{refusal}");
    }
    assert!(sidecar.cli(&["serve", "--token-file=prod="]).fails().contains("CONTEXT is empty"));
    let forward = "--forward=listen=80,target=a,port=80,context=";
    assert!(sidecar.cli(&["serve", forward]).fails().contains("context is empty"));
    let refusal = sidecar.cli(&["serve"]).env("KUBEPORTER_ALLOW_NAMESPACE", "one two").fails();
    assert!(refusal.contains("separate several with commas"), "{refusal}");
}

#[test]
fn padding_and_a_last_separator_change_nothing() {
    let sidecar = (Sidecar::builder().kubeconfig(&offline()).args(["--socket-mode=0600"]))
        .env("KUBEPORTER_ALLOW_PORT", "7, 11,\n")
        .env("KUBEPORTER_TOKEN_FILE", "one, two,")
        .env("KUBEPORTER_FORWARD", "listen=a.sock,target=a,port=7;\n")
        .env("KUBEPORTER_LOG_FORMAT", "json\n")
        .env("KUBEPORTER_SOCKET_MODE", "the flag wins ")
        .start();
    assert!(sidecar.try_tunnel("target=a&port=8").unwrap_err().error(403).contains("--allow-port 8"));
    assert_eq!(sidecar.try_tunnel("target=a&port=11").unwrap_err().status, 502);
    for file in ["tokens/one", "tokens/two", "a.sock"] {
        eventually(file, || sidecar.dir().join(file).exists());
    }
    assert!(sidecar.log().starts_with('{'), "{}", sidecar.log());
    let refusal = sidecar.cli(&["serve"]).env("KUBEPORTER_ALLOW_PORT", "ssh,").fails();
    assert!(refusal.contains("invalid value 'ssh' for '--allow-port"), "{refusal}");
}
