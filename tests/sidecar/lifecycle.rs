use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use crate::offline;
use crate::support::{Cluster, Kubeconfig, Run, Sidecar, clean_command, eventually, kubeporter, port};

#[test]
fn a_stale_socket_is_replaced_and_a_second_sidecar_is_refused() {
    let mut sidecar = Sidecar::start(&offline());
    sidecar.kill();
    assert!(sidecar.socket().exists());
    assert!(sidecar.cli(&["token"]).fails().contains("no sidecar answers"));
    sidecar.restart();

    let second = sidecar.cli(&["serve"]).env("KUBECONFIG", sidecar.source()).fails();
    assert!(second.contains("another sidecar is already serving"), "{second}");
    assert_eq!(sidecar.cli(&["token"]).ok().trim(), "plain");
}

#[test]
fn the_published_binary_finds_its_directory_with_no_flag_and_no_environment() {
    let sidecar = Sidecar::start(&offline());
    let mut copy = clean_command(sidecar.dir().join("bin/kubeporter"));
    assert_eq!(copy.env_clear().arg("token").ok().trim(), "plain");
}

#[test]
fn no_variable_sends_the_published_binary_to_another_sidecar() {
    let server = json!({"server": "https://127.0.0.1:1"});
    let stronger = Sidecar::start(&Kubeconfig::new().context("test", server, json!({"token": "stronger"})));
    let sidecar = Sidecar::start(&offline());
    let token = |variable: &Path, flags: &[&str]| {
        let mut copy = clean_command(sidecar.dir().join("bin/kubeporter"));
        copy.env("KUBEPORTER_DIR", variable).arg("token").args(flags).ok()
    };
    assert_eq!([token(&stronger.dir(), &[]), token(Path::new(""), &[])], ["plain", "plain"]);
    assert_eq!(token(&sidecar.dir(), &["--dir", stronger.dir().to_str().unwrap()]), "stronger");
}

#[test]
fn a_padded_directory_variable_names_the_same_directory() {
    let sidecar = Sidecar::start(&offline());
    let padded = format!(" {}\n", sidecar.dir().display());
    assert_eq!(clean_command(kubeporter()).env("KUBEPORTER_DIR", padded).arg("token").ok(), "plain");
}

#[test]
fn the_longest_directory_works_and_a_longer_one_is_explained() {
    let builder = Sidecar::builder().kubeconfig(&offline());
    let command = |verb, length: usize| {
        let (mut command, base) = (clean_command(kubeporter()), builder.path("d"));
        command.args([verb, "--dir", &format!("{:x<length$}", base.to_str().unwrap())]);
        command.env("KUBECONFIG", builder.path("config/kubeconfig"));
        command
    };
    let _serving = command("serve", 96).start();
    command("wait", 96).ok();
    for verb in ["serve", "token"] {
        assert!(command(verb, 97).fails().contains("a --dir of at most 96 bytes"));
    }
}

#[test]
fn replacing_the_published_binary_does_not_disturb_a_running_copy() {
    let mut sidecar = Sidecar::start(&offline());
    let published = sidecar.dir().join("bin/kubeporter");
    sidecar.kill();
    // Bytes after the end make it another version that still runs. The shell writes them, because a
    // descriptor of ours could be inherited by another test's child and make the file busy.
    clean_command("sh").args(["-c", "echo older >>\"$0\""]).arg(&published).ok();
    let older = published.metadata().unwrap().ino();
    let running = clean_command(&published).arg("credential").start();

    sidecar.restart();
    assert_ne!(published.metadata().unwrap().ino(), older);
    assert!(fs::read(&published).unwrap() == fs::read(kubeporter()).unwrap());
    assert!(running.wait().ok().contains("plain"));
}

#[test]
fn it_will_not_write_over_the_kubeconfig_that_it_reads() {
    let builder = Sidecar::builder().kubeconfig(&offline());
    let source = builder.path("config/kubeconfig");
    let mut serve = clean_command(kubeporter());
    let refusal =
        serve.args(["serve", "--dir"]).arg(builder.path("config")).env("KUBECONFIG", &source).fails();
    assert!(refusal.contains("cannot also be the one it reads"), "{refusal}");
    assert_eq!(fs::read_to_string(source).unwrap(), offline().to_string());
}

#[test]
fn it_will_not_replace_files_that_no_sidecar_made() {
    for name in ["bin/kubectl", "bin/kubeporter", "tokens/mine", "kubeconfig", "kubeconfig-proxy"] {
        let builder = Sidecar::builder().kubeconfig(&offline());
        let (dir, source) = (builder.path("mine"), builder.path("config/kubeconfig"));
        let file = dir.join(name);
        fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(&file, "mine")).unwrap();
        for _ in 0..2 {
            let refusal = clean_command(kubeporter())
                .args(["serve", "--dir"])
                .arg(&dir)
                .env("KUBECONFIG", &source)
                .fails();
            assert!(refusal.contains(name) && refusal.contains("not made by a sidecar"), "{refusal}");
        }
        assert_eq!(fs::read_to_string(file).unwrap(), "mine");
    }
}

#[test]
fn outside_a_pod_the_default_directory_is_private_or_refused() {
    let builder = Sidecar::builder().kubeconfig(&offline());
    let (runtime, source) = (builder.path("home"), builder.path("config/kubeconfig"));
    let command = |verb| {
        let mut command = clean_command(kubeporter());
        command.arg(verb).env("XDG_RUNTIME_DIR", &runtime).env("KUBECONFIG", &source);
        command
    };
    let _serving = command("serve").start();
    command("wait").ok();
    let dir = runtime.join("kubeporter");
    assert_eq!(dir.metadata().unwrap().mode() & 0o777, 0o700);

    fs::set_permissions(&dir, fs::Permissions::from_mode(0o777)).unwrap();
    assert!(command("token").fails().contains("not private"));
}

#[test]
fn wait_gives_up_with_the_reason() {
    let mut sidecar = Sidecar::builder().spawn();
    sidecar.wait_for("/healthz");
    eventually("the reason", || {
        sidecar.cli(&["wait", "--timeout=100ms"]).fails().contains("no kubeconfig at")
    });
    let waiting = sidecar.cli(&["wait"]).start();
    offline().write(&sidecar.source());
    waiting.wait().ok();
    assert!(sidecar.published().exists());
}

#[test]
#[ignore = "needs the test cluster"]
fn sigterm_stops_new_work_and_lets_tunnels_finish() {
    let builder = Sidecar::builder().kubeconfig(&Cluster::main().kubeconfig());
    let mut sidecar = builder.args(["--drain-timeout=10m"]).start();
    let mut tunnel = sidecar.tunnel("box", port::ECHO);
    tunnel.assert_echoes(b"before");

    sidecar.signal(Signal::TERM);
    eventually("the drain", || sidecar.get("/readyz").status == 503);
    assert!(sidecar.try_tunnel("target=box&port=7").err().unwrap().error(503).contains("shutting down"));
    assert_eq!(sidecar.get("/v1/token").status, 503);
    assert_eq!(sidecar.get("/healthz").status, 200);
    tunnel.assert_echoes(b"during");

    tunnel.write_all(b"last").unwrap();
    drop(tunnel);
    assert_eq!(sidecar.wait().code(), Some(0));
    assert!(!sidecar.socket().exists());
}

#[test]
#[ignore = "needs the test cluster"]
fn a_tunnel_that_outlasts_the_deadline_ends_as_broken() {
    for (deadline, signals) in [("--drain-timeout=500ms", 1), ("--drain-timeout=10m", 2)] {
        let mut sidecar =
            Sidecar::builder().kubeconfig(&Cluster::main().kubeconfig()).args([deadline]).start();
        let mut connect = sidecar.cli(&["connect", "box", "echo"]).start();
        connect.send("open\n");
        assert_eq!(connect.line().trim(), "open");

        sidecar.signal(Signal::TERM);
        if signals == 2 {
            eventually("the drain", || sidecar.log().contains("draining"));
            sidecar.signal(Signal::TERM);
        }
        assert_eq!(sidecar.wait().code(), Some(0));
        assert!(connect.wait().fails().contains("broke"));
        assert!(sidecar.log().contains("reason=\"shutdown\""));
    }
}

#[test]
fn an_empty_list_of_kubeconfigs_is_reported_once() {
    let mut sidecar = Sidecar::builder().args(["--kubeconfig=:"]).spawn();
    sidecar.wait_for("/healthz");
    eventually("the first load", || sidecar.metric("kubeporter_reloads_total") > 0.0);
    assert!(sidecar.cli(&["wait", "--timeout=300ms"]).fails().contains("no kubeconfig"));
    assert_eq!(sidecar.metric("kubeporter_reloads_total"), 1.0);
}
