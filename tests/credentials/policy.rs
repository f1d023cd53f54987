//! Where credentials may come from and go to, and requests that name no usable context.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::thread;

use serde_json::json;

use crate::common::{assert_says, nowhere, refusal, with_token, with_user};
use crate::support::{Kubeconfig, Plugin, Run, Sidecar};

#[test]
fn only_allowed_servers_get_a_credential_or_are_published() {
    let plugin = Plugin::script(r#"reply '{"token":"t"}'"#);
    let at = |server| json!({"server": server});
    let allowed = [("exact", at("https://API.one.test")), ("suffix", at("https://a.b.two.test:6443/path"))];
    let refused = [
        ("port", at("https://a.two.test:1")),
        ("lookalike", at("https://nottwo.test:6443")),
        ("longer", at("https://api.one.test.other.test")),
        ("userinfo", at("https://api.one.test@other.test")),
        ("proxy", json!({"server": "https://api.one.test", "proxy-url": "http://other.test:3128"})),
    ];
    let config = (refused.iter().chain(&allowed))
        .fold(Kubeconfig::new(), |config, (name, entry)| config.context(name, entry.clone(), plugin.user()));
    let builder = Sidecar::builder().kubeconfig(&config).plugin(&plugin);
    let sidecar = builder.args(["--allow-server=api.one.test,*.two.test:6443"]).start();
    for (name, _) in &refused {
        assert_says(&refusal(&sidecar, name, 422), &["not an allowed server", "add --allow-server"]);
        sidecar.get(&format!("/v1/credential?user={name}&cluster={name}")).error(422);
    }
    assert_eq!(plugin.runs(), 0);
    for (name, _) in allowed {
        assert_eq!(sidecar.token(name), "t");
    }
    let published = fs::read_to_string(sidecar.published()).unwrap();
    assert_eq!(published.matches("https://unusable.invalid").count(), refused.len());
    assert!(!published.contains("other.test"));
}

#[test]
fn two_scripts_of_one_name_are_not_taken_for_one_user() {
    let plugin = Plugin::script(r#"reply '{"token":"t"}'"#);
    let name = plugin.allow_flag().split('=').nth(1).unwrap().to_owned();
    let config = |directories: [&str; 2]| {
        ["admin", "viewer"].into_iter().zip(directories).fold(
            Kubeconfig::new(),
            |config, (context, directory)| {
                let mut user = plugin.user();
                user["exec"]["command"] = format!("{directory}{name}").into();
                config.context(context, nowhere(), user)
            },
        )
    };
    let sidecar = Sidecar::builder().kubeconfig(&config(["./admin/", "./viewer/"])).plugin(&plugin).start();
    for context in ["admin", "viewer"] {
        assert_says(&refusal(&sidecar, context, 422), &["the same file name in another directory"]);
    }
    for alike in [["./bin/", "bin/"], ["/usr/local/bin/", ""]] {
        sidecar.reload(&config(alike));
        assert_eq!([sidecar.token("admin"), sidecar.token("viewer")], ["t", "t"]);
    }
}

#[test]
fn a_token_file_must_be_beside_the_kubeconfig_or_in_an_allowed_directory() {
    let builder = Sidecar::builder();
    for dir in ["allowed", "allowed-not", "config/below"] {
        fs::create_dir(builder.path(dir)).unwrap();
        fs::write(builder.path(dir).join("token"), dir).unwrap();
    }
    symlink("../allowed-not/token", builder.path("config/link")).unwrap();
    let absolute = builder.path("allowed-not/token").display().to_string();
    let outside = [absolute.as_str(), "../allowed-not/token", "../allowed/../allowed-not/token", "link"];
    let config = (outside.iter().chain(&["below/token", "../allowed/token"]))
        .fold(Kubeconfig::new(), |config, path| config.context(path, nowhere(), json!({"tokenFile": path})));
    let sidecar = builder.kubeconfig(&config).args(["--allow-token-dir=allowed"]).start();
    assert_eq!(
        [sidecar.token("below/token"), sidecar.token("../allowed/token")],
        ["config/below", "allowed"]
    );
    for path in outside {
        assert_says(
            &refusal(&sidecar, path, 422),
            &["outside the kubeconfig's directory", "--allow-token-dir"],
        );
    }
    // What was refused is not the file's last good value.
    fs::remove_file(absolute).unwrap();
    sidecar.reload(&with_user(json!({"tokenFile": "link"})));
    refusal(&sidecar, "test", 422);
}

#[test]
fn no_credential_goes_to_an_http_server() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = json!({"server": format!("http://{}", listener.local_addr().unwrap())});
    let head = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: String = lines.take_while(|line| !line.is_empty()).collect();
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}").unwrap();
        head.to_lowercase()
    });
    let config = Kubeconfig::new().context("test", server, json!({"token": "secret"}));
    let sidecar = Sidecar::builder().kubeconfig(&config).args(["--max-spares=0"]).start();
    sidecar.get("/v1/proxy/test/version").ok();
    assert!(!head.join().unwrap().contains("authorization"));
    assert_says(&sidecar.cli(&["credential", "--user=test"]).fails(), &["http://"]);
}

#[test]
fn a_legacy_provider_is_never_run_and_its_replacement_is_given() {
    let plugin = Plugin::script("");
    let replacements = [("gcp", "gke-gcloud-auth-plugin"), ("azure", "kubelogin"), ("oidc", "oidc-login")];
    let config = replacements.iter().fold(Kubeconfig::new(), |config, (name, _)| {
        config.context(
            name,
            nowhere(),
            json!({"auth-provider": {"name": name, "config": {"cmd-path": plugin.path()}}}),
        )
    });
    let sidecar = Sidecar::builder().kubeconfig(&config).plugin(&plugin).start();
    for (name, replacement) in replacements {
        assert_says(&refusal(&sidecar, name, 422), &["replace it with exec: {", replacement]);
    }
    assert_eq!(plugin.runs(), 0);
}

#[test]
fn a_request_for_no_usable_context_is_told_the_cause_and_the_fix() {
    let sidecar = Sidecar::start(&with_token("t").context_of("no-user", "test", "absent").current(""));
    assert_says(&refusal(&sidecar, "tset", 404), &["\"tset\"", "\"test\""]);
    assert_says(&refusal(&sidecar, "in-cluster", 404), &["service account"]);
    assert_says(&refusal(&sidecar, "no-user", 422), &["\"absent\" is not defined", "config/kubeconfig"]);
    assert_says(&sidecar.get("/v1/token").error(400), &["no current-context", "\"test\""]);
    assert_says(&sidecar.get("/v1/token?contxt=test").error(400), &["contxt"]);
    for command in ["token", "credential"] {
        assert_says(&sidecar.cli(&[command, "--context=tset"]).fails(), &["there is no context \"tset\""]);
    }
    assert_eq!(sidecar.token("test"), "t");
}

#[test]
fn in_a_pod_a_kubeconfig_cannot_hand_out_a_key_from_elsewhere() {
    let elsewhere = tempfile::tempdir().unwrap();
    let (made, pem) = (rcgen::generate_simple_self_signed([]).unwrap(), elsewhere.path().join("cloud.pem"));
    fs::write(&pem, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    let config = with_user(json!({"client-certificate": pem, "client-key": pem}));
    let in_pod = || Sidecar::builder().kubeconfig(&config).env("KUBERNETES_SERVICE_HOST", "127.0.0.1");

    assert!(in_pod().start().get("/v1/credential").error(422).contains("--allow-token-dir"));
    in_pod().env("KUBEPORTER_ALLOW_TOKEN_DIR", elsewhere.path()).start().get("/v1/credential").ok();
    Sidecar::start(&config).get("/v1/credential").ok();
}
