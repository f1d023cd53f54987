//! What SIGTERM does to work under way.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::fixture::{Proxy, config_map};
use crate::support::{Cluster, Kubeconfig, Relay, Run, eventually};

#[test]
#[ignore = "needs the test cluster"]
fn an_exec_goes_on_while_new_requests_are_refused() {
    let mut proxy = Proxy::start(&Cluster::main().kubeconfig(), &[]);
    let mut cat = proxy.kubectl().args(["exec", "-i", "box", "--", "cat"]).start();
    cat.send("before\n");
    assert_eq!(cat.line(), "before");

    proxy.sidecar.signal(Signal::TERM);
    eventually("a refusal", || proxy.over_socket("GET", "/version", None).status == 503);
    cat.send("after\n");
    assert_eq!(cat.finish().ok(), "after");
    assert!(proxy.sidecar.wait().success());
}

#[test]
#[ignore = "needs the test cluster"]
fn a_write_that_the_server_has_acted_on_gets_its_answer() {
    let cluster = Cluster::main();
    let (namespace, relay) = (cluster.namespace(), Relay::new(&cluster));
    let kubeconfig = Kubeconfig::new().context("test", relay.entry(&cluster), cluster.token_user());
    let mut proxy = Proxy::start(&kubeconfig, &[]);
    proxy.over_socket("GET", "/version", None).ok();
    relay.delay(Duration::from_secs(6));

    let path = format!("/api/v1/namespaces/{}/configmaps", namespace.name);
    thread::scope(|scope| {
        scope.spawn(|| proxy.over_socket("POST", &path, Some(&config_map("late", ""))).ok());
        eventually("the write", || {
            namespace.kubectl().args(["get", "configmap/late"]).run().status.success()
        });
        proxy.sidecar.signal(Signal::TERM);
    });
    assert!(proxy.sidecar.wait().success());
}
