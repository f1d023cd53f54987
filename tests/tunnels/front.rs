//! `bin/kubectl`, as SkyPilot calls it.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::{common::*, ssh::ssh, support::*};

/// Runs `command` with the front first on its `PATH`, and `next` after it.
fn fronted(mut command: Command, sidecar: &Sidecar, next: &str) -> Command {
    command.env("PATH", format!("{}/bin:{next}", sidecar.dir().display()));
    command.env("HOME", sidecar.path("home")).env("KUBECONFIG", sidecar.published());
    command
}

fn kubectl(sidecar: &Sidecar, next: &str, arguments: &str) -> Command {
    let mut command = fronted(clean_command("kubectl"), sidecar, next);
    command.args(arguments.split(' '));
    command
}

#[test]
#[ignore = "needs the test cluster"]
fn skypilots_calls_go_through_the_sidecar() {
    let sidecar = sidecar(&[]);
    let (source, published) = (sidecar.source(), sidecar.published());
    for arguments in [
        "--pod-running-timeout 1s -n default --context test port-forward pod/box :11".into(),
        format!("--context=test --namespace=default port-forward pod/box {}:11", free_port()),
        format!("--kubeconfig {} --context test -n default port-forward box :hostname", source.display()),
        format!("--kubeconfig={} --pod-running-timeout=5s port-forward box :11", published.display()),
    ] {
        let before = records(&sidecar).len();
        let mut forward =
            kubectl(&sidecar, &search_path(), &arguments).stdout(Stdio::piped()).spawn().unwrap();
        // It reads one line, drops the pipe, and probes with an empty connection.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let port = local_port(&line(&mut forward.stdout.take().unwrap()));
            drop(dial(port));
            assert_eq!(line(&mut dial(port)), "box");
            eventually("both tunnels", || records(&sidecar).len() == before + 2);
        }));
        forward.kill().unwrap();
        forward.wait().unwrap();
        assert!(outcome.is_ok(), "{arguments}");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_full_pipe_that_nobody_reads_holds_up_no_connection() {
    use std::io::Write;
    let sidecar = sidecar(&[]);
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    rustix::pipe::fcntl_setpipe_size(&writer, 4096).unwrap();
    let mut command = kubectl(&sidecar, &search_path(), "port-forward --address=127.0.0.1 box :11");
    let mut forward = command.stdout(writer.try_clone().unwrap()).spawn().unwrap();
    let port = local_port(&line(&mut reader));
    writer.write_all(&[0; 4096]).unwrap();
    let answered = std::panic::catch_unwind(|| (0..3).all(|_| line(&mut dial(port)) == "box"));
    forward.kill().unwrap();
    forward.wait().unwrap();
    assert!(answered.unwrap());
}

#[test]
#[ignore = "needs the test cluster"]
fn whatever_is_in_doubt_goes_to_the_next_kubectl_unchanged() {
    let mut sidecar = sidecar(&[]);
    let (next, other) = (sidecar.path("next"), sidecar.path("other.yaml"));
    write_executable(&next.join("kubectl"), "#!/bin/sh\necho \"$*\"\nexit 7\n");
    Cluster::old().kubeconfig().write(&other);
    let next = next.to_str().unwrap();
    let assert_handed_over = |sidecar: &Sidecar, arguments: &str, kubeconfig: &Path| {
        let finished = kubectl(sidecar, next, arguments).env("KUBECONFIG", kubeconfig).run();
        assert_eq!((finished.text().as_str(), finished.status.code()), (arguments, Some(7)));
    };
    for arguments in [
        "get pods",
        "--as=someone port-forward box :7",
        "port-forward box :7 --request-timeout=1s",
        "--context=unknown port-forward box :7",
        "--kubeconfig /dev/null port-forward box :7",
        &format!("--kubeconfig {} port-forward box :7", other.display()),
    ] {
        assert_handed_over(&sidecar, arguments, &sidecar.published());
    }
    assert_handed_over(&sidecar, "port-forward box :7", &other);

    let kuberc = sidecar.path("home/.kube/kuberc");
    std::fs::create_dir_all(kuberc.parent().unwrap()).unwrap();
    std::fs::write(&kuberc, "defaults: [{command: port-forward, options: [{name: context, default: b}]}]")
        .unwrap();
    assert_handed_over(&sidecar, "port-forward box :7", &sidecar.published());
    std::fs::remove_file(kuberc).unwrap();

    let (cluster, plugin) = (Cluster::main(), Plugin::certificates(&Cluster::main(), 600));
    let with_plugin = Kubeconfig::new().context("test", cluster.entry(), plugin.user());
    let with_plugin = Sidecar::builder().kubeconfig(&with_plugin).plugin(&plugin).start();
    assert_handed_over(&with_plugin, "port-forward box :7", &with_plugin.source());

    assert_mentions(&kubectl(&sidecar, "", "get pods").fails(), &["real kubectl"]);
    sidecar.kill();
    assert_handed_over(&sidecar, "port-forward box :7", &sidecar.published());
}

#[test]
#[ignore = "needs the test cluster"]
fn the_real_kubectl_works_behind_the_front() {
    let sidecar = sidecar(&[]);
    assert_eq!(kubectl(&sidecar, &search_path(), "get pod box -o name").ok(), "pod/box");
    let forward = kubectl(&sidecar, &search_path(), "--user=test port-forward box :11").start();
    assert_eq!(line(&mut dial(local_port(&forward.line()))), "box");
    assert_eq!(records(&sidecar).len(), 0);
}

#[test]
#[ignore = "needs the test cluster"]
fn skypilots_own_proxy_command_goes_through_the_sidecar() {
    let sidecar = sidecar(&[]);
    let script = tools().join("skypilot/sky/templates/kubernetes-port-forward-proxy-command.sh");
    let proxy = format!("ProxyCommand=bash {} -c test -n default box", script.display());
    let mut login = fronted(ssh("ssh", &sidecar, Path::new("/dev/null")), &sidecar, &search_path());
    assert_eq!(
        login.args(["-o", &proxy, "-o", "StrictHostKeyChecking=accept-new", "box", "hostname"]).ok(),
        "box"
    );
    await_no_tunnels(&sidecar);
    let records = records(&sidecar);
    assert!(records.iter().any(|it| it["port"] == 22 && it["bytesUp"].as_u64() > Some(1000)), "{records:?}");
}
