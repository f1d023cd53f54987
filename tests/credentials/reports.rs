//! `check`, `status` and `plugins`.

use serde_json::{Value, json};

use crate::common::{assert_says, check, cold, entry, nowhere, with_token};
use crate::support::{Cluster, Kubeconfig, Plugin, Run, Sidecar, unique};

/// The cells of the table's row that starts with `first`.
#[track_caller]
fn row<'a>(table: &'a str, first: &str) -> Vec<&'a str> {
    let cells =
        |line: &'a str| line.split("   ").map(str::trim).filter(|it| !it.is_empty()).collect::<Vec<_>>();
    table.lines().map(cells).find(|cells| cells.first() == Some(&first)).expect(table)
}

fn failed_check(command: &mut std::process::Command) -> Value {
    let finished = command.args(["-o", "json"]).run();
    finished.fails();
    serde_json::from_slice(&finished.stdout).unwrap()
}

fn exec(line: &str) -> Value {
    let words: Vec<_> = line.split(' ').collect();
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": words[0], "args": words[1..]}})
}

#[test]
fn check_names_each_failure_with_its_fix() {
    let cases = [
        ("loopback", json!({"token": "t"}), ["loopback address", "an address that pods can reach"]),
        (
            "person",
            exec("kubelogin get-token --server-id s --client-id c --tenant-id t"),
            ["needs a person", "workload"],
        ),
        ("missing", exec("tsh kube credentials --kube-cluster=k"), ["not installed", "copy it into"]),
        ("unknown", exec("mystery"), ["not a supported plugin", "--allow-plugin mystery"]),
    ];
    let config =
        cases.iter().fold(Kubeconfig::new(), |it, (name, user, _)| it.context(name, nowhere(), user.clone()));
    let sidecar = Sidecar::start(&config.current("gone"));
    let (report, table) = (failed_check(&mut check(&sidecar)), check(&sidecar).run().text());
    for (name, _, words) in cases {
        assert_says(entry(&report, name)["problem"].as_str().unwrap(), &words);
        assert_says(&table, &words);
        assert_eq!(row(&table, name)[1], "FAILED");
    }
    assert_eq!(entry(&report, "loopback")["reachable"], false);
    assert_says(report["problems"][0].as_str().unwrap(), &["current-context", "\"gone\""]);

    let problem = |args: &[&str]| failed_check(check(&sidecar).args(args))["problems"][0].to_string();
    assert_says(&problem(&["--kubeconfig=/nonexistent"]), &["no kubeconfig at"]);
    assert_says(&problem(&["--kubeconfig=/dev/null"]), &["no contexts"]);
    assert_says(&problem(&["--context=other"]), &["there is no context"]);
}

#[test]
fn check_tries_contexts_in_parallel() {
    // No run ends before all four have begun.
    let plugin = Plugin::script(
        r#"until [ "$(wc -l <"$DIR/runs")" -ge 4 ]; do sleep 0.1; done; reply '{"token":"t"}'"#,
    );
    let names = ["a", "b", "c", "d"];
    let config = names.iter().fold(Kubeconfig::new(), |config, name| {
        config.context(name, nowhere(), exec(&format!("{} {name}", plugin.name)))
    });
    let report = failed_check(check(&Sidecar::start(&config)).arg(plugin.allow_flag()));
    assert_eq!(names.map(|name| entry(&report, name)["credential"].clone()), ["token"; 4]);
}

#[test]
#[ignore = "needs the test cluster"]
fn check_reports_who_we_are_and_whether_port_forward_is_permitted() {
    let cluster = Cluster::main();
    let (namespace, plugin, user) = (cluster.namespace(), Plugin::tokens(&cluster, 600), unique("user"));
    namespace
        .kubectl()
        .args(["create", "role", "forward", "--verb=create", "--resource=pods/portforward"])
        .ok();
    namespace.kubectl().args(["create", "rolebinding", "forward", "--role=forward", "--user", &user]).ok();
    let config = Kubeconfig::new()
        .context("plugin", cluster.entry(), plugin.user())
        .context("old", Cluster::old().entry(), Cluster::old().certificate_user())
        .context("limited", cluster.entry(), json!({"token": cluster.token(&user, &["a"], 600)}))
        .context("rejected", cluster.entry(), json!({"token": "wrong"}));
    let sidecar = Sidecar::start(&config);

    let report = failed_check(check(&sidecar).arg(plugin.allow_flag()));
    let facts = |name| ["reachable", "user", "portForward"].map(|field| entry(&report, name)[field].clone());
    assert_eq!(facts("plugin"), [json!(true), json!(plugin.name), json!(true)]);
    assert_eq!(facts("old"), [json!(true), json!("admin"), json!(true)]);
    assert_eq!(facts("limited"), [json!(true), json!(user), json!(false)]);
    assert_eq!(facts("rejected"), [json!(true), json!(null), json!(null)]);
    assert_says(
        &entry(&report, "limited")["problem"].to_string(),
        &["namespace default", "pods/portforward"],
    );
    assert_says(&entry(&report, "rejected")["problem"].to_string(), &["rejects the credential", "renew it"]);

    let table = check(&sidecar).args(["--context=limited", "-n", &namespace.name]).ok();
    let file = sidecar.source().display().to_string();
    assert_eq!(row(&table, "limited"), ["limited", "ok", &file, "-", "token", "yes", &user, "yes"]);
}

#[test]
fn status_shows_each_state_and_whose_error_is_whose() {
    let plugin = Plugin::script("echo 'no luck' >&2; exit 1");
    let sidecar = cold(&plugin);
    let table = sidecar.cli(&["status"]).ok();
    assert_eq!(row(&table, "other *"), ["other *", "https://127.0.0.1:1", "default", "-", "ready", "-"]);
    assert_eq!(row(&table, "test")[3..5], [&plugin.name, "idle"]);
    assert_eq!(plugin.runs(), 0);

    sidecar.get("/v1/token?context=test").error(502);
    assert_eq!(entry(&sidecar.cli(&["status", "-o=json"]).json(), "test")["state"], "failing");
    assert_says(
        &sidecar.cli(&["status"]).ok(),
        &["\ncontext \"test\": plugin", "no luck", "No open tunnels"],
    );

    sidecar.reload(&with_token("t").context_of("bad", "absent", "test"));
    let table = sidecar.cli(&["status"]).ok();
    assert_eq!(row(&table, "bad")[4], "invalid");
    assert_says(&table, &["\ncontext \"bad\": its cluster \"absent\" is not defined"]);
}

#[test]
fn plugins_lists_the_catalog_and_what_is_installed() {
    let (plugin, sidecar) = (Plugin::script(""), Sidecar::start(&with_token("t")));
    let table = sidecar.cli(&["plugins", &plugin.allow_flag()]).ok();
    assert_says(&table, &["EKS", "GKE", "AKS", "OIDC", "DigitalOcean", "OCI", "Nebius", "Teleport"]);
    assert_eq!(row(&table, &plugin.name).last(), plugin.path().to_str().as_ref());
    let list = sidecar.cli(&["plugins", "-o=json"]).json();
    let teleport = list.as_array().unwrap().iter().find(|it| it["provider"] == "Teleport").unwrap();
    assert!(teleport["installed"].is_null());
}
