//! What counts against a listener's connections.

use std::io::{BufReader, Write};
use std::iter::repeat_with;
use std::os::unix::net::UnixStream;

use crate::fixture::socket_path;
use crate::support::{Cluster, Response, Sidecar, eventually};

#[test]
#[ignore = "needs the test cluster"]
fn an_upgraded_session_keeps_its_place_until_it_ends() {
    let sidecar =
        Sidecar::builder().kubeconfig(&Cluster::main().kubeconfig()).args(["--max-tunnels=1"]).start();
    let dial = || UnixStream::connect(sidecar.socket()).unwrap();

    let (path, mut session) =
        (socket_path("test", "/api/v1/namespaces/default/pods/box/portforward"), dial());
    let upgrade = "Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: portforward.k8s.io";
    write!(session, "POST {path} HTTP/1.1\r\nHost: k\r\nContent-Length: 0\r\n{upgrade}\r\n\r\n").unwrap();
    assert_eq!(Response::read(&mut BufReader::new(&session)).unwrap().status, 101);

    let _idle: Vec<_> = repeat_with(dial).take(512).collect();
    assert!(sidecar.get("/readyz").error(503).contains("513 connections"));
    drop(session);
    eventually("the session's place", || sidecar.get("/readyz").status == 200);
}
