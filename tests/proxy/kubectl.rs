//! kubectl's verbs through `kubeconfig-proxy`.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::fixture::{Proxy, Transport, config_map};
use crate::support::{
    Cluster, Kubeconfig, PATIENCE, Process, Run, box_pod, clean_command, port, random_bytes, sha256, unique,
};

/// Makes a test for each transport out of each function.
macro_rules! over_both_transports {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "needs the test cluster"]
            fn spdy() {
                super::$test(super::Transport::Spdy);
            }

            #[test]
            #[ignore = "needs the test cluster"]
            fn websocket() {
                super::$test(super::Transport::WebSocket);
            }
        }
    )*};
}

over_both_transports!(
    exec_carries_stdin_to_its_end,
    exec_gives_the_exit_code_and_both_outputs,
    exec_has_a_terminal,
    exec_ends_while_its_input_is_still_open,
    exec_takes_a_32_kib_command,
    cp_copies_both_ways,
    port_forward_carries_connections,
);

/// kubectl falls back from WebSocket to SPDY without a word, which would hide a proxy that broke it.
#[track_caller]
fn assert_used(transport: Transport, log: &str) {
    let verb = if transport == Transport::WebSocket { r#"verb="GET""# } else { r#"verb="POST""# };
    let upgrades: Vec<_> = log.lines().filter(|line| line.contains("101 Switching Protocols")).collect();
    assert!(!upgrades.is_empty() && upgrades.iter().all(|line| line.contains(verb)), "{log}");
}

fn proxy_to_the_shared_box() -> Proxy {
    Proxy::start(&Cluster::main().kubeconfig(), &[])
}

fn exec_carries_stdin_to_its_end(transport: Transport) {
    let (proxy, input) = (proxy_to_the_shared_box(), random_bytes(1, 4 << 20));
    let exec = proxy.kubectl_over(transport).args(["exec", "-i", "box", "--", "sha256sum"]).run_with(&*input);
    assert_eq!(exec.ok(), format!("{}  -", sha256(&input)));
    assert_used(transport, &exec.stderr);
}

fn exec_gives_the_exit_code_and_both_outputs(transport: Transport) {
    let (proxy, script) = (proxy_to_the_shared_box(), "echo out; echo $((6 * 7))-on-stderr >&2; exit 7");
    let exec = proxy.kubectl_over(transport).args(["exec", "box", "--", "sh", "-c", script]).run();
    assert_eq!((exec.status.code(), exec.text()), (Some(7), "out".into()));
    assert!(exec.stderr.contains("42-on-stderr"), "{}", exec.stderr);
    assert_used(transport, &exec.stderr);
}

fn exec_ends_while_its_input_is_still_open(transport: Transport) {
    let (proxy, script) = (proxy_to_the_shared_box(), "echo early; exit 4");
    let exec =
        proxy.kubectl_over(transport).args(["exec", "-i", "box", "--", "sh", "-c", script]).start().wait();
    assert_eq!((exec.status.code(), exec.text()), (Some(4), "early".into()));
}

fn exec_has_a_terminal(transport: Transport) {
    let proxy = proxy_to_the_shared_box();
    let remote =
        r#"until [ "$(stty size)" = "31 97" ]; do sleep 0.1; done; echo sized; read w; echo "[$w]"; exit 3"#;
    let log = proxy.sidecar.path("kubectl.log");
    let local =
        format!("stty rows 31 cols 97; kubectl -v=6 exec -it box -- sh -c '{remote}' 2>{}", log.display());
    let mut script = clean_command("script");
    script.envs(proxy.kubectl_over(transport).get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut terminal = script.args(["-qec", &local, "/dev/null"]).start();

    while terminal.line() != "sized" {}
    // Only a terminal at the far end turns the backspace into an edit.
    terminal.send("typo\x7fed\r");
    let ended = terminal.wait();
    assert!(ended.text().ends_with("[typed]"), "{:?}", ended.text());
    assert_eq!(ended.status.code(), Some(3));
    assert_used(transport, &std::fs::read_to_string(log).unwrap());
}

fn exec_takes_a_32_kib_command(transport: Transport) {
    // The command travels in the URL, where these escapes make it 60 KiB.
    let (proxy, text) = (proxy_to_the_shared_box(), "a=$b; c|d&e>f/gh".repeat(2048));
    let exec = proxy.kubectl_over(transport).args(["exec", "box", "--", "echo", &text]).run();
    assert_eq!(text.len(), 32 * 1024);
    assert!(exec.ok() == text, "the command arrived changed");
    assert_used(transport, &exec.stderr);
}

/// docs/proxy.md states this limit.
#[test]
#[ignore = "needs the test cluster"]
fn a_url_over_64_kib_is_refused() {
    let path = format!("/version?padding={}", "x".repeat(64 * 1024));
    assert_eq!(proxy_to_the_shared_box().over_socket("GET", &path, None).status, 414);
}

fn cp_copies_both_ways(transport: Transport) {
    let (proxy, content) = (proxy_to_the_shared_box(), random_bytes(2, 8 << 20));
    let (sent, returned) = (proxy.sidecar.path("sent"), proxy.sidecar.path("returned"));
    let remote = format!("/tmp/{}", unique("copy"));
    std::fs::write(&sent, &content).unwrap();

    let up = proxy.kubectl_over(transport).arg("cp").arg(&sent).arg(format!("box:{remote}")).run();
    up.ok();
    let down = proxy.kubectl_over(transport).arg("cp").arg(format!("box:{remote}")).arg(&returned).run();
    down.ok();
    let sum_and_remove = format!("sha256sum <{remote} && rm {remote}");
    let in_pod = Cluster::main().kubectl().args(["exec", "box", "--", "sh", "-c", &sum_and_remove]).ok();
    assert_eq!(in_pod, format!("{}  -", sha256(&content)));
    assert_eq!(sha256(&std::fs::read(returned).unwrap()), sha256(&content));
    assert_used(transport, &(up.stderr + &down.stderr));
}

fn port_forward_carries_connections(transport: Transport) {
    let proxy = proxy_to_the_shared_box();
    assert_used(transport, &forward_and_echo(&proxy, transport).stderr());
}

fn forward_and_echo(proxy: &Proxy, transport: Transport) -> Process {
    let forward =
        proxy.kubectl_over(transport).args(["port-forward", "box", &format!(":{}", port::ECHO)]).start();
    let address = forward.line().split(' ').nth(2).unwrap().to_owned();
    for seed in 0..3 {
        let (mut stream, sent) = (TcpStream::connect(&address).unwrap(), random_bytes(seed, 32 * 1024));
        let mut echoed = vec![0; sent.len()];
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(&sent).and_then(|()| stream.read_exact(&mut echoed)).unwrap();
        assert!(echoed == sent);
    }
    forward
}

#[test]
#[ignore = "needs the test cluster"]
fn a_refused_websocket_still_falls_back_to_spdy_on_an_old_cluster() {
    let proxy = Proxy::start(&Cluster::old().kubeconfig(), &[]);
    assert_used(Transport::Spdy, &forward_and_echo(&proxy, Transport::WebSocket).stderr());
    let exec = proxy.kubectl_over(Transport::WebSocket).args(["exec", "box", "--", "hostname"]).run();
    assert_eq!(exec.ok(), "box");
    assert_used(Transport::Spdy, &exec.stderr);
}

#[test]
#[ignore = "needs the test cluster"]
fn apply_creates_and_patches_what_get_then_shows() {
    let namespace = Cluster::main().namespace();
    let proxy = Proxy::start(&namespace.kubeconfig(), &[]);
    let get = ["get", "configmap/settings", "-o=jsonpath={.data.key}"];
    for (value, verb) in [("one", "created"), ("two", "configured")] {
        let applied =
            proxy.kubectl().args(["apply", "-f-"]).run_with(config_map("settings", value).to_string());
        assert_eq!(applied.ok(), format!("configmap/settings {verb}"));
        assert_eq!(proxy.kubectl().args(get).ok(), value);
        assert_eq!(namespace.kubectl().args(get).ok(), value);
    }
    let missing = ["get", "pod", "missing"];
    assert_eq!(proxy.kubectl().args(missing).fails(), namespace.kubectl().args(missing).fails());
}

#[test]
#[ignore = "needs the test cluster"]
fn a_watch_shows_each_change_as_it_happens() {
    let namespace = Cluster::main().namespace();
    let proxy = Proxy::start(&namespace.kubeconfig(), &[]);
    namespace.apply(&config_map("watched", "0"));
    let template = r#"-o=jsonpath={.data.key}{"\n"}"#;
    let watch = proxy.kubectl().args(["get", "-w", "configmap/watched", template]).start();
    assert_eq!(watch.line(), "0");
    for value in ["1", "2", "3"] {
        namespace.apply(&config_map("watched", value));
        assert_eq!(watch.line(), value);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn logs_are_followed_line_by_line_to_their_end() {
    let namespace = Cluster::main().namespace();
    let proxy = Proxy::start(&namespace.kubeconfig(), &[]);
    let mut pod = box_pod("talker");
    pod["spec"]["restartPolicy"] = json!("Never");
    namespace.apply(&pod);
    namespace.wait_ready(&["talker"]);

    let logs = proxy.kubectl().args(["logs", "-f", "talker"]).start();
    for word in ["first", "second"] {
        namespace.exec("talker", &format!("echo {word} >/proc/1/fd/1"));
        while logs.line() != word {}
    }
    namespace.delete_pod("talker");
    logs.wait().ok();
}

#[test]
#[ignore = "needs the test cluster"]
fn every_name_is_kept_and_each_context_reaches_its_own_cluster() {
    const ARN: &str = "arn:aws:eks:us-east-1:123456789012:cluster/prod";
    let (new, old) = (Cluster::main(), Cluster::old());
    let kubeconfig = Kubeconfig::new()
        .context(ARN, new.entry(), new.token_user())
        .namespace("kube-system")
        .context("old one?", old.entry(), old.certificate_user());
    let proxy = Proxy::start(&kubeconfig, &[]);

    let contexts = ["config", "get-contexts"];
    assert_eq!(
        proxy.kubectl().args(contexts).ok(),
        new.kubectl_with(&proxy.sidecar.source()).args(contexts).ok()
    );
    for (context, minor) in [(ARN, "34"), ("old one?", "29")] {
        let version = proxy.kubectl().args(["--context", context, "version", "-o=json"]).json();
        assert_eq!(version["serverVersion"]["minor"], minor);
        assert_eq!(
            proxy.kubectl().args(["--context", context, "exec", "-n=default", "box", "--", "hostname"]).ok(),
            "box"
        );
    }
}
