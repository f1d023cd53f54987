//! Allow-lists, the cap, descriptors and memory.

use std::io::{Read, Write};

use crate::{common::*, gateway::Gateway, support::*};

#[test]
#[ignore = "needs the test cluster"]
fn allow_lists_hold_however_the_port_is_named() {
    let sidecar = sidecar(&["--allow-namespace=default", "--allow-port=7,10-12"]);
    echoing(&sidecar, "box");
    assert_eq!(who(&sidecar, "box", "hostname"), "box");
    for (query, fix) in [
        ("port=22", "--allow-port 22"),
        ("port=ssh", "--allow-port 22"),
        ("port=7&namespace=other", "--allow-namespace other"),
    ] {
        assert_mentions(&sidecar.try_tunnel(&format!("target=box&{query}")).unwrap_err().error(403), &[fix]);
    }
    assert_mentions(&sidecar.cli(&["port-forward", "box", ":22"]).fails(), &["--allow-port 22"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn the_cap_refuses_clearly_and_frees_its_places() {
    let sidecar = sidecar(&["--max-tunnels=3"]);
    (0..5).for_each(|_| _ = sidecar.try_tunnel("target=missing&port=7").unwrap_err().error(404));
    let mut open = at_once(3, |_| echoing(&sidecar, "box"));
    assert_mentions(
        &sidecar.try_tunnel("target=box&port=7").unwrap_err().error(429),
        &["3 tunnels", "--max-tunnels"],
    );
    open.pop();
    eventually_some("a free place", || sidecar.try_tunnel("target=box&port=7").ok()).assert_echoes(b"in");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_low_descriptor_limit_is_raised_to_fit() {
    let dir = tempfile::tempdir().unwrap();
    Cluster::main().kubeconfig().write(&dir.path().join("config"));
    let mut serve = clean_command("prlimit");
    serve.arg("--nofile=32:").arg(kubeporter()).args(["serve", "--dir=run", "--kubeconfig=config"]);
    let _sidecar = serve.current_dir(&dir).start();
    clean_command(kubeporter()).args(["wait", "--dir=run"]).current_dir(&dir).ok();
    at_once(40, |_| {
        let mut tunnel =
            Tunnel::open(&dir.path().join("run/api.sock"), "target=box&port=7", b"").unwrap().unwrap();
        tunnel.assert_echoes(b"more than 32");
        tunnel
    });
}

/// The growth of resident memory for each of `count` tunnels, after a few have paid the fixed costs.
fn kib_each(
    sidecar: &Sidecar,
    count: u64,
    open: impl Fn() -> Tunnel,
    settle: impl Fn(&Tunnel) + Sync,
) -> u64 {
    let batch = |count| {
        let tunnels: Vec<_> = (0..count).map(|_| open()).collect();
        at_once(tunnels.len(), |index| settle(&tunnels[index]));
        (tunnels, sidecar.heap_kib())
    };
    let ((_first, before), (_rest, after)) = (batch(2), batch(count));
    assert!(after > before, "from {before} to {after} KiB, so this measured nothing");
    (after - before) / count
}

/// Each measurement needs a sidecar of its own, or it would reuse the memory that the one before freed.
fn on_both_transports(test: impl Fn(&str, &Sidecar)) {
    let gateway = Gateway::new(&Cluster::main(), "400");
    test("SPDY", &sidecar(&[]));
    test("WebSocket", &Sidecar::start(&gateway.kubeconfig()));
}

#[test]
#[ignore = "needs the test cluster"]
fn an_idle_tunnel_holds_at_most_100_kib_even_after_heavy_traffic() {
    for bytes in [vec![1], random_bytes(1, MIB)] {
        on_both_transports(|transport, sidecar| {
            let used = || {
                let mut tunnel = sidecar.tunnel("box", port::ECHO);
                tunnel.assert_echoes(&bytes);
                tunnel
            };
            let kib = kib_each(sidecar, 50, used, |_| {});
            println!("{transport}, idle after {} bytes: {kib} KiB", bytes.len());
            assert!(kib <= 100, "{transport}: {kib} KiB");
        });
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_tunnel_stalled_both_ways_holds_at_most_1_mib() {
    on_both_transports(|transport, sidecar| {
        // Nobody reads the echo, so both directions fill up.
        let stall = |tunnel: &Tunnel| {
            tunnel.socket().set_write_timeout(Some(std::time::Duration::from_secs(2))).unwrap();
            let chunk = vec![1; MIB];
            while tunnel.socket().write_all(&chunk).is_ok() {}
            await_stall(sidecar, &id(tunnel), "bytesDown");
        };
        let kib = kib_each(sidecar, 5, || sidecar.tunnel("box", port::ECHO), stall);
        println!("{transport}, stalled: {kib} KiB");
        assert!(kib <= 1024, "{transport}: {kib} KiB");
    });
}

#[test]
#[ignore = "needs the test cluster"]
fn twenty_thousand_opens_leave_memory_descriptors_and_tasks_flat() {
    let namespace = pod_serving(&[]);
    let sidecar = start(&namespace.kubeconfig(), &["--max-spares=16"]);
    let open = |count: usize| {
        at_once(8, |_| {
            for _ in 0..count / 8 {
                let request = b"GET / HTTP/1.0\r\n\r\n";
                let mut tunnel =
                    Tunnel::open(&sidecar.socket(), "target=a&port=80", request).unwrap().unwrap();
                let mut status = [0; 12];
                tunnel.read_exact(&mut status).unwrap();
                assert!(status.ends_with(b" 200"));
                while line(&mut tunnel) != "ok" {}
            }
        });
        await_no_tunnels(&sidecar);
    };
    let usage = || (sidecar.heap_kib(), sidecar.descriptors(), sidecar.metric("kubeporter_tasks"));
    // Enough to fill the list of recent tunnels.
    open(4000);
    let before = usage();
    open(16_000);
    println!("KiB, descriptors and tasks: {before:?}, then {:?}", usage());
    assert!(usage().0 <= before.0 + 2048, "from {before:?} to {:?}", usage());
    eventually("no more descriptors or tasks than spares explain", || {
        usage().1 <= before.1 + 16 && usage().2 <= before.2 + 16.0
    });
    assert_eq!(sidecar.metric("kubeporter_tunnels_total"), 20_000.0);
}
