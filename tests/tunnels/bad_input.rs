//! Each mistake gives its cause and its fix, and the sidecar goes on.

use serde_json::json;

use crate::{common::*, support::*};

#[test]
#[ignore = "needs the test cluster"]
fn each_bad_request_names_its_cause_and_its_fix() {
    let (cluster, plugin) = (Cluster::main(), Plugin::script("echo 'please log in' >&2; exit 3"));
    let down = Relay::new(&cluster);
    down.refuse();
    let config = (cluster.kubeconfig())
        .context("weak", cluster.entry(), json!({"token": cluster.token("weak", &["testers"], 3600)}))
        .context("stale", cluster.entry(), json!({"token": "made-up"}))
        .context("failing", cluster.entry(), plugin.user())
        .context("down", down.entry(&cluster), cluster.token_user());
    let sidecar = Sidecar::builder().kubeconfig(&config).plugin(&plugin).start();
    for (context, target, port, status, words) in [
        ("nowhere", "box", "7", 404, &["nowhere", "test"][..]),
        ("test", "missing", "7", 404, &["pod/missing not found", "check the name"]),
        ("test", "svc/missing", "7", 404, &["service/missing not found"]),
        ("test", "svc/kubernetes", "443", 400, &["no selector", "name a pod"]),
        ("test", "secret/a", "7", 400, &["secret", "deployment"]),
        ("test", "Box", "7", 400, &["not a valid pod name"]),
        ("test", "box", "65536", 400, &["1 to 65535"]),
        ("test", "box", "nope", 404, &["no TCP port nope", "7 (echo)"]),
        ("weak", "box", "7", 403, &["\"weak\"", "pods/portforward", "Role"]),
        ("stale", "box", "7", 502, &["\"stale\"", "kubeporter check"]),
        ("failing", "box", "7", 502, &["\"failing\"", "please log in"]),
        ("down", "box", "7", 502, &["\"down\"", "cannot reach"]),
    ] {
        let refusal =
            sidecar.try_tunnel(&format!("context={context}&target={target}&port={port}")).unwrap_err();
        assert_mentions(&refusal.error(status), words);
        assert_mentions(&sidecar.cli(&["connect", "--context", context, target, port]).fails(), words);
    }
    assert_mentions(&sidecar.cli(&["connect", "box", "81"]).fails(), &["port 81", "start the program"]);
    assert_mentions(&sidecar.get("/v1/tunnel?target=box&port=7").error(426), &["Upgrade: tcp"]);
    assert_mentions(
        &sidecar.try_tunnel("target=box&port=7&contxt=weak").unwrap_err().error(400),
        &["contxt"],
    );
    sidecar.reload("clusters: [");
    echoing(&sidecar, "box");
}

#[test]
fn with_a_broken_kubeconfig_or_no_sidecar_connect_says_so() {
    let mut sidecar = Sidecar::builder().kubeconfig("clusters: [").spawn();
    sidecar.wait_for("/healthz");
    let source = sidecar.source().display().to_string();
    eventually("the file's name", || sidecar.cli(&["connect", "box", "7"]).fails().contains(&source));
    sidecar.try_tunnel("target=box&port=7").unwrap_err().error(503);
    sidecar.kill();
    assert_mentions(
        &sidecar.cli(&["connect", "box", "7"]).fails(),
        &["no sidecar answers", "kubeporter serve"],
    );
}
