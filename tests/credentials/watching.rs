//! Every way in which a kubeconfig, or a file that it names, can change.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::common::{assert_says, with_token, with_user};
use crate::support::{Run, Sidecar, eventually, write_atomically};

#[track_caller]
fn serves(sidecar: &Sidecar, token: &str) {
    eventually(token, || sidecar.get("/v1/token").json()["token"] == token);
}

#[test]
fn swaps_of_a_secret_volume_are_followed() {
    let builder = Sidecar::builder();
    let volume = builder.path("config");
    // As the kubelet does it.
    let swap = |round: u32| {
        fs::create_dir(volume.join(format!("..{round}"))).unwrap();
        with_user(json!({"tokenFile": "token"})).write(&volume.join(format!("..{round}/kubeconfig")));
        fs::write(volume.join(format!("..{round}/token")), format!("t{round}")).unwrap();
        symlink(format!("..{round}"), volume.join("..data_tmp")).unwrap();
        fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
        _ = fs::remove_dir_all(volume.join(format!("..{}", round - 1)));
    };
    swap(1);
    for name in ["kubeconfig", "token"] {
        symlink(format!("..data/{name}"), volume.join(name)).unwrap();
    }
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
fn a_broken_file_leaves_the_last_good_one_in_service_and_its_files_followed() {
    let builder = Sidecar::builder().kubeconfig(&with_user(json!({"tokenFile": "token"})));
    let token = builder.path("config/token");
    fs::write(&token, "first").unwrap();
    let sidecar = builder.start();
    let published = fs::read(sidecar.published()).unwrap();
    for (content, cause) in [("users: [", "not valid YAML"), ("", "has become empty")] {
        write_atomically(&sidecar.source(), content);
        let shown = || sidecar.cli(&["status"]).ok().contains(cause);
        eventually(cause, shown);
        write_atomically(&token, cause);
        serves(&sidecar, cause);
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
}
