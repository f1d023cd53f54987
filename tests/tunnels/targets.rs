//! From a target and a port to a pod.

use serde_json::{Value, json};

use crate::{common::*, gateway::Gateway, support::*};

fn workload(api: &str, kind: &str, name: &str) -> Value {
    let labels = json!({"app": name});
    let mut spec = json!({"template": {"metadata": {"labels": labels}, "spec": box_pod("")["spec"]}});
    match kind {
        "Job" => spec["template"]["spec"]["restartPolicy"] = "Never".into(),
        "ReplicationController" => spec["selector"] = labels,
        "ReplicaSet" => {
            spec["selector"] =
                json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [name]}]});
        }
        _ => spec["selector"] = json!({"matchLabels": labels}),
    }
    json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn service(app: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "front"}, "spec": {"selector": {"app": app}, "ports": [
        {"name": "by-number", "port": 1000, "targetPort": 11},
        {"name": "by-name", "port": 1001, "targetPort": "hostname"},
        {"name": "same", "port": 11},
    ]}})
}

#[test]
#[ignore = "needs the test cluster"]
fn every_kind_of_target_and_port_leads_to_its_pod() {
    let namespace = Cluster::main().namespace();
    let kinds = [
        ("apps/v1", "Deployment", "deploy"),
        ("apps/v1", "StatefulSet", "sts"),
        ("apps/v1", "ReplicaSet", "rs"),
        ("apps/v1", "DaemonSet", "ds"),
        ("batch/v1", "Job", "job"),
        ("v1", "ReplicationController", "rc"),
    ];
    let items: Vec<_> =
        kinds.iter().map(|(api, kind, short)| workload(api, kind, short)).chain([service("sts")]).collect();
    namespace.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}));
    let sidecar = Sidecar::start(&namespace.kubeconfig());
    for (_, kind, short) in kinds {
        let pod = who(&sidecar, &format!("{}/{short}", kind.to_lowercase()), "11");
        assert!(pod.starts_with(&format!("{short}-")), "{kind}: {pod}");
        assert_eq!(who(&sidecar, &format!("{short}/{short}"), "hostname"), pod);
        assert_eq!(who(&sidecar, &format!("pod/{pod}"), "hostname"), pod);
    }
    for port in ["1000", "1001", "11", "by-number", "by-name", "same"] {
        assert_eq!(who(&sidecar, "svc/front", port), "sts-0");
    }
    let unlisted = sidecar.try_tunnel("target=service/front&port=7").unwrap_err().error(404);
    assert_mentions(&unlisted, &["no TCP port 7", "1000 (by-number)"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_workload_never_leads_to_another_workloads_pod() {
    let namespace = Cluster::main().namespace();
    let sidecar = Sidecar::start(&namespace.kubeconfig());
    let mut canary = workload("apps/v1", "Deployment", "web-canary");
    let labels = json!({"app": "web", "track": "canary"});
    (canary["spec"]["selector"]["matchLabels"], canary["spec"]["template"]["metadata"]["labels"]) =
        (labels.clone(), labels);
    namespace.apply(&canary);
    let oldest = who(&sidecar, "deploy/web-canary", "11");
    let mut bare = box_pod("bare-canary");
    bare["metadata"]["labels"] = json!({"app": "web"});
    namespace.apply(&bare);
    namespace.wait_ready(&["bare-canary"]);

    for (kind, target) in [("Deployment", "deploy/web"), ("StatefulSet", "sts/web")] {
        let mut overlapping = workload("apps/v1", kind, "web");
        overlapping["spec"]["replicas"] = 0.into();
        namespace.apply(&overlapping);
        let refusal = sidecar.cli(&["connect", "--pod-running-timeout=0s", target, "11"]).fails();
        assert_mentions(&refusal, &["has no running pod"]);
        namespace.kubectl().args(["scale", target, "--replicas=1"]).ok();
        assert!(!who(&sidecar, target, "11").contains("canary"));
    }
    assert_eq!(who(&sidecar, "sts/web", "11"), "web-0");
    let no_replica_sets = user_who_may(
        &namespace,
        &[("pods/portforward", &["create"]), ("pods", &["list"]), ("deployments", &["get"])],
    );
    let config = Kubeconfig::new()
        .context("test", namespace.cluster.entry(), no_replica_sets)
        .namespace(&namespace.name);
    assert_eq!(who(&Sidecar::start(&config), "deploy/web", "11"), who(&sidecar, "deploy/web", "11"));
    namespace.kubectl().args(["scale", "deploy/web", "sts/web", "--replicas=0"]).ok();
    namespace.apply(&service("web"));
    eventually("the service to take any", || who(&sidecar, "svc/front", "11") == oldest);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_deployment_owns_its_pods_by_reference_and_not_by_name() {
    let namespace = Cluster::main().namespace();
    let sidecar = Sidecar::start(&namespace.kubeconfig());
    let mut deployment = workload("apps/v1", "Deployment", "before");
    namespace.apply(&deployment);
    let pod = who(&sidecar, "deploy/before", "11");

    namespace.kubectl().args(["delete", "deploy/before", "--cascade=orphan"]).ok();
    deployment["metadata"]["name"] = "renamed".into();
    namespace.apply(&deployment);
    assert_eq!(who(&sidecar, "deploy/renamed", "11"), pod);

    (deployment["metadata"]["name"], deployment["spec"]["replicas"]) = ("before".into(), 0.into());
    namespace.apply(&deployment);
    let refusal = sidecar.cli(&["connect", "--pod-running-timeout=0s", "deploy/before", "11"]).fails();
    assert_mentions(&refusal, &["has no running pod"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn new_tunnels_follow_a_rollout_while_the_old_pod_is_still_terminating() {
    let namespace = Cluster::main().namespace();
    let mut deployment = workload("apps/v1", "Deployment", "web");
    let pod = &mut deployment["spec"]["template"]["spec"];
    pod["terminationGracePeriodSeconds"] = 100.into();
    pod["containers"][0]["lifecycle"] =
        json!({"preStop": {"exec": {"command": ["sh", "-c", "until [ -e /tmp/go ]; do sleep 1; done"]}}});
    namespace.apply(&deployment);
    namespace.apply(&service("web"));
    let sidecar = Sidecar::start(&namespace.kubeconfig());
    let (old, mut live) = (who(&sidecar, "deploy/web", "11"), echoing(&sidecar, "deploy/web"));

    namespace.kubectl().args(["rollout", "restart", "deploy/web"]).ok();
    for target in ["svc/front", "deploy/web"] {
        // Every open on the way must work too.
        let new =
            eventually_some("the new pod", || Some(who(&sidecar, target, "11")).filter(|pod| *pod != old));
        (0..5).for_each(|_| assert_eq!(who(&sidecar, target, "11"), new));
    }
    live.assert_echoes(b"the old pod is still there");
    namespace.kubectl().args(["exec", &old, "--", "touch", "/tmp/go"]).run();
}

#[test]
#[ignore = "needs the test cluster"]
fn a_warm_open_makes_no_look_up_unless_watching_is_forbidden() {
    let namespace = Cluster::main().namespace();
    namespace.apply(&workload("apps/v1", "StatefulSet", "sts"));
    namespace.apply(&service("sts"));
    for verbs in [&["get", "list", "watch"][..], &["get", "list"]] {
        let gateway = Gateway::new(&namespace.cluster, "pass");
        let user = user_who_may(
            &namespace,
            &[("pods/portforward", &["create"]), ("pods", verbs), ("services", verbs)],
        );
        let sidecar = Sidecar::start(
            &Kubeconfig::new().context("c", gateway.entry.clone(), user).namespace(&namespace.name),
        );
        let open_both =
            || ["svc/front", "sts-0"].map(|target| assert_eq!(who(&sidecar, target, "11"), "sts-0"));
        eventually("watches on the service, its pods and the pod", || {
            open_both();
            gateway.count("watch") >= 3
        });
        let before = (gateway.count("read"), gateway.count("watch"));
        (0..10).for_each(|_| _ = open_both());
        assert_eq!(gateway.count("read") == before.0, verbs.contains(&"watch"), "{:?}", gateway.seen("read"));
        assert_eq!(gateway.count("watch"), before.1);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_that_is_starting_is_waited_for() {
    let namespace = Cluster::main().namespace();
    let mut pod = box_pod("a");
    pod["metadata"]["labels"] = json!({"app": "a"});
    pod["spec"]["schedulingGates"] = json!([{"name": "test"}]);
    namespace.apply(&pod);
    namespace.apply(&service("a"));
    let sidecar = Sidecar::start(&namespace.kubeconfig());
    let connect =
        |timeout, target| sidecar.cli(&["connect", "--pod-running-timeout", timeout, target, "11"]).start();
    let waiting = [connect("100s", "svc/front"), connect("100s", "a")];
    assert_mentions(&connect("1s", "a").wait().fails(), &["Pending", "--pod-running-timeout"]);

    namespace.kubectl().args(["patch", "pod", "a", "-p", r#"{"spec":{"schedulingGates":null}}"#]).ok();
    let [by_service, by_name] = waiting.map(Process::wait);
    assert_eq!(by_service.ok(), "a");
    // As for kubectl, a pod that is named need only be Running, which can be before it listens.
    assert!(by_name.text() == "a" || by_name.stderr.contains("(refused)"), "{by_name:?}");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_recreated_under_its_name_is_reached_with_no_error_and_no_byte_twice() {
    let namespace = pod_serving(&[]);
    // With no right to look, this one learns of the change only from a link to the old pod.
    let user = user_who_may(&namespace, &[("pods/portforward", &["create"])]);
    let blind = Kubeconfig::new().context("c", namespace.cluster.entry(), user).namespace(&namespace.name);
    let sidecars = [Sidecar::start(&namespace.kubeconfig()), Sidecar::start(&blind)];
    sidecars.iter().for_each(|sidecar| twenty_opens_work(sidecar, "a"));
    namespace.delete_pod("a");
    namespace.start_boxes(&["a"]);
    for sidecar in &sidecars {
        let hits = sidecar.metric(HITS);
        let mut tunnel = Tunnel::open(&sidecar.socket(), "target=a&port=7", b"first\n").unwrap().unwrap();
        assert_eq!(line(&mut tunnel), "first");
        tunnel.assert_echoes(b"second");
        assert_eq!(record(sidecar, &id(&tunnel))["bytesUp"], 12);
        assert!(sidecar.pid() == sidecars[0].pid() || sidecar.metric(HITS) > hits, "no old link was tried");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_headless_services_ports_are_not_mapped() {
    let namespace = Cluster::main().namespace();
    let (mut pod, mut headless) = (box_pod("a"), service("a"));
    pod["metadata"]["labels"] = json!({"app": "a"});
    headless["spec"]["clusterIP"] = "None".into();
    namespace.apply(&pod);
    namespace.apply(&headless);
    let sidecar = Sidecar::start(&namespace.kubeconfig());
    assert_eq!(sidecar.get("/v1/target?target=svc/front&port=by-number").ok()["port"], 1000);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_job_that_has_ended_is_not_waited_for() {
    let namespace = Cluster::main().namespace();
    let mut job = workload("batch/v1", "Job", "done");
    job["spec"]["template"]["spec"]["containers"][0]["command"] = json!(["true"]);
    namespace.apply(&job);
    namespace.kubectl().args(["wait", "--for=condition=Complete", "--timeout=90s", "job/done"]).ok();
    let refusal = Sidecar::start(&namespace.kubeconfig()).cli(&["connect", "job/done", "11"]).fails();
    assert_mentions(&refusal, &["job/done has ended"]);
}
