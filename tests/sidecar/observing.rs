use serde_json::Value;

use crate::support::{Cluster, Kubeconfig, Plugin, Sidecar, eventually, port};

#[test]
#[ignore = "needs the test cluster"]
fn ordinary_work_shows_in_the_metrics_and_in_json_logs_with_no_warning() {
    let cluster = Cluster::main();
    let plugin = Plugin::certificates(&cluster, 600);
    let kubeconfig = Kubeconfig::new().context("test", cluster.entry(), plugin.user());
    let sidecar =
        Sidecar::builder().kubeconfig(&kubeconfig).plugin(&plugin).args(["--log-format=json"]).start();

    sidecar.get("/v1/target?target=box&port=7").ok();
    let mut tunnel = sidecar.tunnel("box", port::ECHO);
    tunnel.assert_echoes(b"12345");
    assert_eq!(sidecar.metric("kubeporter_tunnels_open"), 1.0);
    drop(tunnel);
    sidecar.get("/v1/proxy/test/version").ok();
    eventually("the tunnel's end", || sidecar.metric("kubeporter_tunnels_open") == 0.0);

    for (series, value) in [
        (r#"kubeporter_plugin_runs_total{result="ok"}"#, 1.0),
        (r#"kubeporter_reloads_total{result="ok"}"#, 1.0),
        ("kubeporter_kubeconfig_ok", 1.0),
        (r#"kubeporter_tunnels_total{reason="caller-closed"}"#, 1.0),
        (r#"kubeporter_tunnel_bytes_total{direction="up"}"#, 5.0),
        (r#"kubeporter_tunnel_bytes_total{direction="down"}"#, 5.0),
        ("kubeporter_tunnel_open_seconds_count", 1.0),
        (r#"kubeporter_proxy_requests_total{class="2xx"}"#, 1.0),
    ] {
        assert_eq!(sidecar.metric(series), value, "{series}");
    }
    assert!(sidecar.metric(r#"kubeporter_pool_takes_total{result="hit"}"#) >= 1.0);
    assert!(
        (300.0..=601.0).contains(&sidecar.metric(r#"kubeporter_credential_expiry_seconds{context="test"}"#))
    );

    let lines: Vec<Value> = sidecar.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["level"] == "INFO"), "{lines:?}");
    assert_eq!(
        lines.iter().filter(|line| line["reason"] == "caller-closed" && line["bytes_up"] == 5).count(),
        1
    );
}

#[test]
fn callers_cannot_add_series() {
    let sidecar = Sidecar::start(&crate::offline());
    let ask = |index: u32| {
        sidecar.get(&format!("/v1/token?context=c{index}")).error(404);
        sidecar.get(&format!("/v1/proxy/c{index}/api")).error(503);
        assert!(sidecar.try_tunnel(&format!("target=p{index}&port={index}&namespace=n{index}")).is_err());
        sidecar.get("/metrics").text().lines().count()
    };
    let first = ask(1);
    assert!((2..20).all(|index| ask(index) == first));
}
