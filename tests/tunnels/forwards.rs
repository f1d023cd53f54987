//! Standing forwards.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use crate::{common::*, support::*};

#[test]
#[ignore = "needs the test cluster"]
fn a_port_and_a_socket_lead_to_their_target_whenever_it_exists() {
    let (namespace, port) = (Cluster::main().namespace(), free_port());
    let target = format!("target=a,port=hostname,namespace={},context=test", namespace.name);
    let sidecar = sidecar(&[&format!("--forward=listen={port},{target};listen=a.sock,{target}")]);
    assert_eq!(dial(port).read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    eventually("a warning", || sidecar.log().contains("pod/a not found"));

    namespace.start_boxes(&["a"]);
    assert_eq!(std::io::read_to_string(dial(port)).unwrap(), "a\n");
    assert_eq!(line(&mut UnixStream::connect(sidecar.dir().join("a.sock")).unwrap()), "a");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_tcp_caller_may_half_close_and_its_full_close_ends_the_tunnel() {
    let (late, echo) = (free_port(), free_port());
    let forwards = format!("--forward=listen={late},target=box,port=late;listen={echo},target=box,port=echo");
    let sidecar = sidecar(&[&forwards, "--half-close-wait=10m"]);
    let caller = dial(late);
    caller.shutdown(Shutdown::Write).unwrap();
    assert_eq!(std::io::read_to_string(caller).unwrap(), "late\n");

    let mut caller = dial(echo);
    caller.write_all(b"hello\n").unwrap();
    assert_eq!(line(&mut caller), "hello");
    drop(caller);
    await_no_tunnels(&sidecar);
    assert_eq!(records(&sidecar)[1]["end"]["reason"], "caller-closed");
}

#[test]
fn a_bad_forward_stops_the_start() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = format!("listen={},target=a,port=7", taken.local_addr().unwrap().port());
    for (forward, words) in [
        ("listen=a.sock,target=a", "write listen="),
        ("listen=api.sock,target=a,port=7", "not api.sock"),
        ("listen=../a.sock,target=a,port=7", "file name"),
        ("listen=a.sock,target=a,port=7;listen=a.sock,target=b,port=7", "two forwards"),
        (&busy, "cannot listen"),
    ] {
        let mut sidecar = Sidecar::builder().args(["--forward", forward]).spawn();
        assert!(!sidecar.wait().success());
        assert_mentions(&sidecar.log(), &[words]);
    }
}
