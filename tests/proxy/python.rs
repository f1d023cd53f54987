//! The Python client, which never renews a certificate, retries a 401 or rereads its kubeconfig.

use std::collections::HashSet;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::thread;

use serde_json::{Value, json};

use crate::fixture::Proxy;
use crate::support::{
    Cluster, Kubeconfig, Namespace, Plugin, Process, Relay, Run, eventually, python, repository,
};

struct Client(Process);

impl Client {
    fn command(kubeconfig: &Path, namespace: &Namespace) -> Command {
        let mut command = python();
        command.arg(repository().join("tests/proxy/client.py")).arg(kubeconfig).arg(&namespace.name);
        command
    }

    fn start(kubeconfig: &Path, namespace: &Namespace) -> Self {
        Self(Self::command(kubeconfig, namespace).start())
    }

    fn attempt(&mut self, function: &str) -> Result<Value, String> {
        self.0.send(format!("{function}\n"));
        let answer: Value = serde_json::from_str(&self.0.line()).unwrap();
        answer["error"].as_str().map(str::to_owned).map_or(Ok(answer), Err)
    }

    #[track_caller]
    fn call(&mut self, function: &str) -> Value {
        self.attempt(function).unwrap()
    }

    /// Makes calls, none of which may fail, from before `change` begins until after it has ended.
    fn work_through(&mut self, change: impl FnOnce() + Send) -> Value {
        self.call("work");
        thread::scope(|scope| {
            let change = scope.spawn(change);
            eventually("the change", || self.call("work").is_object() && change.is_finished());
        });
        self.call("work")
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn one_client_rides_through_every_change() {
    let cluster = Cluster::main();
    let namespace = cluster.namespace();
    let (certificates, tokens) = (Plugin::certificates(&cluster, 5), Plugin::tokens(&cluster, 3600));
    let (first_address, second_address) = (Relay::new(&cluster), Relay::new(&cluster));
    let kubeconfig = |relay: &Relay, plugin: &Plugin| {
        Kubeconfig::new().context("test", relay.entry(&cluster), plugin.user())
    };
    let mut proxy = Proxy::start(&kubeconfig(&first_address, &certificates), &[&certificates, &tokens]);
    let mut client = Client::start(&proxy.kubeconfig(), &namespace);

    // By the fourth certificate, the first has expired.
    let mut presented = HashSet::new();
    eventually("four certificates", || {
        let answer = client.call("work");
        assert_eq!(answer["user"], certificates.name);
        presented.insert(answer["certificate"].to_string());
        presented.len() == 4
    });

    let answer = client.work_through(|| proxy.sidecar.reload(&kubeconfig(&first_address, &tokens)));
    assert_eq!(answer["user"], tokens.name);

    let revoked = proxy.sidecar.token("test");
    client.work_through(|| cluster.revoke(&tokens.name));
    assert_eq!((cluster.user_of(&revoked), tokens.runs()), (None, 2));

    client.work_through(|| proxy.sidecar.reload(&kubeconfig(&second_address, &tokens)));
    drop(first_address);
    client.call("work");
    assert!(second_address.accepted() > 0);

    proxy.sidecar.restart();
    assert_eq!(client.call("work")["user"], tokens.name);
    assert_eq!(client.call("run_in_pod"), json!({"stdout": "box\n", "code": 5}));
    assert_eq!(client.call("watch_own_write"), json!({"events": ["ADDED", "DELETED"]}));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_client_follows_its_context_to_another_cluster() {
    let (new, old) = (Cluster::main(), Cluster::old());
    let namespace = new.namespace();
    let proxy = Proxy::start(&new.kubeconfig(), &[]);
    let mut client = Client::start(&proxy.kubeconfig(), &namespace);
    assert_eq!(client.call("work")["user"], "token-admin");

    proxy.sidecar.reload(&old.kubeconfig());
    let error = client.attempt("work").unwrap_err();
    assert!(
        error.contains("(404)") && error.contains(&namespace.name),
        "the namespace is not there: {error}"
    );
}

#[test]
#[ignore = "needs the test cluster"]
fn a_failing_plugin_shows_its_cause_to_both_clients_which_then_recover() {
    const CAUSE: &str = "the single sign-on session has ended";
    let cluster = Cluster::main();
    let namespace = cluster.namespace();
    let plugin = Plugin::issuing(&cluster, &format!("echo '{CAUSE}' >&2; exit 1"));
    let proxy = Proxy::start(&Kubeconfig::new().context("test", cluster.entry(), plugin.user()), &[&plugin]);

    let mut client = Client::start(&proxy.kubeconfig(), &namespace);
    let error = client.attempt("work").unwrap_err();
    assert!(error.contains(CAUSE) && (error.contains("(502)") || error.contains("(503)")), "{error}");
    // The first two fail already in discovery, where kubectl drops the body of an error.
    for verb in [&["get", "pods"][..], &["exec", "box", "--", "true"], &["get", "--raw", "/version"]] {
        let error = proxy.kubectl().args(verb).fails();
        assert!(error.contains(CAUSE), "kubectl {verb:?}: {error}");
    }

    plugin.set_script("issue token 3600");
    eventually("the same client to recover", || client.attempt("work").is_ok());
    assert_eq!(proxy.kubectl().args(["get", "pod/box", "-o=name"]).ok(), "pod/box");
}

/// docs/proxy.md warns of this, and gives the way out.
#[test]
#[ignore = "needs the test cluster"]
fn the_client_ignores_no_proxy_unless_it_is_set_in_code() {
    let cluster = Cluster::main();
    let namespace = cluster.namespace();
    let proxy = Proxy::start(&cluster.kubeconfig(), &[]);
    let nowhere = TcpListener::bind("127.0.0.1:0").unwrap();
    let company_proxy = Relay::to(nowhere.local_addr().unwrap());
    company_proxy.refuse();
    let mut command = Client::command(&proxy.kubeconfig(), &namespace);
    command.env("HTTPS_PROXY", format!("http://127.0.0.1:{}", company_proxy.port()));
    command.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");

    Client(command.start()).attempt("work").unwrap_err();
    assert_eq!(company_proxy.accepted(), 1);

    let mut client = Client(command.arg("127.0.0.1").start());
    client.call("work");
    assert_eq!(client.call("run_in_pod")["code"], 5);
    assert_eq!(company_proxy.accepted(), 1);
}
