//! Bodies pass through as they come, and are never held whole.

use std::process::Command;

use crate::fixture::{Proxy, Transport, config_map, install_cgi, socket_path};
use crate::support::{Cluster, Kubeconfig, Relay, Run, clean_command, eventually};

const GIB: u64 = 1 << 30;

/// Runs `transfer`, during which the sidecar's memory may not grow by even a hundredth of a GiB.
fn assert_flat_memory(proxy: &Proxy, transfer: impl FnOnce()) {
    proxy.kubectl().args(["exec", "-n=default", "box", "--", "true"]).ok();
    let before = proxy.sidecar.peak_rss_kib();
    transfer();
    let growth = proxy.sidecar.peak_rss_kib().saturating_sub(before);
    assert!(growth < 10 * 1024, "it grew by {growth} KiB");
}

fn curl(proxy: &Proxy, path: &str) -> Command {
    let mut curl = clean_command("curl");
    curl.args(["-fsS", "--unix-socket"]).arg(proxy.sidecar.socket());
    curl.arg(format!("http://localhost{}", socket_path("test", path)));
    curl
}

#[test]
#[ignore = "needs the test cluster"]
fn a_redirect_leads_back_through_the_proxy() {
    let proxy = Proxy::start(&Cluster::main().kubeconfig(), &[]);
    let path = "/api/v1/namespaces/default/pods/box:80/proxy";
    assert_eq!(proxy.over_socket("GET", path, None).status, 301);
    assert_eq!(curl(&proxy, path).arg("--location").ok(), "ok");
}

#[test]
#[ignore = "needs the test cluster"]
fn copying_a_gib_each_way_leaves_memory_flat() {
    let namespace = Cluster::main().namespace();
    namespace.start_boxes(&["store"]);
    let proxy = Proxy::start(&namespace.kubeconfig(), &[]);
    let (sent, returned) = (proxy.sidecar.path("sent"), proxy.sidecar.path("returned"));
    std::fs::File::create(&sent).unwrap().set_len(GIB).unwrap();

    assert_flat_memory(&proxy, || {
        proxy.kubectl_over(Transport::WebSocket).arg("cp").arg(&sent).arg("store:/tmp/large").ok();
        proxy.kubectl_over(Transport::Spdy).args(["cp", "store:/tmp/large"]).arg(&returned).ok();
    });
    clean_command("cmp").args([sent, returned]).ok();
}

/// `kubectl cp` is an upgraded connection. These are plain bodies, to and from a pod's `proxy` subresource.
#[test]
#[ignore = "needs the test cluster"]
fn large_request_and_response_bodies_leave_memory_flat() {
    const SIZE: u64 = GIB / 4;
    let namespace = Cluster::main().namespace();
    namespace.start_boxes(&["web"]);
    let count_the_body = r#"printf 'Content-Type: text/plain\r\n\r\n%s' $(head -c $CONTENT_LENGTH | wc -c)"#;
    install_cgi(&namespace, "web", &format!("#!/bin/sh\n{count_the_body}"));
    namespace.exec("web", &format!("truncate -s {SIZE} /www/large"));
    let proxy = Proxy::start(&namespace.kubeconfig(), &[]);
    let (web, file) =
        (format!("/api/v1/namespaces/{}/pods/web:80/proxy", namespace.name), proxy.sidecar.path("large"));
    std::fs::File::create(&file).unwrap().set_len(SIZE).unwrap();

    assert_flat_memory(&proxy, || {
        let mut upload = curl(&proxy, &format!("{web}/cgi-bin/script"));
        assert_eq!(upload.args(["-XPOST", "-T"]).arg(&file).ok(), SIZE.to_string());
        let mut download = curl(&proxy, &format!("{web}/large"));
        assert_eq!(download.args(["-o", "/dev/null", "-w", "%{size_download}"]).ok(), SIZE.to_string());
    });
}

#[test]
#[ignore = "needs the test cluster"]
fn a_gzipped_response_stays_gzipped() {
    let namespace = Cluster::main().namespace();
    // The API server compresses only above 128 KiB.
    let value = "x".repeat(200 * 1024);
    namespace.apply(&config_map("large", &value));
    let proxy = Proxy::start(&namespace.kubeconfig(), &[]);
    let path = socket_path("test", &format!("/api/v1/namespaces/{}/configmaps/large", namespace.name));

    let response = proxy.sidecar.request("GET", &path, &[("Accept-Encoding", "gzip")], b"");
    assert_eq!(response.header("content-encoding"), Some("gzip"));
    assert!(clean_command("gunzip").run_with(response.body).ok().contains(&value));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_watch_that_was_cut_does_not_look_complete() {
    let cluster = Cluster::main();
    let relay = Relay::new(&cluster);
    let proxy =
        Proxy::start(&Kubeconfig::new().context("test", relay.entry(&cluster), cluster.token_user()), &[]);
    let watch = curl(&proxy, "/api/v1/nodes?watch=true&resourceVersion=0").arg("-N").start();
    assert!(watch.line().contains("ADDED"));
    relay.cut();
    watch.wait().fails();
}

#[test]
#[ignore = "needs the test cluster"]
fn callers_that_die_leave_nothing_open() {
    let proxy = Proxy::start(&Cluster::main().kubeconfig(), &[]);
    let callers: Vec<_> = (0..5)
        .flat_map(|_| {
            let watch = curl(&proxy, "/api/v1/nodes?watch=true&resourceVersion=0").arg("-N").start();
            [
                watch,
                proxy.kubectl().args(["exec", "-i", "box", "--", "sh", "-c", "echo started; cat"]).start(),
            ]
        })
        .collect();
    callers.iter().for_each(|caller| assert_ne!(caller.line(), ""));
    // Each holds one connection to the sidecar, which holds one to the server for it.
    let without_them = proxy.sidecar.descriptors() - 2 * callers.len();
    drop(callers);
    eventually("their connections to close", || proxy.sidecar.descriptors() <= without_them);
}
