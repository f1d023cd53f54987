//! The slim image, which has no C library's files to resolve names with.

use std::net::{Ipv4Addr, UdpSocket};

use serde_json::json;

use crate::pod::Pod;
use crate::shipped::{IMAGE, manifest, restricted, sidecar};
use crate::support::{Cluster, Kubeconfig, Run};

/// The cluster has no DNS. This gives the node's address for every name, until the suite ends.
fn serve_dns(node: Ipv4Addr) {
    const ASKS_FOR_IPV4: [u8; 4] = [0, 1, 0, 1];
    let socket = UdpSocket::bind((node, 53)).unwrap();
    std::thread::spawn(move || {
        let mut buffer = [0; 512];
        while let Ok((length, caller)) = socket.recv_from(&mut buffer) {
            let mut reply = buffer[..length].to_vec();
            // The flags of a recursive answer without error.
            reply[2..4].copy_from_slice(&[0x81, 0x80]);
            if reply.ends_with(&ASKS_FOR_IPV4) {
                // One record: the question's name, type A, class IN, no caching, four bytes.
                reply[7] = 1;
                reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4]);
                reply.extend(node.octets());
            }
            socket.send_to(&reply, caller).unwrap();
        }
    });
}

#[test]
#[ignore = "needs the test cluster"]
fn it_reaches_a_server_by_name_and_reports_a_subpath_mount() {
    let cluster = Cluster::main();
    let node = cluster.read("address");
    serve_dns(node.parse().unwrap());
    let server = cluster.entry_at("https://kubernetes.default.svc:6443");
    let namespace = restricted(&Kubeconfig::new().context("test", server, cluster.token_user()));
    let mut manifest = manifest("pod.yaml");
    manifest["spec"]["dnsPolicy"] = json!("None");
    manifest["spec"]["dnsConfig"] = json!({"nameservers": [node]});
    let container = sidecar(&mut manifest["spec"]);
    container["image"] = format!("{IMAGE}-slim").into();
    container["volumeMounts"][2]["mountPath"] = json!("/etc/kubeporter/config");
    container["volumeMounts"][2]["subPath"] = json!("config");
    let pod = Pod::start(&namespace, &manifest);

    pod.assert_reaches("-n default box hostname", "box");
    let check = pod.exec("kubeporter", &["kubeporter", "check"]).run();
    for report in [format!("{}{}", check.text(), check.stderr), pod.log("kubeporter")] {
        assert!(report.contains("subPath") && report.contains("/etc/kubeporter/config"), "{report}");
    }
}
