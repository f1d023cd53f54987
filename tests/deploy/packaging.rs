//! The Kustomize component, the Helm chart, the RBAC roles and the alerts.

use std::{path::Path, process::Command};

use serde_json::{Value, json};

use crate::pod::{CLI, Pod, WHOAMI};
use crate::shipped::{
    CONTROLLER_IMAGE, IMAGE, copy_of_deploy, grant, helm, helm_example, kustomize_example, manifest,
    restricted,
};
use crate::support::{
    Cluster, Kubeconfig, Run, box_pod, clean_command, eventually, port, repository, unique,
};

#[test]
#[ignore = "needs the test cluster"]
fn every_form_has_the_sidecar_of_the_plain_manifest() {
    let pod = manifest("pod.yaml")["spec"].take();
    assert_eq!(pod["initContainers"][0]["image"], IMAGE);
    for workload in [kustomize_example(&[]), helm_example()] {
        let spec = &workload["spec"]["template"]["spec"];
        for part in [
            "/initContainers",
            "/volumes",
            "/securityContext",
            "/containers/0/env",
            "/containers/0/volumeMounts",
        ] {
            assert_eq!(spec.pointer(part), pod.pointer(part), "{part} of the {}", workload["kind"]);
        }
    }

    let same_but_for = |other: &Value, differences: &[&str]| {
        for (key, value) in pod["initContainers"][0].as_object().unwrap() {
            assert!(differences.contains(&key.as_str()) || other[key] == *value, "{key} differs in {other}");
        }
    };
    same_but_for(&manifest("pod-plain-container.yaml")["spec"]["containers"][0], &["restartPolicy"]);
    same_but_for(&manifest("skypilot/values.yaml")["extraInitContainers"][0], &["env", "volumeMounts"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn the_kustomize_example_tunnels_with_the_shipped_roles_and_no_more() {
    let (cluster, user) = (Cluster::main(), unique("least"));
    let workers = cluster.namespace();
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": box_pod("web")["spec"]});
    workers.apply(&json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "web"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template}}));
    workers.kubectl().args(["create", "service", "clusterip", "web", "--tcp=80:11"]).ok();
    let login = json!({"token": cluster.token(&user, &[], 3600)});
    let namespace =
        restricted(&Kubeconfig::new().context("jobs", cluster.entry(), login).namespace(&workers.name));
    let pod = Pod::start(&namespace, &kustomize_example(&[]));
    workers.wait_ready(&["web-0"]);
    let connect = |target: &str| pod.sh(&format!("{CLI} connect {target}")).run();
    let by_name = format!("web-0 {}", port::HOSTNAME);

    assert_eq!(pod.sh(&format!("kubectl {WHOAMI}")).ok(), user);
    assert!(connect(&by_name).fails().contains("pods/portforward"));

    grant(&workers, "kubeporter-tunnel", &user);
    eventually("a tunnel by name", || connect(&by_name).text() == "web-0");
    assert!(connect("service/web 80").fails().contains("services"));

    grant(&workers, "kubeporter-resolve", &user);
    for target in ["service/web 80", "statefulset/web hostname"] {
        eventually(target, || connect(target).text() == "web-0");
    }
    assert!(pod.sh("kubectl exec web-0 -- true").fails().contains("forbidden"));
}

/// The Kustomize example's build, with a workload of this pod in place of its own.
fn kustomize(copy: &Path, pod: &Value) -> Command {
    let example = copy.join("kustomize/example");
    let workload = json!({"apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "w", "labels": {"kubeporter": "enabled"}}, "spec": {"template": {"spec": pod}}});
    std::fs::write(example.join("deployment.yaml"), workload.to_string()).unwrap();
    let mut build = Cluster::main().kubectl();
    build.arg("kustomize").arg(example);
    build
}

fn kustomized(pod: &Value) -> Value {
    let built = kustomize(copy_of_deploy().path(), pod).ok();
    serde_saphyr::from_str::<Value>(&built).unwrap()["spec"]["template"]["spec"].take()
}

#[test]
#[ignore = "needs the test cluster"]
fn the_kustomize_component_keeps_all_that_a_workload_has() {
    let alike = json!({"name": "TARGET_KUBECONFIG_PATH", "value": "kept"});
    let notes = json!({"name": "kubeporter-notes", "mountPath": "/notes"});
    let ours = json!({"name": "KUBECONFIG", "value": "/run/kubeporter/kubeconfig"});
    for env in [json!([alike]), json!([alike, {"name": "KUBECONFIG", "value": "/earlier"}])] {
        let pod = kustomized(&json!({"securityContext": {"supplementalGroups": [3000]},
            "containers": [{"name": "c", "env": env, "volumeMounts": [notes]}]}));
        let mounts = &pod["containers"][0]["volumeMounts"];
        assert_eq!(pod["containers"][0]["env"], json!([alike, ours]));
        assert_eq!((&mounts[0], &mounts[1]["name"]), (&notes, &json!("kubeporter")));
        assert_eq!(pod["securityContext"]["supplementalGroups"], json!([3000, 65532]));
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn the_kustomize_component_fills_a_null_field_or_names_it() {
    let plain = json!({"containers": [{"name": "c"}]});
    let nulls = json!({"securityContext": null, "volumes": null, "initContainers": null, "containers": [{"name": "c"}]});
    assert_eq!(kustomized(&nulls), kustomized(&plain));
    for (field, pod) in [
        ("/env/", json!({"containers": [{"name": "c", "env": null}]})),
        ("/volumeMounts/", json!({"containers": [{"name": "c", "volumeMounts": null}]})),
        (
            "/supplementalGroups/",
            json!({"securityContext": {"supplementalGroups": null}, "containers": [{"name": "c"}]}),
        ),
    ] {
        let refusal = kustomize(copy_of_deploy().path(), &pod).fails();
        assert!(refusal.contains(field), "{refusal}");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn the_helm_examples_job_completes() {
    let namespace = restricted(&Cluster::main().kubeconfig());
    let copy = copy_of_deploy();
    let script = format!("kubectl {WHOAMI}; echo; echo $KUBECONFIG; {CLI} connect -n default box hostname");
    let values = json!({
        "image": CONTROLLER_IMAGE,
        "command": ["sh", "-ec", script],
        "kubeporter": {"proxyPort": 9754, "args": ["--log-format=json", "", "--max-tunnels", 100]},
    });
    helm(copy.path())
        .args(["install", "example", "example", "--dependency-update", "--values=-", "-n", &namespace.name])
        .run_with(values.to_string())
        .ok();
    let pod = Pod::only(&namespace);

    namespace.kubectl().args(["wait", "--for=condition=Complete", "--timeout=110s", "job/example"]).ok();
    assert_eq!(pod.log("controller"), "token-admin\n/run/kubeporter/kubeconfig-proxy\nbox");
    assert_eq!(pod.sidecar_status()["state"]["terminated"]["exitCode"], 0);
    assert!(pod.log("kubeporter").starts_with('{'));
}

#[test]
#[ignore = "needs the test cluster"]
fn each_example_alert_fires_on_its_fault_and_not_in_health() {
    clean_command("promtool").args(["test", "rules"]).arg(repository().join("tests/deploy/alerts.yaml")).ok();
}
