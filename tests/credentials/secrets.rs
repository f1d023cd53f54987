//! A marker in every place that can hold a secret, and every error: it must show nowhere.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::common::{check, nowhere};
use crate::support::{Kubeconfig, Plugin, Run, Sidecar, eventually, write_atomically};

const MARKER: &str = "mArKeR5ecret";

fn users(plugin: &Plugin, certificate: &str) -> Vec<Value> {
    let key = format!("-----BEGIN PRIVATE KEY-----\n{MARKER}\n-----END PRIVATE KEY-----\n");
    let (key_data, certificate) = (BASE64_STANDARD.encode(&key), BASE64_STANDARD.encode(certificate));
    let exec = |command: &str, args: Value, variable: &str| {
        let env = json!([{"name": variable, "value": MARKER}]);
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": command, "args": args, "env": env}})
    };
    let mut users = vec![
        json!({"token": MARKER}),
        json!({"token": MARKER, "as": "someone"}),
        json!({"token": format!("{MARKER}\n{MARKER}")}),
        json!({"token": MARKER, "username": MARKER, "password": MARKER}),
        json!({"username": "me", "password": MARKER}),
        json!({"tokenFile": "marker"}),
        json!({"tokenFile": "../home/marker"}),
        json!({"tokenFile": format!("eyJhbGciOiJSUzI1NiJ9.{MARKER}.c2ln")}),
        json!({"client-certificate-data": certificate, "client-key-data": key_data}),
        json!({"client-certificate-data": certificate, "client-key-data": key}),
        json!({"client-certificate-data": certificate, "client-key": key}),
        json!({"client-certificate-data": certificate, "client-key": key_data}),
        json!({"client-certificate-data": key_data, "client-key-data": certificate}),
        json!({"client-certificate": "marker", "client-key": "marker"}),
        json!({"auth-provider": {"name": "oidc", "config": {"id-token": MARKER, "client-secret": MARKER}}}),
        json!({"token": "t", "extensions": [{"name": "note", "extension": MARKER}], "unknown": MARKER}),
        exec("unknown", json!([MARKER]), "SECRET"),
        exec("aws", json!(["eks", "get-token", format!("--unlisted={MARKER}")]), "AWS_PROFILE"),
        exec("aws", json!([MARKER]), "AWS_PROFILE"),
        exec("aws", json!(["eks", "get-token", "--cluster-name=c"]), "UNLISTED"),
        exec(
            "kubelogin",
            json!(["get-token", "--client-secret", MARKER, "--login", MARKER]),
            "AZURE_CLIENT_SECRET",
        ),
        exec(&plugin.name, json!([]), "LD_PRELOAD"),
    ];
    let modes = ["good", "text", "fail", "version", "expiry", "past", "key", "flood", "hang"];
    users.extend(modes.map(|mode| exec(&plugin.name, json!([mode, format!("--secret={MARKER}")]), "SECRET")));
    users
}

const SCRIPT: &str = r#"case $1 in
    good) echo "$SECRET" >&2; reply "{\"token\":\"$SECRET\"}" ;;
    text) echo "$SECRET" ;;
    fail) echo "$SECRET"; echo "called with $* and $SECRET" >&2; exit 1 ;;
    version) VERSION=$SECRET; reply "{\"token\":\"$SECRET\"}" ;;
    expiry) reply "{\"token\":\"$SECRET\",\"expirationTimestamp\":\"$SECRET\"}" ;;
    past) reply "{\"token\":\"$SECRET\",\"expirationTimestamp\":\"$(after -9)\"}" ;;
    key) reply "{\"clientCertificateData\":\"$SECRET\",\"clientKeyData\":\"$SECRET\"}" ;;
    flood) yes "$SECRET" ;;
    hang) [ -e "$DIR/hung" ] && exit 1; touch "$DIR/hung"; echo "$SECRET"; echo "$SECRET" >&2; sleep 60 ;;
esac"#;

fn clusters(certificate: &str) -> Vec<Value> {
    let with = |field: &str, value: Value| json!({"server": "https://127.0.0.1:1", field: value});
    let key = BASE64_STANDARD.encode(MARKER);
    let joined =
        format!("{certificate}-----BEGIN PRIVATE KEY-----\n{key}\n-----END PRIVATE KEY-----\n{MARKER}");
    vec![
        json!({"server": format!("https://me:{MARKER}@127.0.0.1:1/?token={MARKER}")}),
        json!({"server": format!("https://me:{MARKER}")}),
        json!({"server": format!("ftp://me:{MARKER}@127.0.0.1:1")}),
        with("proxy-url", format!("http://me:{MARKER}@127.0.0.1:1").into()),
        with("proxy-url", format!("socks5://me:a@{MARKER}@127.0.0.1:1").into()),
        with("proxy-url", format!("http://me:{MARKER}/x@127.0.0.1:1").into()),
        with("proxy-url", format!("ftp://me:{MARKER}@127.0.0.1:1").into()),
        with("certificate-authority", "marker".into()),
        with("certificate-authority-data", format!("{MARKER}!").into()),
        with("certificate-authority-data", BASE64_STANDARD.encode(joined).into()),
        with(
            "extensions",
            json!([{"name": "client.authentication.k8s.io/exec", "extension": {"secret": MARKER}}]),
        ),
    ]
}

/// All that the sidecar says about its contexts and its files.
fn reports(sidecar: &Sidecar, plugin: &Plugin) -> Vec<String> {
    let mut said =
        Vec::from(["/v1/contexts", "/v1/tunnels", "/metrics", "/readyz"].map(|it| sidecar.get(it).text()));
    for format in ["-o=table", "-o=json"] {
        for finished in [
            sidecar.cli(&["status", format]).run(),
            check(sidecar).args([format, &plugin.allow_flag()]).run(),
        ] {
            said.extend([finished.text(), finished.stderr]);
        }
    }
    said.extend(
        ["run/kubeconfig", "run/kubeconfig-proxy", "log"]
            .map(|it| fs::read_to_string(sidecar.path(it)).unwrap()),
    );
    said
}

/// The text, and whatever base64 in it stands for, twice over: a PEM file is base64 within base64.
fn holds_marker(text: &str, depth: u32) -> bool {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c));
    let mut decoded = words.filter_map(|word| BASE64_STANDARD.decode(word).ok());
    text.to_lowercase().contains(&MARKER.to_lowercase())
        || (depth > 0 && decoded.any(|bytes| holds_marker(&String::from_utf8_lossy(&bytes), depth - 1)))
}

#[test]
fn no_secret_reaches_a_log_an_error_a_report_or_a_published_file() {
    let (plugin, certificate) =
        (Plugin::script(SCRIPT), rcgen::generate_simple_self_signed([]).unwrap().cert.pem());
    let entries: Vec<_> = (users(&plugin, &certificate).into_iter().map(|user| (nowhere(), user)))
        .chain(clusters(&certificate).into_iter().map(|cluster| (cluster, json!({"token": MARKER}))))
        .collect();
    let count = entries.len();
    let config = (entries.into_iter().enumerate()).fold(Kubeconfig::new(), |config, (n, (cluster, user))| {
        config.context(&format!("c{n}"), cluster, user)
    });
    let builder = Sidecar::builder().kubeconfig(&config).plugin(&plugin);
    for file in ["config/marker", "home/marker"] {
        fs::write(builder.path(file), MARKER).unwrap();
    }
    let flags = ["--log-level=debug", "--plugin-timeout=3s", "--proxy-port=0", "--token-file=a=c0,b=c1,c=c2"];
    let sidecar = builder.args(flags).start();
    assert!(holds_marker(&sidecar.token("c0"), 0));

    let mut said = Vec::new();
    for n in 0..count {
        let answers = [
            sidecar.get(&format!("/v1/token?context=c{n}")),
            sidecar.get(&format!("/v1/credential?context=c{n}")),
            sidecar.post(&format!("/v1/refresh?context=c{n}")),
            sidecar.get(&format!("/v1/proxy/c{n}/version")),
            sidecar.try_tunnel(&format!("context=c{n}&target=a&port=7")).unwrap_err(),
        ];
        let errors = answers.iter().filter(|answer| answer.status != 200);
        said.extend(errors.map(|error| format!("{:?} {}", error.headers, error.text())));
    }
    said.extend(reports(&sidecar, &plugin));

    for broken in [
        "users: [{user: {token: M",
        "users:\n- user:\n\ttoken: M",
        "users: [{user: {token: *M}}]",
        "users: [{user: {token: !!int M}}]",
        "users: [{user: {token: \"M\\q\"}}]",
        "users: [{user: {token: [M]}}]",
        "users: [{user: {exec: {env: [{M: [1]}]}}}]",
        "users: [{user: M}]",
        "kind: M",
        "M",
    ] {
        let before = sidecar.metric(r#"kubeporter_reloads_total{result="error"}"#);
        write_atomically(&sidecar.source(), broken.replace('M', MARKER));
        eventually(broken, || sidecar.metric(r#"kubeporter_reloads_total{result="error"}"#) > before);
        said.extend(reports(&sidecar, &plugin));
    }
    let mut leaks: Vec<_> =
        said.iter().flat_map(|text| text.lines()).filter(|line| holds_marker(line, 2)).collect();
    leaks.sort_by_key(|line| line.len());
    leaks.dedup();
    assert!(leaks.is_empty(), "{:#?}", &leaks[..leaks.len().min(20)]);
}
