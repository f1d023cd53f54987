//! `port-forward`, beside the real kubectl.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rustix::process::Signal;

use crate::{common::*, support::*};

#[test]
#[ignore = "needs the test cluster"]
fn the_output_and_the_exit_are_kubectls() {
    let namespace = pod_serving(&[]);
    namespace.kubectl().args(["label", "pod", "a", "app=a"]).ok();
    let (first, second, taken) = (free_port(), free_port(), TcpListener::bind("127.0.0.1:0").unwrap());
    namespace.kubectl().args(["expose", "pod", "a", &format!("--port={first}"), "--target-port=11"]).ok();
    let (sidecar, taken) = (Sidecar::start(&namespace.kubeconfig()), taken.local_addr().unwrap().port());
    for arguments in [
        format!("pod/a {first}:11 {second}:echo"),
        format!("--address 127.0.0.1,127.0.0.2 a {first}:hostname"),
        format!("--address=127.0.0.1 a {taken}:7 {first}:11"),
        format!("svc/a {first}"),
    ] {
        let transcript = |mut command: Command| {
            let forward = command.arg("port-forward").args(arguments.split(' ')).start();
            let mut lines = vec![forward.line()];
            for _ in 0..2 {
                assert_eq!(line(&mut dial(first)), "a");
            }
            forward.signal(Signal::INT);
            let finished = forward.wait();
            lines.extend(finished.ok().lines().map(Into::into));
            lines.sort_by_key(|line| line.starts_with("Handling"));
            (lines, finished.stderr.contains(&format!("Unable to listen on port {taken}")))
        };
        assert_eq!(transcript(sidecar.cli(&[])), transcript(namespace.kubectl()), "{arguments}");
    }
    for arguments in ["missing :7", "a :nope", "a 0", "a", &format!("--address=127.0.0.1 a {taken}:7")] {
        for mut command in [sidecar.cli(&[]), namespace.kubectl()] {
            let finished = command.arg("port-forward").args(arguments.split(' ')).run();
            assert!(!finished.fails().is_empty() && finished.stdout.is_empty(), "{arguments}");
        }
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn it_outlives_a_refusal_a_lost_link_and_a_restart_of_the_sidecar() {
    let (relay, mut sidecar) = relayed(&[]);
    let forward = sidecar.cli(&["port-forward", "--address=127.0.0.1", "box", ":81", ":7"]).start();
    let (closed, echo) = (local_port(&forward.line()), local_port(&forward.line()));
    let echoing = || {
        let mut stream = dial(echo);
        stream.write_all(b"hello\n").unwrap();
        assert_eq!(line(&mut stream), "hello");
        stream
    };
    let assert_reset = |mut stream: TcpStream| {
        assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    };
    assert_reset(dial(closed));
    eventually("the reason", || forward.stderr().contains("port 81"));
    let live = echoing();
    relay.cut();
    assert_reset(live);
    let live = echoing();
    sidecar.restart();
    assert_reset(live);
    at_once(30, |_| echoing());
}

#[test]
#[ignore = "needs the test cluster"]
fn a_killed_forward_leaves_no_listener_tunnel_or_connection() {
    let namespace = pod_serving(&[]);
    let sidecar = Sidecar::start(&namespace.kubeconfig());
    let forward = sidecar.cli(&["port-forward", "a", ":7"]).start();
    let port = local_port(&forward.line());
    let mut caller = dial(port);
    caller.write_all(b"hello\n").unwrap();
    assert_eq!(line(&mut caller), "hello");
    let connections = || namespace.exec("a", "netstat -tn | grep -c ':7 .*ESTABLISHED' || true");
    assert_ne!(connections(), "0");

    forward.signal(Signal::KILL);
    // This waits for its pipes too, which any child left behind would hold.
    forward.wait();
    assert_eq!(caller.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    TcpListener::bind(("127.0.0.1", port)).unwrap();
    assert_eq!(records(&sidecar)[0]["end"]["reason"], "caller-lost");
    eventually("no connection in the pod", || connections() == "0");
}

#[test]
#[ignore = "needs the test cluster"]
fn it_does_not_follow_its_context_to_another_cluster() {
    let sidecar = Sidecar::start(&Cluster::main().kubeconfig());
    let forward = sidecar.cli(&["port-forward", "--address=127.0.0.1", "box", ":11"]).start();
    let port = local_port(&forward.line());
    assert_eq!(line(&mut dial(port)), "box");

    sidecar.reload(&Cluster::old().kubeconfig());
    assert_eq!(who(&sidecar, "box", "11"), "box");
    assert_eq!(dial(port).read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    eventually("the reason", || forward.stderr().contains("leads to another cluster"));

    sidecar.reload(&Cluster::main().kubeconfig());
    assert_eq!(line(&mut dial(port)), "box");
}
