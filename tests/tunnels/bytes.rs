//! No byte is dropped, repeated or delivered to another tunnel.

use std::io::{Read, Write};
use std::time::Duration;

use crate::{common::*, support::*};

#[test]
#[ignore = "needs the test cluster"]
fn random_bytes_cross_each_way_with_matching_hashes() {
    let namespace =
        pod_serving(&[(1000, "head -c 268435456 | tee /tmp/kept | sha256sum"), (1001, "cat /tmp/kept")]);
    let sidecar = Sidecar::start(&namespace.kubeconfig());
    let bytes = random_bytes(1, 256 * MIB);
    let hash = sha256(&bytes);
    let patient = ["--half-close-wait=100s"];
    assert_eq!(
        start(&namespace.kubeconfig(), &patient).cli(&["connect", "a", "1000"]).run_with(bytes).ok(),
        format!("{hash}  -")
    );

    let mut download = sidecar.tunnel("a", 1001);
    let mut received = Vec::new();
    download.read_to_end(&mut received).unwrap();
    assert_eq!((received.len(), sha256(&received)), (256 * MIB, hash));
    assert_eq!(reason(&sidecar, &id(&download)), "pod-closed");
}

#[test]
#[ignore = "needs the test cluster"]
fn bytes_sent_straight_after_the_request_are_carried() {
    let sidecar = sidecar(&[]);
    for length in [1, 5000, 100_000] {
        let (early, mut echoed) = (random_bytes(2, length), vec![0; length]);
        let mut tunnel = Tunnel::open(&sidecar.socket(), "target=box&port=7", &early).unwrap().unwrap();
        tunnel.read_exact(&mut echoed).unwrap();
        assert!(echoed == early);
        tunnel.assert_echoes(b"and nothing twice");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_reused_link_brings_nothing_of_the_tunnel_before() {
    let sidecar = sidecar(&[]);
    at_once(4, |thread| {
        for round in 0..25 {
            let mut tunnel = sidecar.tunnel("box", port::ECHO);
            tunnel.assert_echoes(&random_bytes((thread * 100 + round) as u64, 1 + round * 4000));
            // Its echo arrives when the link is already another tunnel's.
            tunnel.write_all(b"left behind").unwrap();
        }
    });
    assert!(sidecar.metric(HITS) > 0.0);
}

#[test]
#[ignore = "needs the test cluster"]
fn fifty_dropped_downloads_do_not_harm_a_whole_one() {
    let namespace = pod_serving(&[(1000, "cat /tmp/file")]);
    let hash = namespace.exec("a", "head -c 16777216 /dev/urandom | tee /tmp/file | sha256sum");
    let sidecar = Sidecar::start(&namespace.kubeconfig());
    for _ in 0..50 {
        sidecar.tunnel("a", 1000).read_exact(&mut [0; 1024]).unwrap();
    }
    let mut whole = Vec::new();
    sidecar.tunnel("a", 1000).read_to_end(&mut whole).unwrap();
    assert_eq!(format!("{}  -", sha256(&whole)), hash);
    await_no_tunnels(&sidecar);
    // As in TCP, a caller that had read all that had come so far has simply closed.
    let ended = |reason| sidecar.metric(&format!("kubeporter_tunnels_total{{reason=\"{reason}\"}}"));
    assert!(ended("caller-lost") > 0.0);
    assert_eq!(ended("caller-lost") + ended("caller-closed"), 50.0);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_reader_that_stops_holds_up_nobody_else_and_loses_nothing() {
    let gated = "until [ -e /tmp/go ]; do sleep 0.2; done; head -c 128000384 | sha256sum";
    let namespace = pod_serving(&[(1000, gated), (1001, "for _ in $(seq 48); do cat /tmp/file; done")]);
    let hash = namespace.exec("a", "head -c 1000003 /dev/urandom >/tmp/file; sh /tmp/1001 | sha256sum");
    let sidecar = start(&namespace.kubeconfig(), &["--ping-interval=200ms", "--ping-timeout=4s"]);
    twenty_opens_work(&sidecar, "a");
    let before = sidecar.rss_kib();

    // The sockets on the way can hold tens of MiB between them.
    let (mut up, mut down, bytes) =
        (sidecar.tunnel("a", 1000), sidecar.tunnel("a", 1001), random_bytes(3, 1_000_003).repeat(128));
    let (sent, writer) = (sha256(&bytes), upload(&up, bytes));
    await_stall(&sidecar, &id(&up), "bytesUp");
    await_stall(&sidecar, &id(&down), "bytesDown");
    twenty_opens_work(&sidecar, "a");
    // Longer than a ping may take: a stall is no dead link.
    std::thread::sleep(Duration::from_secs(6));
    assert!(!writer.is_finished());
    assert!(sidecar.rss_kib() < before + 4096, "from {before} to {} KiB", sidecar.rss_kib());

    namespace.exec("a", "touch /tmp/go");
    assert_eq!(line(&mut up), format!("{sent}  -"));
    let mut whole = Vec::new();
    down.read_to_end(&mut whole).unwrap();
    assert_eq!(format!("{}  -", sha256(&whole)), hash);
}

#[test]
#[ignore = "needs the test cluster"]
fn what_a_caller_wrote_before_closing_still_arrives() {
    let namespace = pod_serving(&[(1000, "sleep 2; sha256sum >>/tmp/sums")]);
    let sidecar = Sidecar::start(&namespace.kubeconfig());
    for length in [10, 6 * MIB] {
        let (bytes, mut tunnel) = (random_bytes(4, length), sidecar.tunnel("a", 1000));
        let id = id(&tunnel);
        tunnel.write_all(&bytes).unwrap();
        drop(tunnel);
        assert_eq!(reason(&sidecar, &id), "caller-closed");
        eventually("the same hash", || {
            namespace.exec("a", "cat /tmp/sums || true").contains(&sha256(&bytes))
        });
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn fifty_tunnels_at_once_are_exactly_fifty_connections() {
    let namespace = pod_serving(&[(1000, "echo >>/tmp/seen; exec cat")]);
    let sidecar = Sidecar::start(&namespace.kubeconfig());
    let tunnels = at_once(50, |index| {
        let mut tunnel = sidecar.tunnel("a", 1000);
        tunnel.assert_echoes(&random_bytes(index as u64, 10_000));
        tunnel
    });
    drop(tunnels);
    await_no_tunnels(&sidecar);
    assert_eq!(namespace.exec("a", "wc -l </tmp/seen"), "50");
}
