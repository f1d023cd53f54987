//! Networks that cut, swallow or fall silent, and callers that leave at the worst moment.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::{common::*, gateway::Gateway, support::*};

const QUICK: [&str; 2] = ["--ping-interval=300ms", "--ping-timeout=3s"];

#[test]
#[ignore = "needs the test cluster"]
fn an_idle_tunnel_survives_a_gateway_that_cuts_silent_connections() {
    let (relay, sidecar) = relayed(&["--ping-interval=300ms"]);
    let mut tunnel = echoing(&sidecar, "box");
    relay.cut_silent_after(Duration::from_secs(3));
    sleep(Duration::from_secs(7));
    tunnel.assert_echoes(b"still here");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_black_hole_is_found_and_the_next_open_works() {
    let (relay, sidecar) = relayed(&QUICK);
    let tunnel = echoing(&sidecar, "box");
    relay.black_hole();
    assert_eq!(reason(&sidecar, &id(&tunnel)), "link-lost");
    relay.heal();
    twenty_opens_work(&sidecar, "box");
}

#[test]
#[ignore = "needs the test cluster"]
fn an_open_does_not_fail_with_a_spare_that_the_network_swallowed() {
    let (relay, sidecar) = relayed(&[]);
    relay.delay(Duration::from_millis(500));
    // The spares are asked for as this link arrives, and take a round trip.
    let _first = sidecar.tunnel("box", port::ECHO);
    relay.black_hole();
    relay.heal();
    relay.delay(Duration::ZERO);
    echoing(&sidecar, "box");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_black_hole_is_found_in_the_middle_of_an_upload() {
    let (relay, sidecar) = relayed(&QUICK);
    let mut tunnel = sidecar.tunnel("box", port::DISCARD);
    tunnel.write_all(&vec![1; 4 * MIB]).unwrap();
    relay.black_hole();
    _ = upload(&tunnel, vec![1; 32 * MIB]).join();
    assert_eq!(reason(&sidecar, &id(&tunnel)), "link-lost");
}

#[test]
#[ignore = "needs the test cluster"]
fn bytes_that_may_have_arrived_are_never_sent_again() {
    let namespace = pod_serving(&[(1000, "cat >>/tmp/got")]);
    let (cluster, relay) = (&namespace.cluster, Relay::new(&namespace.cluster));
    let config = Kubeconfig::new().context("test", relay.entry(cluster), cluster.token_user());
    let sidecar = start(&config.namespace(&namespace.name), &["--ping-timeout=3s"]);
    twenty_opens_work(&sidecar, "a");
    await_no_tunnels(&sidecar);
    relay.lose_replies();
    let tunnel = Tunnel::open(&sidecar.socket(), "target=a&port=1000", b"once\n").unwrap().unwrap();
    assert_eq!(reason(&sidecar, &id(&tunnel)), "link-lost");
    assert_eq!(namespace.exec("a", "cat /tmp/got"), "once");
}

#[test]
#[ignore = "needs the test cluster"]
fn spares_that_were_cut_are_not_used() {
    let (relay, sidecar) = relayed(&[]);
    twenty_opens_work(&sidecar, "box");
    relay.cut();
    assert_eq!(who(&sidecar, "box", "hostname"), "box");
}

#[test]
#[ignore = "needs the test cluster"]
fn silence_after_the_upgrade_is_a_bounded_failure() {
    let gateway = Gateway::new(&Cluster::main(), "mute");
    let sidecar = start(&gateway.kubeconfig(), &["--ping-timeout=500ms"]);
    assert_mentions(
        &sidecar.cli(&["connect", "box", "7"]).start().wait().fails(),
        &["no answer", "(link-lost)"],
    );
}

#[test]
#[ignore = "needs the test cluster"]
fn opens_cancelled_at_every_point_never_leave_half_a_pair() {
    let gateway = Gateway::new(&Cluster::main(), "pass");
    for spares in ["--max-spares=0", "--max-spares=8"] {
        let sidecar = start(&gateway.kubeconfig(), &[spares]);
        let cancel_after = |wait: &dyn Fn(&UnixStream), early: &str| {
            let mut caller = UnixStream::connect(sidecar.socket()).unwrap();
            let head =
                "GET /v1/tunnel?target=box&port=7 HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n";
            caller.write_all(format!("{head}{early}").as_bytes()).unwrap();
            wait(&caller);
        };
        for early in ["", "x"] {
            // The latest point is the first byte of the 101. The others are spread over the time that took.
            let started = Instant::now();
            cancel_after(&|mut caller| caller.read_exact(&mut [0]).unwrap(), early);
            let open = started.elapsed().min(Duration::from_millis(400));
            (0..30).for_each(|step| cancel_after(&|_| sleep(open * step * step / 700), early));
        }
        twenty_opens_work(&sidecar, "box");
        await_no_tunnels(&sidecar);
    }
    let counts = || gateway.seen("streams").iter().map(|count| count.parse().unwrap()).collect::<Vec<u32>>();
    eventually("the cancelled pairs, besides the 40 whole ones", || counts().iter().sum::<u32>() > 80);
    assert!(counts().iter().all(|count| count % 2 == 0), "{:?}", counts());
}
