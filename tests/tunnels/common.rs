//! What the tests of this suite share.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

pub const MIB: usize = 1 << 20;
pub const HITS: &str = "kubeporter_pool_takes_total{result=\"hit\"}";

pub fn start(kubeconfig: &Kubeconfig, flags: &[&str]) -> Sidecar {
    Sidecar::builder().kubeconfig(kubeconfig).args(flags).start()
}

/// A sidecar whose default namespace holds the shared pod `box`.
pub fn sidecar(flags: &[&str]) -> Sidecar {
    start(&Cluster::main().kubeconfig(), flags)
}

/// The same, behind a relay.
pub fn relayed(flags: &[&str]) -> (Relay, Sidecar) {
    let cluster = Cluster::main();
    let relay = Relay::new(&cluster);
    let sidecar =
        start(&Kubeconfig::new().context("test", relay.entry(&cluster), cluster.token_user()), flags);
    (relay, sidecar)
}

/// A namespace with the box pod `a`, which also runs each of `programs` on its port.
pub fn pod_serving(programs: &[(u16, &str)]) -> Namespace {
    let namespace = Cluster::main().namespace();
    let (mut pod, mut script) = (box_pod("a"), String::new());
    for (port, program) in programs {
        script += &format!("echo '{program}' >/tmp/{port}\n");
        script +=
            &format!("socat TCP-LISTEN:{port},fork,reuseaddr,backlog=512 'EXEC:sh /tmp/{port},nofork' &\n");
        script += &format!("until netstat -ltn | grep -q ':{port} '; do sleep 0.05; done\n");
    }
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", script + "exec /serve"]);
    namespace.apply(&pod);
    namespace.wait_ready(&["a"]);
    namespace
}

/// A `user` entry that may do nothing in the namespace but each rule's verbs on its resource.
pub fn user_who_may(namespace: &Namespace, rules: &[(&str, &[&str])]) -> Value {
    let (name, rbac) = (unique("user"), "rbac.authorization.k8s.io/v1");
    let listed: Vec<_> = rules
        .iter()
        .map(|(resource, verbs)| json!({"apiGroups": ["", "apps"], "resources": [resource], "verbs": verbs}))
        .collect();
    namespace.apply(&json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": rbac, "kind": "Role", "metadata": {"name": name}, "rules": listed},
        {"apiVersion": rbac, "kind": "RoleBinding", "metadata": {"name": name},
         "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
         "subjects": [{"kind": "User", "name": name}]},
    ]}));
    let (resource, subresource) = rules[0].0.split_once('/').unwrap_or((rules[0].0, ""));
    let ask = ["auth", "can-i", rules[0].1[0], resource, "--subresource", subresource, "--as", &name];
    eventually("the role to take effect", || namespace.kubectl().args(ask).run().status.success());
    json!({"token": namespace.cluster.token(&name, &["testers"], 3600)})
}

pub fn id(tunnel: &Tunnel) -> String {
    tunnel.response.header("kubeporter-tunnel-id").unwrap().to_owned()
}

pub fn record(sidecar: &Sidecar, id: &str) -> Value {
    sidecar.get(&format!("/v1/tunnels/{id}")).ok()
}

pub fn records(sidecar: &Sidecar) -> Vec<Value> {
    sidecar.get("/v1/tunnels").ok()["tunnels"].as_array().unwrap().clone()
}

/// Waits for the tunnel's end, and gives the reason.
#[track_caller]
pub fn reason(sidecar: &Sidecar, id: &str) -> String {
    eventually_some("the tunnel's end", || record(sidecar, id)["end"]["reason"].as_str().map(Into::into))
}

#[track_caller]
pub fn await_no_tunnels(sidecar: &Sidecar) {
    eventually("the end of every tunnel", || sidecar.metric("kubeporter_tunnels_open") == 0.0);
}

/// Waits until a count of the tunnel's, such as `bytesUp`, has started and then stopped growing.
pub fn await_stall(sidecar: &Sidecar, id: &str, count: &str) {
    let read = || record(sidecar, id)[count].as_u64().unwrap();
    eventually("a stall", || {
        let before = read();
        thread::sleep(Duration::from_millis(300));
        before > 0 && read() == before
    });
}

pub fn line(stream: &mut impl Read) -> String {
    let next = || {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        char::from(byte[0])
    };
    std::iter::repeat_with(next).take_while(|&letter| letter != '\n').collect()
}

/// The name of the pod that answers for `target`.
#[track_caller]
pub fn who(sidecar: &Sidecar, target: &str, port: &str) -> String {
    line(&mut sidecar.tunnel(target, port))
}

/// A live tunnel to a pod's echo port.
#[track_caller]
pub fn echoing(sidecar: &Sidecar, pod: &str) -> Tunnel {
    let mut tunnel = sidecar.tunnel(pod, port::ECHO);
    tunnel.assert_echoes(unique("hello").as_bytes());
    tunnel
}

#[track_caller]
pub fn twenty_opens_work(sidecar: &Sidecar, pod: &str) {
    (0..20).for_each(|_| drop(echoing(sidecar, pod)));
}

/// Writes from another thread, which ends when all is written or the tunnel has failed.
pub fn upload(tunnel: &Tunnel, bytes: Vec<u8>) -> thread::JoinHandle<std::io::Result<()>> {
    let mut socket = tunnel.socket().try_clone().unwrap();
    thread::spawn(move || socket.write_all(&bytes))
}

pub fn dial(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// The local port in a line of `port-forward`'s.
#[track_caller]
pub fn local_port(line: &str) -> u16 {
    let rest = line.strip_prefix("Forwarding from 127.0.0.1:").expect(line);
    rest.split(' ').next().unwrap().parse().unwrap()
}

/// Runs `work(0)` to `work(count - 1)` at once.
pub fn at_once<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in: {text}");
    }
}
