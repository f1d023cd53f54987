//! Every way in which a kubeconfig, or a file that it names, can change.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use crate::common::{assert_says, with_token, with_user};
use crate::support::{Kubeconfig, Run, Sidecar, eventually, write_atomically};

#[track_caller]
fn serves(sidecar: &Sidecar, token: &str) {
    eventually(token, || sidecar.get("/v1/token").json()["token"] == token);
}

/// Gives a Secret volume its next content, as the kubelet does.
fn swap_secret(volume: &Path, round: u32, kubeconfig: &str, token: &str) {
    let data = volume.join(format!("..{round}"));
    fs::create_dir(&data).unwrap();
    for (name, content) in [("kubeconfig", kubeconfig), ("token", token)] {
        fs::write(data.join(name), content).unwrap();
        _ = symlink(format!("..data/{name}"), volume.join(name));
    }
    symlink(format!("..{round}"), volume.join("..data_tmp")).unwrap();
    fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
    _ = fs::remove_dir_all(volume.join(format!("..{}", round - 1)));
}

fn jwt(key: &str, subject: &str, serial: &str) -> String {
    let parts = [json!({"kid": key}), json!({"iss": "cluster", "sub": subject, "jti": serial})];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".").concat()
}

/// A kubeconfig whose one user has the file `token`, at a server that nobody calls.
fn at_port(port: u32) -> Kubeconfig {
    let server = json!({"server": format!("https://127.0.0.1:{port}")});
    Kubeconfig::new().context("test", server, json!({"tokenFile": "token"}))
}

#[test]
fn swaps_of_a_secret_volume_are_followed() {
    let builder = Sidecar::builder();
    let volume = builder.path("config");
    let swap = |round| swap_secret(&volume, round, &at_port(1).to_string(), &format!("t{round}"));
    swap(1);
    let sidecar = builder.start();
    for round in 2..5 {
        swap(round);
        serves(&sidecar, &format!("t{round}"));
    }
}

#[test]
fn a_rename_a_rewrite_of_the_same_size_and_time_and_a_new_directory_are_followed() {
    let sidecar = Sidecar::start(&with_token("one"));
    with_token("two").write(&sidecar.source());
    serves(&sidecar, "two");

    let modified = sidecar.source().metadata().unwrap().modified().unwrap();
    fs::write(sidecar.source(), with_token("six").to_string()).unwrap();
    File::open(sidecar.source()).unwrap().set_modified(modified).unwrap();
    serves(&sidecar, "six");

    fs::remove_dir_all(sidecar.path("config")).unwrap();
    eventually("the loss", || sidecar.metric("kubeporter_kubeconfig_ok") == 0.0);
    assert_eq!(sidecar.token("test"), "six");
    fs::create_dir(sidecar.path("config")).unwrap();
    with_token("ten").write(&sidecar.source());
    serves(&sidecar, "ten");
}

#[test]
fn a_missing_file_is_waited_for() {
    let mut sidecar = Sidecar::builder().spawn();
    sidecar.wait_for("/healthz");
    eventually("the cause", || sidecar.get("/readyz").error(503).contains("mount one there"));
    with_token("late").write(&sidecar.source());
    sidecar.cli(&["wait"]).ok();
    assert_eq!(sidecar.cli(&["token"]).ok(), "late");
}

#[test]
fn a_broken_file_leaves_the_last_good_one_in_service_and_its_tokens_renewed() {
    let builder = Sidecar::builder().kubeconfig(&with_user(json!({"tokenFile": "token"})));
    let token = builder.path("config/token");
    fs::write(&token, jwt("key", "alice", "first")).unwrap();
    let sidecar = builder.start();
    let published = fs::read(sidecar.published()).unwrap();
    for (content, cause) in [
        ("users: [", "not valid YAML"),
        ("", "has become empty"),
        ("{", "not valid YAML"),
        ("# made by a tool\n---\n", "has become empty"),
    ] {
        write_atomically(&sidecar.source(), content);
        let shown = || sidecar.cli(&["status"]).ok().contains(cause);
        eventually(cause, shown);
        write_atomically(&token, jwt("key", "alice", content));
        serves(&sidecar, &jwt("key", "alice", content));
        eventually(cause, shown);
        assert_eq!(sidecar.get("/readyz").status, 200);
        assert_eq!(fs::read(sidecar.published()).unwrap(), published);
    }
    assert_says(&sidecar.log(), &["the last good one stays"]);
    with_token("mended").write(&sidecar.source());
    serves(&sidecar, "mended");
    eventually("no error", || sidecar.get("/v1/contexts").ok()["kubeconfigError"].is_null());
}

#[test]
fn a_token_file_is_waited_for_and_keeps_its_last_good_value() {
    let sidecar = Sidecar::start(&with_user(json!({"tokenFile": "token"})));
    let token = sidecar.path("config/token");
    assert_says(&sidecar.get("/v1/token").error(422), &["config/token", "mount that file too"]);
    write_atomically(&token, " first\n");
    serves(&sidecar, "first");
    for spoil in [|path| write_atomically(path, ""), |path| fs::remove_file(path).unwrap()] {
        let before = sidecar.metric("kubeporter_reloads_total");
        spoil(&token);
        eventually("a reload", || sidecar.metric("kubeporter_reloads_total") > before);
        assert_eq!(sidecar.token("test"), "first");
    }
    assert_says(&sidecar.log(), &["its last good value stays"]);
}

#[test]
fn a_token_for_another_server_never_goes_to_the_last_good_one() {
    let builder = Sidecar::builder();
    let (volume, ours) = (builder.path("config"), jwt("key", "alice", "1"));
    swap_secret(&volume, 1, &at_port(1).to_string(), &ours);
    let sidecar = builder.start();
    let mistyped = format!("[{}", at_port(2));
    for (round, theirs) in
        (2..).zip(["opaque".into(), jwt("other key", "alice", "2"), jwt("key", "bob", "2")])
    {
        let errors = || sidecar.metric(r#"kubeporter_reloads_total{result="error"}"#);
        let before = errors();
        swap_secret(&volume, round, &mistyped, &theirs);
        eventually("a reload", || errors() > before);
        assert_eq!(sidecar.token("test"), ours);
    }
    swap_secret(&volume, 5, &at_port(2).to_string(), "");
    eventually("no token for the new server", || sidecar.get("/v1/token").status == 422);
}

#[test]
fn a_missing_token_file_holds_up_no_renewal_of_another() {
    let config =
        at_port(1).context("other", json!({"server": "https://127.0.0.1:1"}), json!({"tokenFile": "other"}));
    let builder = Sidecar::builder().kubeconfig(&config.current("test"));
    let [token, other] = ["config/token", "config/other"].map(|path| builder.path(path));
    fs::write(&token, jwt("key", "alice", "1")).and_then(|()| fs::write(&other, "kept")).unwrap();
    let sidecar = builder.start();
    write_atomically(&sidecar.source(), "[");
    fs::remove_file(other).unwrap();
    for serial in ["2", "3"] {
        write_atomically(&token, jwt("key", "alice", serial));
        serves(&sidecar, &jwt("key", "alice", serial));
        assert_eq!(sidecar.token("other"), "kept");
    }
}

#[test]
fn a_refused_file_stays_refused_when_another_is_renewed() {
    let config =
        at_port(1).context("linked", json!({"server": "https://127.0.0.1:1"}), json!({"tokenFile": "link"}));
    let builder = Sidecar::builder().kubeconfig(&config.current("test"));
    let [token, link, private] = ["config/token", "config/link", "private"].map(|path| builder.path(path));
    fs::write(&token, jwt("key", "alice", "1")).and_then(|()| fs::write(&private, "private")).unwrap();
    symlink(private, &link).unwrap();
    let sidecar = builder.start();
    write_atomically(&sidecar.source(), "[");
    fs::remove_file(link).unwrap();
    write_atomically(&token, jwt("key", "alice", "2"));
    serves(&sidecar, &jwt("key", "alice", "2"));
    assert_says(&sidecar.get("/v1/token?context=linked").error(422), &["outside the kubeconfig's directory"]);
}
