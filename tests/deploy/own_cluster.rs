//! The pod's own cluster: reached when asked for, and never as a fallback.

use serde_json::json;

use crate::pod::{CLI, Pod, WHOAMI};
use crate::shipped::{grant, manifest, restricted, set_kubeconfig};
use crate::support::{Cluster, Kubeconfig, Run, eventually, port};

const BROKEN: &str = "clusters: [";

#[test]
#[ignore = "needs the test cluster"]
fn a_broken_kubeconfig_is_an_error_and_holds_the_controller_back_until_it_is_mended() {
    let namespace = restricted(BROKEN);
    let mut manifest = manifest("pod.yaml");
    let first_act = format!("{CLI} token >/tmp/first-token; trap exit TERM; sleep 600 & wait");
    manifest["spec"]["containers"][0]["command"] = json!(["sh", "-ec", first_act]);
    let pod = Pod::create(&namespace, &manifest);

    eventually("a failed startup probe", || {
        namespace.kubectl().args(["get", "events"]).ok().contains("statuscode: 503")
    });
    let answer = pod.exec("kubeporter", &["kubeporter", "token"]).run();
    assert!(answer.fails().contains("/etc/kubeporter/config"), "{answer:?}");
    assert_eq!(answer.text(), "");
    assert!(pod.get()["status"]["containerStatuses"][0]["state"]["waiting"].is_object());

    set_kubeconfig(&namespace, &namespace.kubeconfig());
    pod.wait_ready();
    eventually("the token", || {
        pod.sh("cat /tmp/first-token").run().text() == namespace.cluster.read("token")
    });
    pod.sh("test -s /var/run/secrets/kubernetes.io/serviceaccount/token").ok();
    assert_eq!(pod.get()["status"]["containerStatuses"][0]["restartCount"], 0);
    pod.assert_never_restarted();
}

#[test]
#[ignore = "needs the test cluster"]
fn the_own_cluster_is_reached_by_name_by_its_loopback_address_and_by_an_empty_kubeconfig() {
    let cluster = Cluster::main();
    let workers = cluster.namespace();
    workers.start_boxes(&["worker"]);
    let other_ca = json!({"server": "https://127.0.0.1:6443", "certificate-authority-data": cluster.base64("admin.crt")});
    let namespace = restricted(
        &Kubeconfig::new()
            .context("laptop", cluster.entry_at("https://127.0.0.1:6443"), cluster.token_user())
            .context("other", other_ca, cluster.token_user()),
    );
    let account = format!("system:serviceaccount:{}:default", namespace.name);
    grant(&workers, "kubeporter-tunnel", &account);
    let pod = Pod::start(&namespace, &manifest("pod.yaml"));
    let worker = format!("-n {} worker {}", workers.name, port::HOSTNAME);

    let token = pod.sh(&format!("{CLI} token --context in-cluster")).ok();
    assert_eq!(cluster.user_of(&token), Some(account));
    pod.assert_reaches(&format!("--context in-cluster {worker}"), "worker");

    assert_eq!(pod.sh(&format!("kubectl {WHOAMI}")).ok(), "token-admin");
    pod.assert_reaches(&worker, "worker");
    let check = pod.exec("kubeporter", &["kubeporter", "check"]).run();
    assert!(!check.status.success() && check.text().contains("loopback"), "{check:?}");

    // With no other kubectl on PATH, only the front can have served this.
    let front = format!(
        "PATH=/run/kubeporter/bin exec kubectl --kubeconfig /dev/null -n {} port-forward pod/worker 7011:{}",
        workers.name,
        port::HOSTNAME
    );
    let forwarder = pod.sh(&front).start();
    assert_eq!(forwarder.line(), "Forwarding from 127.0.0.1:7011 -> 11");
    assert_eq!(pod.sh("socat -u TCP:127.0.0.1:7011 -").ok(), "worker");
    assert_eq!(pod.tunnels().last().unwrap()["context"], "in-cluster");

    // For a context with no namespace, kubectl takes the pod's own, which has no such pod.
    for path in ["$PATH", "/run/kubeporter/bin"] {
        let miss = pod.sh(&format!("PATH={path} kubectl port-forward pod/box :7")).fails();
        assert!(miss.contains("not found"), "{miss}");
        let forwarder = pod
            .sh(&format!(
                "POD_NAMESPACE={} PATH={path} exec kubectl port-forward pod/worker :7",
                workers.name
            ))
            .start();
        assert!(forwarder.line().starts_with("Forwarding from"));
    }
}
