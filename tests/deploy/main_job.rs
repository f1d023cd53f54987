//! The main job, from `deploy/pod.yaml` as it is.

use serde_json::json;

use crate::pod::{CLI, Pod, WHOAMI};
use crate::shipped::{manifest, restricted, set_kubeconfig};
use crate::support::{Cluster, Kubeconfig, Run, eventually, unique};

#[test]
#[ignore = "needs the test cluster"]
fn a_controller_with_no_credentials_gets_tokens_kubectl_and_ssh_and_follows_the_secret() {
    let cluster = Cluster::main();
    let workers = cluster.namespace();
    workers.start_boxes(&["head", "worker"]);
    let kubeconfig_of = |user: &str| {
        let token = cluster.token(user, &["system:masters"], 3600);
        Kubeconfig::new().context("jobs", cluster.entry(), json!({"token": token})).namespace(&workers.name)
    };
    let (first, second) = (unique("first"), unique("second"));
    let namespace = restricted(&kubeconfig_of(&first));
    let pod = Pod::start(&namespace, &manifest("pod.yaml"));

    assert_eq!(pod.sh("id -u").ok(), "1000");
    assert!(pod.sh("cat /etc/kubeporter/config").fails().contains("No such file"));
    assert!(pod.sh("touch /run/kubeporter/x").fails().contains("Read-only"));

    let token = pod.ask("/v1/token");
    let token = token["token"].as_str().unwrap();
    assert_eq!(cluster.user_of(token).as_ref(), Some(&first));
    assert!(!pod.sh("cat $KUBECONFIG").ok().contains(token));

    let whoami = format!("env -i /bin/kubectl --kubeconfig /run/kubeporter/kubeconfig {WHOAMI}");
    assert_eq!(pod.sh(&whoami).ok(), first);

    pod.write("/tmp/key", &format!("{}\n", cluster.read("id_ed25519")));
    for name in ["head", "worker"] {
        let options =
            format!("-o 'ProxyCommand={CLI} connect %h %p' -o StrictHostKeyChecking=no -i /tmp/key");
        assert_eq!(pod.sh(&format!("ssh {options} root@{name} hostname")).ok(), name);
    }

    set_kubeconfig(&namespace, &kubeconfig_of(&second));
    eventually("the new identity", || pod.sh(&whoami).ok() == second);
    pod.assert_never_restarted();

    let metrics = pod.sh("curl -fsS http://127.0.0.1:9753/metrics").ok();
    assert!(metrics.contains("kubeporter_kubeconfig_ok 1"), "{metrics}");
    let log = pod.log("kubeporter");
    assert!(log.contains("INFO") && !log.contains("WARN") && !log.contains("ERROR"), "{log}");
}
