//! Plain SPDY and SPDY in WebSocket, on both versions of Kubernetes.

use crate::{common::*, gateway::Gateway, support::*};

#[test]
#[ignore = "needs the test cluster"]
fn plain_spdy_needs_only_the_create_verb_on_either_version() {
    for cluster in [Cluster::main(), Cluster::old()] {
        let (namespace, gateway) = (cluster.namespace(), Gateway::new(&cluster, "pass"));
        namespace.start_boxes(&["a"]);
        let user = user_who_may(&namespace, &[("pods/portforward", &["create"])]);
        let sidecar = Sidecar::start(
            &Kubeconfig::new().context("c", gateway.entry.clone(), user).namespace(&namespace.name),
        );
        sidecar.tunnel("a", port::ECHO).assert_echoes(&random_bytes(1, 4 * MIB));
        twenty_opens_work(&sidecar, "a");
        assert_eq!((gateway.count("websocket"), gateway.count("read")), (0, 1));
        assert_mentions(&sidecar.cli(&["connect", "a", "81"]).fails(), &["(refused)"]);
        assert_mentions(&sidecar.try_tunnel("target=b&port=7").unwrap_err().error(404), &["\"b\" not found"]);
        assert_mentions(&sidecar.try_tunnel("target=a&port=echo").unwrap_err().error(403), &["cannot get"]);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_gateway_that_passes_only_websocket_is_remembered() {
    for refusal in ["400", "403"] {
        let gateway = Gateway::new(&Cluster::main(), refusal);
        let sidecar = Sidecar::start(&gateway.kubeconfig());
        sidecar.tunnel("box", port::ECHO).assert_echoes(&random_bytes(2, 8 * MIB));
        at_once(10, |_| echoing(&sidecar, "box"));
        assert_eq!(sidecar.cli(&["connect", "box", "hostname"]).start().wait().ok(), "box");
        assert_mentions(&sidecar.cli(&["connect", "box", "81"]).run_with("x").fails(), &["(refused)"]);
        twenty_opens_work(&sidecar, "box");
        assert_eq!(gateway.count("spdy"), 1);
        assert!(gateway.count("websocket") >= 10);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_role_with_only_get_falls_back_to_websocket() {
    let namespace = pod_serving(&[]);
    let user = user_who_may(&namespace, &[("pods/portforward", &["get"])]);
    let config = Kubeconfig::new().context("c", namespace.cluster.entry(), user).namespace(&namespace.name);
    twenty_opens_work(&Sidecar::start(&config), "a");
}

#[test]
#[ignore = "needs the test cluster"]
fn an_old_cluster_behind_such_a_gateway_fails_with_both_causes() {
    let gateway = Gateway::new(&Cluster::old(), "400");
    let message =
        Sidecar::start(&gateway.kubeconfig()).try_tunnel("target=box&port=7").unwrap_err().error(502);
    assert_mentions(&message, &["WebSocket only", "1.31"]);
}
