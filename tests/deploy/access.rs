//! Who in the pod may do what.

use serde_json::json;

use crate::pod::{CLI, Pod, WHOAMI};
use crate::shipped::{IMAGE, manifest, push, restricted, set_env, sidecar};
use crate::support::{Cluster, Run};

#[test]
#[ignore = "needs the test cluster"]
fn only_listed_uids_are_served_and_the_proxys_key_stays_with_the_sidecar() {
    let namespace = restricted(&Cluster::main().kubeconfig());
    let mut manifest = manifest("pod.yaml");
    let spec = &mut manifest["spec"];
    // The other way to give callers the socket's group.
    spec["securityContext"] = json!({"fsGroup": 2000});
    sidecar(spec)["image"] = format!("{IMAGE}-custom").into();
    set_env(sidecar(spec), "KUBEPORTER_ALLOW_UID", "1000");
    set_env(sidecar(spec), "KUBEPORTER_PROXY_PORT", "9754");
    let mut stranger = spec["containers"][0].clone();
    stranger["name"] = json!("stranger");
    stranger["securityContext"]["runAsUser"] = json!(1001);
    push(&mut spec["containers"], stranger);
    let pod = Pod::start(&namespace, &manifest);

    assert_eq!(pod.sh(&format!("kubectl --kubeconfig $KUBECONFIG-proxy {WHOAMI}")).ok(), "token-admin");
    let refusal = pod.exec("stranger", &[CLI, "token"]).fails();
    assert!(refusal.contains("1001") && refusal.contains("--allow-uid"), "{refusal}");

    let stored = pod.exec("kubeporter", &["busybox", "cat", "/var/lib/kubeporter/proxy-keys.json"]).json();
    let key = stored["key"].as_str().unwrap().lines().nth(1).unwrap();
    // Searched by the sidecar, which can read all of the shared volume whatever the modes.
    let search = |dir| pod.exec("kubeporter", &["busybox", "grep", "-rlF", key, dir]).run().text();
    assert_eq!(search("/var/lib/kubeporter"), "/var/lib/kubeporter/proxy-keys.json");
    assert_eq!(search("/run/kubeporter"), "");
    assert!(pod.sh("ls /var/lib/kubeporter").fails().contains("No such file"));
}
