//! A broken tunnel never looks clean, and a clean one never looks broken.

use std::io::{ErrorKind, Read, Write};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{common::*, support::*};

fn connected(sidecar: &Sidecar, pod: &str) -> Process {
    let mut connect = sidecar.cli(&["connect", pod, "echo"]).start();
    connect.send("hello\n");
    assert_eq!(connect.line(), "hello");
    connect
}

#[test]
#[ignore = "needs the test cluster"]
fn each_tunnel_has_a_record_and_one_log_line() {
    let sidecar = sidecar(&["--log-format=json"]);
    let mut tunnel = sidecar.tunnel("box", "http");
    let id = id(&tunnel);
    assert_eq!(record(&sidecar, &id)["end"], Value::Null);
    tunnel.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let reply = std::io::read_to_string(tunnel).unwrap();
    assert!(reply.ends_with("ok\n"));

    let (record, log) = (record(&sidecar, &id), sidecar.log());
    let lines: Vec<Value> =
        log.lines().filter(|line| line.contains(&id)).map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines.len(), 1);
    let expected = json!({"uid": rustix::process::geteuid().as_raw(), "context": "test", "namespace": "default",
        "target": "pod/box", "pod": "box", "port": 80, "bytesUp": 18, "bytesDown": reply.len()});
    for (field, value) in expected.as_object().unwrap() {
        let logged = field.replace("Up", "_up").replace("Down", "_down");
        assert_eq!((&record[field], &lines[0][logged]), (value, value), "{field}");
    }
    assert_eq!((&record["end"]["clean"], &lines[0]["reason"]), (&json!(true), &json!("pod-closed")));
    assert_eq!(records(&sidecar), [record]);
    assert_mentions(&sidecar.get("/v1/tunnels/0").error(404), &["no such tunnel"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_reset_or_a_refusal_harms_no_other_tunnel() {
    // It exits with bytes unread, which makes the kernel send a reset.
    let namespace = pod_serving(&[(1000, "sleep 1; kill -9 $$")]);
    let sidecar = Sidecar::start(&namespace.kubeconfig());
    let mut bystander = echoing(&sidecar, "a");
    assert_mentions(&sidecar.cli(&["connect", "a", "1000"]).run_with("unread").fails(), &["(pod-reset)"]);
    assert_mentions(&sidecar.cli(&["connect", "a", "81"]).fails(), &["(refused)"]);
    bystander.assert_echoes(b"still here");
    twenty_opens_work(&sidecar, "a");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_large_upload_to_a_server_that_closes_early_fails() {
    let sidecar = sidecar(&[]);
    let tunnel = sidecar.tunnel("box", port::HOSTNAME);
    upload(&tunnel, vec![1; 64 * MIB]).join().unwrap().unwrap_err();
    assert_eq!(record(&sidecar, &id(&tunnel))["end"]["clean"], false);
    twenty_opens_work(&sidecar, "box");
}

#[test]
#[ignore = "needs the test cluster"]
fn payload_sent_at_once_to_a_refused_port_wedges_nothing() {
    let sidecar = sidecar(&[]);
    for length in [1, 50_000, 1] {
        let tunnel =
            Tunnel::open(&sidecar.socket(), "target=box&port=81", &vec![1; length]).unwrap().unwrap();
        assert_eq!(reason(&sidecar, &id(&tunnel)), "refused");
        assert_mentions(&record(&sidecar, &id(&tunnel))["end"].to_string(), &["refused", "port 81"]);
        twenty_opens_work(&sidecar, "box");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_message_to_a_refused_port_is_not_clean_because_its_sender_left_first() {
    let (relay, sidecar) = relayed(&[]);
    relay.delay(std::time::Duration::from_millis(400));
    let id = id(&Tunnel::open(&sidecar.socket(), "target=box&port=81", b"message").unwrap().unwrap());
    assert_eq!(reason(&sidecar, &id), "refused");
}

#[test]
#[ignore = "needs the test cluster"]
fn connect_reports_how_its_input_fared_even_if_its_reader_has_gone() {
    let sidecar = sidecar(&[]);
    let unread = |port| {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut connect = sidecar.cli(&["connect", "box", port]);
        let mut connect =
            connect.stdin(Stdio::piped()).stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
        drop(reader);
        connect.stdin.take().unwrap().write_all(b"message").unwrap();
        let output = connect.wait_with_output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    let (code, complaint) = unread("81");
    assert!(code == 1 && complaint.contains("(refused)"), "{code}: {complaint}");
    assert_eq!(unread("discard"), (0, String::new()));
}

#[test]
#[ignore = "needs the test cluster"]
fn an_upload_that_the_node_drops_after_the_pods_half_close_is_not_clean() {
    // The inner socat passes on the end of its empty input, and the pod then never reads.
    let namespace = pod_serving(&[(1000, "sleep 3; socat -u /dev/null FD:1,shut-down; sleep 100")]);
    let sidecar = Sidecar::start(&namespace.kubeconfig());
    let tunnel = sidecar.tunnel("a", 1000);
    // More than the pod's socket holds, and less than the node's queue does.
    _ = upload(&tunnel, vec![1; 6 * MIB]).join();
    assert_eq!(reason(&sidecar, &id(&tunnel)), "cut-short");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_reply_that_starts_three_seconds_after_a_half_close_is_whole() {
    let sidecar = sidecar(&[]);
    assert_eq!(sidecar.cli(&["connect", "box", "late"]).run_with("request").ok(), "late");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_reply_may_take_longer_to_start_than_to_pause() {
    let namespace = pod_serving(&[(1000, "sleep 10; echo slow; sleep 15; echo unheard")]);
    let sidecar = Sidecar::start(&namespace.kubeconfig());
    let asked = sidecar.cli(&["connect", "a", "1000"]).run_with("request");
    assert_eq!((asked.ok(), asked.stderr), ("slow".into(), String::new()));
    assert_eq!(records(&sidecar)[0]["end"]["reason"], "caller-closed");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_half_close_ends_a_silent_tunnel_cleanly_and_a_cut_reply_does_not() {
    let namespace = pod_serving(&[(1000, "while echo more; do sleep 0.3; done")]);
    let sidecar = start(&namespace.kubeconfig(), &["--half-close-wait=0s"]);
    let upload = sidecar.cli(&["connect", "a", "discard"]).run_with(vec![1; MIB]);
    upload.ok();
    assert_mentions(&upload.stderr, &["the pod sent nothing", "keep the input open"]);
    assert_eq!(records(&sidecar)[0]["end"]["reason"], "unanswered");
    let mut talker = sidecar.cli(&["connect", "a", "1000"]).start();
    assert_eq!(talker.line(), "more");
    talker.send("bye");
    assert_mentions(&talker.finish().fails(), &["(cut-short)", "--half-close-wait"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn the_deaths_of_caller_link_and_pod_have_three_reasons() {
    let namespace = pod_serving(&[]);
    let (cluster, relay) = (&namespace.cluster, Relay::new(&namespace.cluster));
    let config = Kubeconfig::new().context("test", relay.entry(cluster), cluster.token_user());
    let sidecar = Sidecar::start(&config.namespace(&namespace.name));

    connected(&sidecar, "a").signal(Signal::KILL);
    await_no_tunnels(&sidecar);
    let connect = connected(&sidecar, "a");
    relay.cut();
    assert_mentions(&connect.wait().fails(), &["(link-lost)", "API server"]);
    let connect = connected(&sidecar, "a");
    namespace.delete_pod("a");
    assert_mentions(&connect.wait().fails(), &["(pod-gone)"]);

    let reasons: Vec<_> = records(&sidecar).iter().map(|it| it["end"]["reason"].clone()).collect();
    assert_eq!(reasons, ["caller-closed", "link-lost", "pod-gone"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_slow_tcp_caller_gets_every_byte_before_the_reset() {
    let namespace = pod_serving(&[(1000, "head -c 1000000 /dev/zero; sleep 100")]);
    let port = free_port();
    let sidecar = start(&namespace.kubeconfig(), &[&format!("--forward=listen={port},target=a,port=1000")]);
    let mut caller = dial(port);
    eventually("the whole reply", || {
        records(&sidecar).first().is_some_and(|it| it["bytesDown"] == 1_000_000)
    });
    namespace.kubectl().args(["delete", "pod", "a", "--wait=false"]).ok();
    await_no_tunnels(&sidecar);
    let mut reply = Vec::new();
    assert_eq!(caller.read_to_end(&mut reply).unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(reply.len(), 1_000_000);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_tunnel_that_ends_during_a_drain_is_clean() {
    for _ in 0..3 {
        let mut sidecar = sidecar(&["--half-close-wait=0s"]);
        let connect = connected(&sidecar, "box");
        sidecar.signal(Signal::TERM);
        eventually("the drain", || sidecar.get("/readyz").status == 503);
        connect.finish().ok();
        assert!(sidecar.wait().success());
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn connect_fails_when_the_sidecar_stops_under_it() {
    for signal in [Signal::TERM, Signal::KILL] {
        let sidecar = sidecar(&["--drain-timeout=100ms"]);
        let connect = connected(&sidecar, "box");
        sidecar.signal(signal);
        assert_mentions(&connect.wait().fails(), &["broke"]);
        assert_eq!(sidecar.log().contains("shutdown"), signal == Signal::TERM);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn connect_says_that_a_killed_sidecar_went_away() {
    let mut sidecar = Sidecar::start(&Cluster::main().kubeconfig());
    let connect = sidecar.cli(&["connect", "box", "7"]).start();
    eventually("the tunnel", || sidecar.metric("kubeporter_tunnels_open") == 1.0);
    sidecar.kill();
    assert_mentions(&connect.wait().fails(), &["the tunnel broke: the sidecar went away"]);
}
