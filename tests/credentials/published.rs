//! The published kubeconfig, with kubectl and the Python client.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::{nowhere, with_token, with_user};
use crate::support::{Cluster, Kubeconfig, Plugin, Run, Sidecar, python, tools};

/// Names that some YAML reader would take for something else, or that need escapes.
const AWKWARD: [&str; 36] = [
    "yes",
    "No",
    "on",
    "y",
    "~",
    "null",
    "0123",
    "1e3",
    "0x1F",
    "1_000",
    "1:30",
    ".inf",
    "2024-01-01",
    "=",
    "<<",
    "a: b",
    "a #b",
    "- a",
    "*a",
    "&a",
    "!a",
    "{a}",
    "it's",
    "\"q\"",
    "a\\b",
    " pad ",
    "two\nlines\n",
    "a\tb\r",
    "\u{1b}\u{7f}",
    "a\u{85}b",
    "a\u{2028}b",
    "a\u{a0}\u{feff}\u{fffe}",
    "日本🚀",
    "--context=x",
    "a&b=c%41+",
    "arn:aws:eks:us-east-1:111122223333:cluster/a b c d e f g h i j k l m n o p q r s t u v w x y z a b  c d e f g",
];

#[test]
#[ignore = "needs the test cluster"]
fn names_stay_text_for_go_and_python_and_select_their_own_credential() {
    let extra: serde_json::Map<_, _> = AWKWARD.iter().map(|name| (name.to_string(), json!([name]))).collect();
    let config = AWKWARD.iter().enumerate().fold(Kubeconfig::new(), |config, (index, name)| {
        config.context(name, nowhere(), json!({"token": format!("token-{index}")})).namespace("1e3")
    });
    let config = config.user("acting", json!({"as": "no", "as-user-extra": extra}));
    // JSON may hold these characters as they are, and YAML may not.
    let source = ['\u{7f}', '\u{85}', '\u{2028}', '\u{feff}', '\u{fffe}']
        .iter()
        .fold(config.to_string(), |text, c| text.replace(*c, &format!("\\u{:04x}", u32::from(*c))));
    let sidecar = Sidecar::builder().kubeconfig(&source).args(["--proxy-port=0"]).start();

    for file in [sidecar.published(), sidecar.dir().join("kubeconfig-proxy")] {
        let by_go = Cluster::main().kubectl_with(&file).args(["config", "view", "-o=json"]).json();
        let read = "import json, sys, yaml; json.dump(yaml.safe_load(open(sys.argv[1], 'rb')), sys.stdout)";
        for view in [by_go, python().args(["-c", read]).arg(&file).json()] {
            assert_eq!(view["current-context"], "yes");
            let find = |list: &str, name| view[list].as_array().unwrap().iter().find(|it| it["name"] == name);
            for name in AWKWARD {
                let context = find("contexts", name).map(|it| &it["context"]);
                assert_eq!(context, Some(&json!({"cluster": name, "user": name, "namespace": "1e3"})));
                assert!(find("clusters", name).and(find("users", name)).is_some(), "{name:?}");
            }
            if file == sidecar.published() {
                assert_eq!(find("users", "acting").unwrap()["user"]["as-user-extra"], json!(extra));
            }
        }
    }
    let script = "
import sys, yaml
from kubernetes.client import Configuration
from kubernetes.config import load_kube_config_from_dict
published = yaml.safe_load(open(sys.argv[1], 'rb'))
for name in sys.argv[2:]:
    load_kube_config_from_dict(published, name, loaded := Configuration())
    print(*loaded.api_key.values())";
    let tokens = python().args(["-c", script]).arg(sidecar.published()).args(AWKWARD).ok();
    let expected: Vec<_> = (0..AWKWARD.len()).map(|index| format!("Bearer token-{index}")).collect();
    assert_eq!(tokens, expected.join("\n"));
}

#[test]
fn its_bytes_change_only_with_the_source() {
    let plugin = Plugin::script(r#"reply "{\"token\":\"t$RUN\"}""#);
    let config = |token| {
        let acting =
            json!({"token": token, "as": "a", "as-user-extra": {"a": ["1"], "b": ["2"], "c": ["3"]}});
        with_user(plugin.user()).context("static", nowhere(), acting)
    };
    let mut sidecar = Sidecar::builder().kubeconfig(&config("one")).plugin(&plugin).start();
    let path = sidecar.published();
    let state = || (fs::read(&path).unwrap(), path.metadata().unwrap().ino());
    let before = state();
    assert_eq!(sidecar.token("test"), "t1");
    assert_eq!(sidecar.post("/v1/refresh").ok()["status"]["token"], "t2");
    sidecar.reload(&config("two"));
    sidecar.restart();
    assert_eq!(state(), before);
    sidecar.reload(&config("two").namespace("moved"));
    crate::support::eventually("the new namespace", || fs::read_to_string(&path).unwrap().contains("moved"));
}

#[test]
fn credential_says_why_it_waits() {
    let mut sidecar = Sidecar::builder().kubeconfig("[").spawn();
    sidecar.wait_for("/healthz");
    let said = sidecar.cli(&["credential", "--wait=7s"]).fails();
    assert!(said.lines().any(|line| line.contains("waiting") && line.contains("not valid YAML")), "{said}");
}

#[test]
fn credential_answers_in_the_version_asked_for_and_waits_for_a_restart() {
    let mut sidecar = Sidecar::start(&with_token("secret"));
    let ask = |sidecar: &Sidecar, version: &str| {
        let mut command = Command::new(sidecar.dir().join("bin/kubeporter"));
        let request = json!({"apiVersion": format!("client.authentication.k8s.io/{version}")});
        command
            .env_clear()
            .env("KUBERNETES_EXEC_INFO", request.to_string())
            .args(["credential", "--user=test"]);
        command
    };
    for version in ["v1", "v1beta1"] {
        assert_eq!(
            ask(&sidecar, version).json()["apiVersion"],
            format!("client.authentication.k8s.io/{version}")
        );
    }
    assert!(ask(&sidecar, "v1alpha1").fails().contains("not a supported apiVersion"));

    sidecar.kill();
    assert!(sidecar.cli(&["credential", "--wait=0"]).fails().contains("start `kubeporter serve`"));
    let mut waiting = ask(&sidecar, "v1").start();
    assert!(sidecar.cli(&["credential", "--wait=7s"]).fails().contains("waiting for the kubeporter sidecar"));
    assert!(waiting.is_running());
    sidecar.restart();
    assert!(waiting.finish().ok().contains(r#""token":"secret""#));
}

/// Prints who the Python client is in each context named.
pub const PYTHON_WHOAMI: &str = "
import sys
from kubernetes import client, config
def connect(context=None):
    api = client.AuthenticationV1Api(config.new_client_from_config(sys.argv[1], context))
    return lambda: api.create_self_subject_review({}).status.user_info.username
for context in sys.argv[2:]:
    print(connect(context)())
";

#[test]
#[ignore = "needs the test cluster"]
fn one_user_at_two_clusters_gets_each_ones_credential_with_an_empty_environment() {
    let (main, old) = (Cluster::main(), Cluster::old());
    let plugin = Plugin::script(&format!(
        r#"case $KUBERNETES_EXEC_INFO in *'"audience":"old"'*) reply '{}' ;; *) reply '{}' ;; esac"#,
        json!({"token": old.token("at-old", &["a"], 600)}),
        json!({"token": main.token("at-main", &["a"], 600)}),
    ));
    let (mut user, mut old_entry): (Value, _) = (plugin.user(), old.entry());
    user["exec"]["provideClusterInfo"] = true.into();
    old_entry["extensions"] =
        json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "old"}}]);
    let config =
        Kubeconfig::new().user("shared", user).cluster("main", main.entry()).cluster("old", old_entry);
    let config = config.context_of("main", "main", "shared").context_of("old", "old", "shared");
    let sidecar = Sidecar::builder().kubeconfig(&config).plugin(&plugin).start();

    for context in ["main", "old"] {
        let mut kubectl = Command::new(tools().join("bin/kubectl"));
        kubectl.env_clear().current_dir(sidecar.path("home")).arg("--kubeconfig").arg(sidecar.published());
        kubectl.args(["--context", context, "auth", "whoami", "-o=jsonpath={.status.userInfo.username}"]);
        assert_eq!(kubectl.ok(), format!("at-{context}"));
    }
    let by_python =
        python().env_clear().args(["-c", PYTHON_WHOAMI]).arg(sidecar.published()).args(["main", "old"]).ok();
    assert_eq!(by_python, "at-main\nat-old");
    assert_eq!(plugin.runs(), 2);
    assert!(
        sidecar.cli(&["credential", "--user=shared"]).fails().contains("differs from cluster to cluster")
    );
}

#[test]
#[ignore = "needs the test cluster"]
fn the_python_client_works_when_the_plugin_states_gos_zero_time() {
    let cluster = Cluster::main();
    let status = json!({"token": cluster.read("token"), "expirationTimestamp": "0001-01-01T00:00:00Z"});
    let plugin = Plugin::script(&format!("reply '{status}'"));
    let config = Kubeconfig::new().context("test", cluster.entry(), plugin.user());
    let sidecar = Sidecar::builder().kubeconfig(&config).plugin(&plugin).start();
    assert_eq!(python().args(["-c", PYTHON_WHOAMI]).arg(sidecar.published()).arg("test").ok(), "token-admin");
    assert_eq!(plugin.runs(), 1);
}

#[test]
#[ignore = "needs the test cluster"]
fn the_python_client_never_acts_as_the_user_behind_an_impersonation() {
    let cluster = Cluster::main();
    let mut user = cluster.token_user();
    user["as"] = "viewer".into();
    let config = Kubeconfig::new().context("test", cluster.entry(), user);
    let sidecar = Sidecar::builder().kubeconfig(&config).args(["--proxy-port=0"]).start();
    let whoami = |file| python().args(["-c", PYTHON_WHOAMI]).arg(file).arg("test").run();

    assert_eq!(whoami(sidecar.source()).ok(), "token-admin", "it ignores `as`");
    assert!(whoami(sidecar.published()).fails().contains("use kubeconfig-proxy"));
    assert_eq!(whoami(sidecar.dir().join("kubeconfig-proxy")).ok(), "viewer");
    let by_go = cluster.kubectl_with(&sidecar.published()).args(["auth", "whoami", "-o=json"]).json();
    assert_eq!(by_go["status"]["userInfo"]["username"], "viewer");
}

#[test]
#[ignore = "needs the test cluster"]
fn an_earlier_copy_gets_no_credential_for_another_cluster_or_without_its_impersonation() {
    let (cluster, other) = (Cluster::main(), Cluster::old());
    let config = |entry: Value, user: Value| Kubeconfig::new().context("c", entry, user);
    let sidecar = Sidecar::start(&config(cluster.entry(), cluster.token_user()));
    let copy = sidecar.path("copy");
    fs::copy(sidecar.published(), &copy).unwrap();
    let ask = || cluster.kubectl_with(&copy).args(["auth", "whoami"]).run();

    sidecar.reload(&config(cluster.entry_at("https://127.0.0.1:6443"), cluster.token_user()));
    ask().ok();
    sidecar.reload(&config(other.entry(), other.token_user()));
    assert!(ask().fails().contains("has changed since"));
    let mut impersonating = cluster.token_user();
    impersonating["as"] = "viewer".into();
    sidecar.reload(&config(cluster.entry(), impersonating));
    assert!(ask().fails().contains("has changed since"));
}

#[test]
fn a_client_that_names_no_cluster_gets_no_credential_for_another_either() {
    let config = |port, token| {
        Kubeconfig::new().context(
            "c",
            json!({"server": format!("https://127.0.0.1:{port}")}),
            json!({"token": token}),
        )
    };
    let sidecar = Sidecar::start(&config(1, "first"));
    let published: Value = serde_saphyr::from_str(&fs::read_to_string(sidecar.published()).unwrap()).unwrap();
    let args: Vec<_> = published["users"][0]["user"]["exec"]["args"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(Value::as_str)
        .collect();
    sidecar.reload(&config(1, "rotated"));
    assert_eq!(sidecar.cli(&args).json()["status"]["token"], "rotated");
    sidecar.reload(&config(2, "another's"));
    assert!(sidecar.cli(&args).fails().contains("has changed since"));
    for route in ["/v1/token", "/v1/source"] {
        sidecar.get(&format!("{route}?user=c")).error(400);
    }
}
