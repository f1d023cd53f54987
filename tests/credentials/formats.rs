//! One kubeconfig, as editors, Windows and PowerShell save it.

use std::fs;

use serde_json::json;

use crate::common::{assert_says, entry, nowhere};
use crate::oracle::Oracle;
use crate::support::{Cluster, Kubeconfig, Sidecar};

fn sample(server: &str, ca: &str, token: &str) -> String {
    format!(
        "apiVersion: v1
kind: Config
current-context: café
clusters:
- name: c
  cluster:
    server: {server}
    certificate-authority-data: {ca}
contexts:
- name: café
  context:
    cluster: c
    user: u
    namespace: team
users:
- name: u
  user:
    token: {token}
"
    )
}

/// Files that all mean what [`sample`] does.
fn forms(server: &str, ca: &str, token: &str) -> Vec<(&'static str, Vec<u8>)> {
    let plain = sample(server, ca, token);
    let crlf = plain.replace('\n', "\r\n");
    let cluster = json!({"server": server, "certificate-authority-data": ca});
    let json =
        Kubeconfig::new().context("café", cluster, json!({"token": token})).namespace("team").to_string();
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    };
    let wrapped: Vec<_> = ca.as_bytes().chunks(76).map(String::from_utf8_lossy).collect();
    let merged = plain.replace("    namespace: team", "    <<: *shared");
    let other_user = |fields: &str| format!("{plain}- name: other\n  user: {fields}\n");
    let texts = [
        ("CRLF", crlf.clone()),
        ("CR", plain.replace('\n', "\r")),
        ("BOM", format!("\u{feff}{crlf}")),
        ("no final newline", plain.trim_end().into()),
        ("comments and spaces", plain.replace('\n', "  # note\n\n")),
        ("JSON", json.clone()),
        ("JSON with tabs", json.replace("  ", "\t")),
        ("JSON with escapes", json.replace('é', r"\u00e9")),
        ("wrapped base64", plain.replace(ca, &format!("|\n      {}", wrapped.join("\n      ")))),
        ("anchors", plain.replace("t: café", "t: &name café").replace("name: café", "name: *name")),
        ("merge key", format!("x-shared: &shared {{namespace: team}}\n{merged}")),
        ("repeated keys", format!("current-context: lost\nusers: []\n{plain}")),
        ("markers", format!("%YAML 1.1\n---\n{plain}...\n")),
        ("second document", format!("{plain}---\ncurrent-context: lost\n")),
        ("no kind or version", plain.replace("apiVersion: v1\nkind: Config\n", "")),
        ("unknown fields", format!("preferences: {{colors: true}}\nextensions: null\nnew: [1]\n{plain}")),
        ("null lists", other_user("{exec: {command: aws, args: null, env: null}, as-groups: null}")),
        ("a bad mode elsewhere", other_user("{exec: {command: aws, interactiveMode: never}}")),
        ("a bare provider elsewhere", other_user("{auth-provider: {}}")),
        (
            "text that looks like a number",
            other_user("{token: 2024-01-01, as: _1, as-uid: nan, as-groups: [1:30]}"),
        ),
    ];
    let mut forms = Vec::from(texts.map(|(name, text)| (name, text.into_bytes())));
    forms.push(("UTF-16LE", utf16(&crlf, u16::to_le_bytes)));
    forms.push(("UTF-16BE", utf16(&crlf, u16::to_be_bytes)));
    forms.push(("JSON in UTF-16", utf16(&json, u16::to_le_bytes)));
    forms
}

/// Files that mean nothing, each with what the message must say.
fn broken(plain: &str) -> Vec<(&'static str, Vec<u8>)> {
    let latin1 = plain.chars().map(|c| c as u8).collect();
    let texts = [
        ("at line 7", plain.replace("    server", "\tserver")),
        ("twice", format!("{plain}- name: u\n  user: {{}}\n")),
        ("contexts[0].context.namespace", plain.replace("team", "123")),
        ("not a kubeconfig", plain.replace("Config", "Secret")),
        ("base64", "YXBpVmVyc2lvbjogdjEK".into()),
    ];
    texts
        .into_iter()
        .map(|(cause, text)| (cause, text.into_bytes()))
        .chain([("save it as UTF-8", latin1)])
        .collect()
}

fn spawn(content: &[u8]) -> Sidecar {
    let builder = Sidecar::builder();
    fs::write(builder.path("config/kubeconfig"), content).unwrap();
    let mut sidecar = builder.spawn();
    sidecar.wait_for("/healthz");
    crate::support::eventually("a load", || {
        sidecar.get("/readyz").status == 200 || !sidecar.get("/v1/contexts").ok()["kubeconfigError"].is_null()
    });
    sidecar
}

const SERVER: &str = "https://127.0.0.1:1";

fn some_ca() -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    BASE64_STANDARD.encode(rcgen::generate_simple_self_signed([]).unwrap().cert.pem())
}

#[test]
fn every_form_loads_with_the_same_meaning() {
    let mut wrong = Vec::new();
    for (form, content) in forms(SERVER, &some_ca(), "secret") {
        let sidecar = spawn(&content);
        let (answer, report) = (sidecar.get("/v1/token").json(), sidecar.get("/v1/contexts").ok());
        if answer["token"] != "secret" {
            wrong.push(format!("{form}: {answer}"));
            continue;
        }
        let context = entry(&report, "café");
        assert_eq!([&context["server"], &context["namespace"]], [SERVER, "team"], "{form}");
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_broken_file_is_named_with_the_cause() {
    for (cause, content) in broken(&sample(SERVER, &some_ca(), "secret")) {
        assert_says(&spawn(&content).get("/v1/token").error(503), &["config/kubeconfig", cause]);
    }
}

#[test]
fn a_slip_that_ends_the_document_early_is_not_taken_for_an_empty_kubeconfig() {
    let indented = format!("  {}", sample(SERVER, &some_ca(), "secret"));
    assert_says(&spawn(indented.as_bytes()).get("/v1/token").error(503), &["at line 2"]);
}

#[test]
fn null_lists_load_and_give_an_anonymous_context() {
    let mut config = Kubeconfig::new().cluster("c", nowhere()).context_of("test", "c", "");
    config.json["users"] = json!(null);
    assert_says(&Sidecar::start(&config).get("/v1/token").error(409), &["no bearer token"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn kubectl_takes_and_refuses_the_same_forms() {
    let cluster = Cluster::main();
    let (server, ca, token) = (cluster.server(), cluster.base64("ca.crt"), cluster.read("token"));
    let token = token.as_str();
    for (form, content) in forms(&server, &ca, token) {
        eprintln!("{form}");
        assert_eq!(Oracle::new(spawn(&content)).agree("", "token-admin")["namespace"], "team");
    }
    for (cause, content) in broken(&sample(&server, &ca, token)) {
        let oracle = Oracle::new(spawn(&content));
        let refusal = oracle.kubectl(&oracle.sidecar.source(), "").unwrap_err();
        assert!(refusal.contains("error loading config file"), "{cause}: {refusal}");
    }
}
