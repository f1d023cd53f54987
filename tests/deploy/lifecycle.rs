//! Starting, stopping, and being PID 1.

use std::time::Duration;

use serde_json::json;

use crate::pod::{CLI, Pod};
use crate::shipped::{IMAGE, manifest, restricted, set_env, sidecar};
use crate::support::{Cluster, Kubeconfig, Run, eventually, eventually_some, port, unique};

#[test]
#[ignore = "needs the test cluster"]
fn pid_1_reaps_a_plugins_orphan_and_on_sigterm_drains_and_exits_0() {
    let cluster = Cluster::main();
    // The plugin waits until the orphan has left its process group, which the sidecar ends after each run.
    let script = format!(
        "busybox setsid busybox sh -c ': >$HOME/left; exec busybox sleep 600' >/dev/null 2>&1 &
         until [ -e $HOME/left ]; do busybox usleep 1000; done
         busybox wget -qO- '{}/token?user={}&seconds=3600'",
        cluster.issuer(),
        unique("user")
    );
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "busybox", "args": ["sh", "-c", script]});
    let namespace = restricted(&Kubeconfig::new().context("test", cluster.entry(), json!({"exec": exec})));
    let mut manifest = manifest("pod.yaml");
    let container = sidecar(&mut manifest["spec"]);
    container["image"] = format!("{IMAGE}-custom").into();
    set_env(container, "KUBEPORTER_ALLOW_PLUGIN", "busybox");
    set_env(container, "KUBEPORTER_DRAIN_TIMEOUT", "5m");
    let pod = Pod::start(&namespace, &manifest);
    let busybox = |command: &[&str]| pod.exec("kubeporter", &["busybox"]).args(command).run();

    let mut tunnel = pod.sh(&format!("{CLI} connect -n default box {}", port::ECHO)).start();
    tunnel.send("before\n");
    assert_eq!(tunnel.line(), "before");

    let orphan = eventually_some("an orphan whose parent is PID 1", || {
        let processes = busybox(&["ps", "-o", "pid,ppid,args"]).ok();
        processes.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [pid, "1", "busybox", "sleep", "600"] => Some(pid.to_owned()),
            _ => None,
        })
    });
    busybox(&["kill", &orphan]).ok();
    eventually("no zombie", || busybox(&["ls", "/proc"]).ok().lines().all(|pid| pid != orphan));

    busybox(&["kill", "-TERM", "1"]).ok();
    eventually("the drain", || !pod.sh("curl -fs http://127.0.0.1:9753/readyz").run().status.success());
    tunnel.send("after\n");
    assert_eq!(tunnel.line(), "after");
    pod.assert_never_restarted();
    tunnel.finish().ok();

    let ended =
        eventually_some("the exit", || pod.sidecar_status()["lastState"]["terminated"]["exitCode"].as_i64());
    assert_eq!(ended, 0);
    pod.sh(&format!("{CLI} wait --timeout 100s")).ok();
    pod.assert_reaches(&format!("-n default box {}", port::HOSTNAME), "box");
}

#[test]
#[ignore = "needs the test cluster"]
fn as_a_plain_container_it_is_ready_before_the_controller_starts() {
    let namespace = restricted(&Cluster::main().kubeconfig());
    let mut manifest = manifest("pod-plain-container.yaml");
    manifest["spec"]["restartPolicy"] = json!("Never");
    set_env(&mut manifest["spec"]["containers"][0], "KUBEPORTER_KUBECONFIG", "/run/kubeporter/late");
    let script = format!("test -s $KUBECONFIG; {CLI} connect -n default box hostname");
    manifest["spec"]["containers"][1]["command"] = json!(["sh", "-ec", script]);
    let pod = Pod::create(&namespace, &manifest);

    // A controller that was not held back would start, and fail, in this time.
    let volume = pod.shared_volume();
    eventually("the socket", || volume.join("api.sock").exists());
    std::thread::sleep(Duration::from_secs(3));
    namespace.kubeconfig().write(&volume.join("late"));

    let ended = eventually_some("the controller's end", || {
        let mut statuses = pod.get()["status"]["containerStatuses"].take().as_array()?.clone();
        statuses.retain(|status| status["name"] == "controller");
        statuses[0]["state"]["terminated"]["exitCode"].as_i64()
    });
    assert_eq!((ended, pod.log("controller").as_str()), (0, "box"));
}
