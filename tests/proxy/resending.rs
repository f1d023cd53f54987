//! A request is sent again only when the server cannot have acted on it.

use std::{
    io::{BufReader, Read, Write},
    net::TcpListener,
    os::unix::net::UnixStream,
    sync::mpsc,
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use crate::fixture::{Proxy, config_map, install_cgi, socket_path};
use crate::support::{
    Cluster, Kubeconfig, Namespace, Plugin, Relay, Response, Run, Sidecar, clean_command, eventually,
};

/// A proxy that reaches the cluster through a relay, and has a connection open.
struct Relayed {
    proxy: Proxy,
    relay: Relay,
    plugin: Plugin,
    namespace: Namespace,
}

impl Relayed {
    fn start() -> Self {
        let cluster = Cluster::main();
        let (relay, plugin) = (Relay::new(&cluster), Plugin::tokens(&cluster, 3600));
        let kubeconfig = Kubeconfig::new().context("test", relay.entry(&cluster), plugin.user());
        // With no spares, a test knows which connection a request takes.
        let sidecar = Sidecar::builder().kubeconfig(&kubeconfig).plugin(&plugin).args(["--max-spares=0"]);
        let (namespace, proxy) = (cluster.namespace(), Proxy::start_with(sidecar));
        proxy.over_socket("GET", "/version", None).ok();
        Self { proxy, relay, plugin, namespace }
    }

    /// Each time the server acts on this request, it makes one more object.
    fn create(&self, size: usize) -> Response {
        let mut object = config_map("", &"x".repeat(size));
        object["metadata"] = json!({"generateName": "made-", "labels": {"made": "here"}});
        let path = format!("/api/v1/namespaces/{}/configmaps", self.namespace.name);
        self.proxy.over_socket("POST", &path, Some(&object))
    }

    fn created(&self) -> usize {
        self.namespace.kubectl().args(["get", "configmaps", "-l=made=here", "-o=name"]).ok().lines().count()
    }

    /// Sends a request, and cuts its connection once `heard` says that the server has it.
    fn lose_the_reply(
        &self,
        request: impl FnOnce() -> Response + Send,
        heard: impl FnMut() -> bool,
    ) -> Response {
        // Leaves the latest connection idle, and so the next to be used.
        self.proxy.over_socket("GET", "/version", None).ok();
        self.relay.lose_replies();
        thread::scope(|scope| {
            let response = scope.spawn(request);
            eventually("the server to hear the request", heard);
            self.relay.cut();
            response.join().unwrap()
        })
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_write_whose_reply_was_lost_is_not_repeated() {
    let relayed = Relayed::start();
    let response = relayed.lose_the_reply(|| relayed.create(10), || relayed.created() > 0);
    let message = response.error(502);
    assert!(message.contains("broke before it answered"), "{message}");
    assert_eq!(relayed.created(), 1);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_write_to_an_object_called_portforward_is_not_repeated_either() {
    let relayed = Relayed::start();
    relayed.namespace.apply(&config_map("portforward", ""));
    let path = format!("/api/v1/namespaces/{}/configmaps/portforward", relayed.namespace.name);
    let delete = || relayed.proxy.over_socket("DELETE", &path, None);
    relayed.lose_the_reply(delete, || relayed.relay.lost_bytes() > 0).error(502);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_read_whose_reply_was_lost_is_repeated() {
    let relayed = Relayed::start();
    let read = || relayed.proxy.over_socket("GET", "/api/v1/namespaces/default/pods/box", None);
    let response = relayed.lose_the_reply(read, || relayed.relay.lost_bytes() > 0);
    assert_eq!(response.ok()["metadata"]["name"], "box");
}

#[test]
#[ignore = "needs the test cluster"]
fn an_exec_whose_reply_was_lost_is_not_repeated_though_it_is_a_get() {
    let relayed = Relayed::start();
    let path = socket_path("test", "/api/v1/namespaces/default/pods/box/exec?command=true&stdout=true");
    let upgrade = [
        ("Connection", "Upgrade"),
        ("Upgrade", "websocket"),
        ("Sec-WebSocket-Version", "13"),
        ("Sec-WebSocket-Key", "AAAAAAAAAAAAAAAAAAAAAA=="),
        ("Sec-WebSocket-Protocol", "v4.channel.k8s.io"),
    ];
    let exec = || relayed.proxy.sidecar.request("GET", &path, &upgrade, b"");
    assert_eq!(exec().status, 101);
    relayed.lose_the_reply(exec, || relayed.relay.lost_bytes() > 0).error(502);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_write_after_the_idle_connection_was_closed_goes_through_once() {
    let relayed = Relayed::start();
    let mut sockets = clean_command("ss");
    sockets.args([
        "-Htn",
        "state",
        "established",
        "state",
        "close-wait",
        "dport",
        &relayed.relay.port().to_string(),
    ]);
    assert_ne!(sockets.ok(), "");
    relayed.relay.cut();
    eventually("the sidecar to see it close", || sockets.ok().is_empty());
    relayed.create(10).ok();
    assert_eq!(relayed.created(), 1);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_write_that_met_a_401_is_repeated_with_a_new_token() {
    let relayed = Relayed::start();
    relayed.namespace.cluster.revoke(&relayed.plugin.name);
    relayed.create(512 * 1024).ok();
    assert_eq!((relayed.created(), relayed.plugin.runs()), (1, 2));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_second_401_goes_to_the_client() {
    let cluster = Cluster::main();
    let plugin = Plugin::script(r#"reply "{\"token\": \"unknown-$RUN\"}""#);
    let proxy = Proxy::start(&Kubeconfig::new().context("test", cluster.entry(), plugin.user()), &[&plugin]);
    let response = proxy.over_socket("GET", "/api", None);
    assert_eq!((response.status, &response.json()["reason"]), (401, &Value::from("Unauthorized")));
    assert_eq!(plugin.runs(), 2);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_server_that_is_down_is_a_502_with_its_address() {
    let relayed = Relayed::start();
    relayed.relay.refuse();
    let message = relayed.proxy.over_socket("GET", "/api/v1/pods", None).error(502);
    assert!(
        message.contains(&format!("127.0.0.1:{}", relayed.relay.port())) && message.contains("test"),
        "{message}"
    );
    relayed.relay.heal();
    relayed.proxy.over_socket("GET", "/api", None).ok();
}

#[test]
#[ignore = "needs the test cluster"]
fn an_object_called_proxy_is_not_taken_for_the_proxy_subresource() {
    let relayed = Relayed::start();
    relayed.namespace.apply(&config_map("proxy", ""));
    relayed.namespace.cluster.revoke(&relayed.plugin.name);
    let path = format!("/api/v1/namespaces/{}/configmaps/proxy", relayed.namespace.name);
    relayed.proxy.over_socket("GET", &path, None).ok();
}

#[test]
#[ignore = "needs the test cluster"]
fn a_401_from_a_program_in_a_pod_is_not_repeated() {
    let relayed = Relayed::start();
    let namespace = &relayed.namespace;
    namespace.start_boxes(&["web"]);
    let script = "#!/bin/sh\necho >>/tmp/calls\nprintf 'Status: 401 Unauthorized\\r\\n\\r\\n'";
    install_cgi(namespace, "web", script);
    let path = format!("/api/v1/namespaces/{}/pods/web:80/proxy/cgi-bin/script", namespace.name);
    assert_eq!(relayed.proxy.over_socket("GET", &path, None).status, 401);
    assert_eq!(namespace.exec("web", "wc -l </tmp/calls"), "1");
}

#[test]
fn a_read_that_is_always_cut_is_repeated_once_although_spares_keep_coming() {
    let gateway = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = json!({"server": format!("http://{}", gateway.local_addr().unwrap())});
    let (heard, requests) = mpsc::channel();
    thread::spawn(move || {
        for (mut connection, heard) in gateway.incoming().flatten().map(|it| (it, heard.clone())) {
            thread::spawn(move || {
                if connection.read(&mut [0; 4096]).is_ok_and(|count| count > 0) {
                    _ = heard.send(());
                    // Long enough for another spare to be ready.
                    thread::sleep(Duration::from_millis(300));
                }
            });
        }
    });
    let sidecar = Sidecar::start(&Kubeconfig::new().context("test", server, json!({})));
    for most in [1, 2] {
        assert!(sidecar.get("/v1/proxy/test/version").error(502).contains("broke before it answered"));
        assert!((1..=most).contains(&requests.try_iter().count()));
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_client_that_is_still_writing_hears_why_it_was_refused() {
    let (cluster, failing) = (Cluster::main(), Plugin::script("echo no entry >&2; exit 1"));
    let proxy =
        Proxy::start(&cluster.kubeconfig().context("failing", cluster.entry(), failing.user()), &[&failing]);
    // This client writes all of its request before it reads.
    let post = |context, mebibytes: usize| {
        let (path, length) = (socket_path(context, "/api/v1/namespaces/default/configmaps"), mebibytes << 20);
        let head = format!(
            "POST {path} HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n"
        );
        let mut stream = UnixStream::connect(proxy.sidecar.socket()).unwrap();
        stream.write_all((head + &" ".repeat(length)).as_bytes()).unwrap();
        Response::read(&mut BufReader::new(stream)).unwrap()
    };
    for mebibytes in [2, 20] {
        assert!(post("failing", mebibytes).error(502).contains("no entry"));
        post("unknown", mebibytes).error(503);
    }
    post("test", 20).error(413);
}
