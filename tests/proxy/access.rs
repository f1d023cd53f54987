//! Who may use the loopback port, and as whom.

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::fixture::{JSON, Proxy, socket_path};
use crate::support::{Cluster, Kubeconfig, Response, Run, clean_command};

const WHO_AM_I: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
const SELF_REVIEW: &str = r#"{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}"#;

/// `strong` and `weak` share a cluster entry. `masked` is the strong one, impersonating. Only `strong` has
/// a context on the entry `other`.
fn proxy_with_three_users() -> Proxy {
    let cluster = Cluster::main();
    let mut masked = cluster.token_user();
    (masked["as"], masked["as-groups"]) = (json!("mask"), json!(["masks"]));
    let kubeconfig = Kubeconfig::new()
        .context("strong", cluster.entry(), cluster.token_user())
        .user("weak", json!({"token": cluster.token("weak", &[], 3600)}))
        .context_of("weak", "strong", "weak")
        .user("masked", masked)
        .context_of("masked", "strong", "masked")
        .cluster("other", cluster.entry())
        .context_of("other", "other", "strong");
    Proxy::start(&kubeconfig, &[])
}

impl Proxy {
    /// What `kubeconfig-proxy` says of a context's `cluster` or `user`.
    fn entry(&self, context: &str, kind: &str) -> Value {
        let view = ["config", "view", "--raw", "--minify", "-o=json", "--context", context];
        self.kubectl().args(view).json()[format!("{kind}s")][0][kind].take()
    }

    /// Gets a context's local token the way a client does.
    fn local_token(&self, context: &str) -> String {
        let exec = &self.entry(context, "user")["exec"];
        let args = exec["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
        let credential = clean_command(exec["command"].as_str().unwrap()).args(args).json();
        credential["status"]["token"].as_str().unwrap().to_owned()
    }

    /// Asks who we are, at the server of `context`.
    fn who_am_i(&self, context: &str, token: Option<&str>) -> Response {
        let (cluster, ca) = (self.entry(context, "cluster"), self.sidecar.path("ca.crt"));
        let ca_data = cluster["certificate-authority-data"].as_str().unwrap();
        std::fs::write(&ca, BASE64_STANDARD.decode(ca_data).unwrap()).unwrap();
        let mut curl = clean_command("curl");
        curl.args(["-sSi", "--raw", "--json", SELF_REVIEW, "--cacert"]).arg(ca);
        curl.args(token.map(|token| ["--oauth2-bearer", token]).into_iter().flatten());
        let output = curl.arg(format!("{}{WHO_AM_I}", cluster["server"].as_str().unwrap())).run();
        output.ok();
        Response::read(&mut &output.stdout[..]).unwrap()
    }
}

fn username(review: &Value) -> &str {
    review["status"]["userInfo"]["username"].as_str().unwrap()
}

#[test]
#[ignore = "needs the test cluster"]
fn only_this_sidecars_local_tokens_are_taken() {
    let (proxy, another) = (proxy_with_three_users(), proxy_with_three_users());
    let (own, foreign) = (proxy.local_token("strong"), another.local_token("strong"));
    assert_eq!(username(&proxy.who_am_i("strong", Some(&own)).ok()), "token-admin");

    let real = Cluster::main().read("token");
    for token in [None, Some("nonsense"), Some(&real), Some(&foreign), Some(&own[..own.len() - 4])] {
        let message = proxy.who_am_i("strong", token).error(401);
        assert!(message.contains("kubeconfig-proxy"), "{token:?}: {message}");
    }
    assert_eq!(Cluster::main().user_of(&own), None, "a local token is worth nothing to the cluster");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_token_speaks_for_its_own_user_alone() {
    let proxy = proxy_with_three_users();
    let (weak, strong) = (proxy.local_token("weak"), proxy.local_token("strong"));
    assert_eq!(proxy.entry("weak", "cluster"), proxy.entry("strong", "cluster"));
    assert_eq!(username(&proxy.who_am_i("strong", Some(&weak)).ok()), "weak");

    assert_eq!(username(&proxy.who_am_i("other", Some(&strong)).ok()), "token-admin");
    let message = proxy.who_am_i("other", Some(&weak)).error(503);
    assert!(message.contains("no context joins the user \"weak\""), "{message}");

    let spliced = format!("{}.{}", strong.split_once('.').unwrap().0, weak.split_once('.').unwrap().1);
    proxy.who_am_i("strong", Some(&spliced)).error(401);

    let error = proxy.kubectl().args(["--context=weak", "--as=token-admin", "get", "--raw=/api"]).fails();
    assert!(error.contains(r#"User "weak" cannot impersonate"#), "{error}");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_caller_cannot_override_a_contexts_impersonation() {
    let proxy = proxy_with_three_users();
    let whoami = |flags: &[&str]| proxy.kubectl().args(["auth", "whoami", "-o=json"]).args(flags).run();
    let review: Value = serde_json::from_str(&whoami(&["--context=masked"]).ok()).unwrap();
    let user = &review["status"]["userInfo"];
    assert_eq!((username(&review), &user["groups"]), ("mask", &json!(["masks", "system:authenticated"])));

    let error = whoami(&["--context=masked", "--as=token-admin", "--as-group=system:masters"]).fails();
    assert!(error.contains("callers may not change whom"), "{error}");

    let on_socket = |header| {
        proxy.sidecar.request(
            "POST",
            &socket_path("masked", WHO_AM_I),
            &[JSON, header],
            SELF_REVIEW.as_bytes(),
        )
    };
    for name in ["Impersonate-User", "IMPERSONATE-GROUP", "Impersonate-Uid", "Impersonate-Extra-Scopes"] {
        on_socket((name, "system:masters")).error(403);
    }
    // A header named here would be dropped by the next hop, and a caller's own token would replace ours.
    let bearer = format!("Bearer {}", Cluster::main().token("someone", &["system:masters"], 3600));
    for header in [("Connection", "Impersonate-User, Impersonate-Group"), ("Authorization", &bearer)] {
        assert_eq!(username(&on_socket(header).ok()), "mask");
    }

    // Where the context impersonates nobody, the cluster's own rules decide.
    assert!(whoami(&["--context=strong", "--as=guest"]).ok().contains(r#""username": "guest""#));
}

#[test]
#[ignore = "needs the test cluster"]
fn it_listens_on_loopback_only() {
    let cluster = Cluster::main();
    let proxy = Proxy::start(&cluster.kubeconfig(), &[]);
    TcpStream::connect(("127.0.0.1", proxy.port)).unwrap();
    let on_the_nodes_address = TcpStream::connect((cluster.read("address"), proxy.port));
    assert_eq!(on_the_nodes_address.unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);
}

#[test]
#[ignore = "needs the test cluster"]
fn the_published_file_holds_no_secret_and_outlasts_a_restart_unchanged() {
    let mut proxy = proxy_with_three_users();
    let (published, token) =
        (std::fs::read_to_string(proxy.kubeconfig()).unwrap(), proxy.local_token("weak"));
    for secret in [&token, &Cluster::main().read("token"), "PRIVATE KEY", "client-key"] {
        assert!(!published.contains(secret), "{secret}");
    }
    let keys = proxy.sidecar.dir().join("private/proxy-keys.json");
    assert_eq!(keys.metadata().unwrap().permissions().mode() & 0o077, 0);

    proxy.sidecar.restart();
    assert_eq!(std::fs::read_to_string(proxy.kubeconfig()).unwrap(), published);
    assert_eq!(username(&proxy.who_am_i("weak", Some(&token)).ok()), "weak");
}

/// SkyPilot takes a 404 or an empty list to mean that its cluster has been deleted.
#[test]
#[ignore = "needs the test cluster"]
fn a_context_that_is_gone_or_broken_is_never_a_404() {
    let (cluster, proxy) = (Cluster::main(), proxy_with_three_users());
    let unknown_plugin =
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "unheard-of"}});
    proxy.sidecar.reload(&Kubeconfig::new().context("strong", cluster.entry(), unknown_plugin));

    let pods = |context| proxy.sidecar.get(&socket_path(context, "/api/v1/pods")).error(503);
    assert!(pods("weak").contains("no context \"weak\""), "{}", pods("weak"));
    assert!(pods("strong").contains("unheard-of"), "{}", pods("strong"));
    let error = proxy.kubectl().args(["get", "pods"]).fails();
    assert!(error.contains("unheard-of"), "{error}");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_path_stays_under_the_servers_prefix() {
    let cluster = Cluster::main();
    let prefixed = cluster.entry_at(&format!("{}/api/v1/namespaces/default", cluster.server()));
    let proxy = Proxy::start(&Kubeconfig::new().context("test", prefixed, cluster.token_user()), &[]);
    assert_eq!(proxy.over_socket("GET", "/pods/box", None).ok()["metadata"]["name"], "box");
    for path in ["/../kube-system/pods", "/%2e%2e/kube-system/pods", "/..%2Fkube-system/pods"] {
        proxy.over_socket("GET", path, None).error(400);
    }
}
