use std::fs;
use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::offline;
use crate::support::{Response, Run, Sidecar, clean_command, eventually, free_port};

fn token_as(sidecar: &Sidecar, uid: u32, gid: u32) -> Command {
    fs::set_permissions(sidecar.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = clean_command(sidecar.dir().join("bin/kubeporter"));
    command.arg("token").uid(uid).gid(gid);
    command
}

#[test]
#[ignore = "needs root"]
fn the_socket_serves_its_group_and_tells_others_the_fix() {
    let sidecar = Sidecar::start(&offline());
    let socket = sidecar.socket().metadata().unwrap();
    assert_eq!(socket.mode() & 0o777, 0o660);
    assert_eq!(token_as(&sidecar, 1000, socket.gid()).ok().trim(), "plain");
    let denial = token_as(&sidecar, 1000, 1000).fails();
    assert!(denial.contains("supplementalGroups") && denial.contains("fsGroup"), "{denial}");
}

#[test]
#[ignore = "needs root"]
fn a_list_of_uids_is_checked_by_peer_credentials() {
    let sidecar = Sidecar::builder()
        .kubeconfig(&offline())
        .args(["--socket-mode=0666", "--allow-uid=1000,1001"])
        .start();
    assert_eq!(token_as(&sidecar, 1001, 5).ok().trim(), "plain");
    let denial = token_as(&sidecar, 1002, 5).fails();
    assert!(denial.contains("--allow-uid 1002") && denial.contains("runAsUser"), "{denial}");
}

#[test]
fn the_health_port_serves_nothing_else() {
    let address = format!("127.0.0.1:{}", free_port());
    let sidecar =
        Sidecar::builder().kubeconfig(&offline()).env("KUBEPORTER_HEALTH_ADDRESS", &address).start();
    let status = |path: &str| {
        let mut stream = TcpStream::connect(&address).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nHost: pod\r\n\r\n").unwrap();
        Response::read(&mut BufReader::new(stream)).unwrap().status
    };
    assert_eq!(["/healthz", "/readyz", "/metrics"].map(status), [200; 3]);
    assert_eq!(["/v1/token", "/v1/contexts", "/v1/tunnels", "/v1/proxy/test/api"].map(status), [404; 4]);
    assert_eq!(sidecar.get("/v1/token").status, 200);
}

#[test]
fn a_bad_request_is_named_and_harms_nothing() {
    let sidecar = Sidecar::start(&offline());
    assert!(sidecar.get("/v1/token?contxt=other").error(400).contains("contxt"));
    for route in ["/v1/contexts?context=other", "/v1/tunnels?context=other", "/v1/token?proxy=true"] {
        sidecar.get(route).error(400);
    }
    for (method, route) in
        [("POST", "/v1/refresh"), ("GET", "/v1/token"), ("GET", "/v1/tunnel?target=a&port=1")]
    {
        assert!(sidecar.request(method, route, &[], b"context=other").error(400).contains("send no body"));
    }
    assert!(sidecar.get("/v1/token?context=test&context=other").error(400).contains("duplicate"));
    assert!(sidecar.get("/v1/refresh").error(405).contains("POST"));
    assert!(sidecar.get("/v1/tunnel?target=a&port=1").error(426).contains("Upgrade: tcp"));
    assert!(sidecar.get("/v2/token").error(404).contains("no such route"));

    let mut stream = UnixStream::connect(sidecar.socket()).unwrap();
    stream.write_all(b"\x16\x03\x01 not HTTP\r\n\r\n").unwrap();
    assert_eq!(Response::read(&mut BufReader::new(stream)).unwrap().status, 400);
    assert_eq!(sidecar.token("test"), "plain");
}

#[test]
fn connections_past_the_limit_are_told_so() {
    let sidecar = Sidecar::builder().kubeconfig(&offline()).args(["--max-tunnels=1"]).start();
    let idle: Vec<_> = (0..513).map(|_| UnixStream::connect(sidecar.socket()).unwrap()).collect();
    assert!(sidecar.get("/v1/token").error(503).contains("513 connections are open"));
    drop(idle);
    eventually("room", || sidecar.get("/v1/token").status == 200);
}
