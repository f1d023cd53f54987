//! `deploy/skypilot/values.yaml`, in a pod of the shape that SkyPilot's chart makes.

use serde_json::{Value, json};

use crate::pod::{CLI, Pod, WHOAMI};
use crate::shipped::{CONTROLLER_IMAGE, manifest, namespace_at, push, set_secret};
use crate::support::{Namespace, Run, eventually_some};

/// The server is root without capabilities, and the hook runs in the shell that starts it.
fn server(values: &Value, script: &str) -> Value {
    let service = &values["apiService"];
    let (mut volumes, mut mounts) = (service["extraVolumes"].clone(), service["extraVolumeMounts"].clone());
    assert_eq!(values["kubernetesCredentials"]["useKubeconfig"], true);
    push(&mut volumes, json!({"name": "kube-config", "secret": {"secretName": "kube-credentials"}}));
    push(&mut mounts, json!({"name": "kube-config", "mountPath": "/root/.kube"}));
    let hook = service["preDeployHook"].as_str().unwrap();
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "api-server"}, "spec": {
        "securityContext": values["podSecurityContext"],
        "initContainers": values["extraInitContainers"],
        "volumes": volumes,
        "containers": [{
            "name": "controller",
            "image": CONTROLLER_IMAGE,
            "command": ["sh", "-ec", format!("{hook}\n{script}\ntrap exit TERM; sleep 600 & wait")],
            "securityContext": {"capabilities": {"drop": ["ALL"]}, "allowPrivilegeEscalation": false},
            "env": service["extraEnvs"],
            "volumeMounts": mounts,
        }],
    }})
}

/// SkyPilot's own container is root, which `restricted` forbids.
fn baseline() -> Namespace {
    let namespace = namespace_at("baseline");
    set_secret(&namespace, "kube-credentials", "config", &namespace.cluster.kubeconfig().to_string());
    namespace
}

#[test]
#[ignore = "needs the test cluster"]
fn root_without_capabilities_is_served_through_the_group_in_common() {
    let namespace = baseline();
    let script = "kubectl --context=test --namespace=default port-forward pod/box :11 >/tmp/forwarding &";
    let pod = Pod::start(&namespace, &server(&manifest("skypilot/values.yaml"), script));

    assert_eq!(pod.sh("id -u; awk '/CapEff/ {print $2}' /proc/self/status").ok(), "0\n0000000000000000");
    assert_eq!(pod.sh(&format!("/run/kubeporter/bin/kubectl {WHOAMI}")).ok(), "token-admin");
    let port = eventually_some("the forward", || {
        let printed = pod.sh("cat /tmp/forwarding").run().text();
        Some(printed.strip_prefix("Forwarding from 127.0.0.1:")?.split(' ').next()?.to_owned())
    });
    assert_eq!(pod.sh(&format!("socat -u TCP:127.0.0.1:{port} -")).ok(), "box");
    assert_eq!(pod.tunnels().last().expect("the front, not kubectl, should forward")["pod"], "box");
}

#[test]
#[ignore = "needs the test cluster"]
fn without_the_group_the_caller_is_told_which_pod_setting_fixes_it() {
    let namespace = baseline();
    let mut values = manifest("skypilot/values.yaml");
    values["podSecurityContext"] = json!({});
    let pod = Pod::start(&namespace, &server(&values, ""));

    let error = pod.sh(&format!("{CLI} token")).fails();
    assert!(error.contains("supplementalGroups") && error.contains("65532"), "{error}");
}
