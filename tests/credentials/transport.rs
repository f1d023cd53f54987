//! The ways to a server: proxies, path prefixes and TLS, each compared with kubectl.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::oracle::{Oracle, make_files};
use crate::support::{Cluster, Kubeconfig, Process, Run, Sidecar, port, python, repository};

/// A running `gateway.py`.
struct Gateway {
    address: String,
    log: NamedTempFile,
    _process: Process,
}

impl Gateway {
    /// `keys` is the stem of a `.crt` and a `.key`, for one that speaks TLS.
    fn start(kind: &str, keys: Option<&Path>, options: &[&str]) -> Self {
        let (log, mut command) = (NamedTempFile::new().unwrap(), python());
        command.arg(repository().join("tests/credentials/gateway.py"));
        command.args([kind, &Cluster::main().address()]).arg(log.path()).args(options);
        if let Some(stem) = keys {
            command.arg("--tls").args([stem.with_extension("crt"), stem.with_extension("key")]);
        }
        let process = command.start();
        Self { address: format!("127.0.0.1:{}", process.line()), log, _process: process }
    }

    fn clients(&self) -> usize {
        fs::read(self.log.path()).unwrap().len()
    }
}

fn entry_with(cluster: &Cluster, field: &str, value: impl Into<Value>) -> Value {
    let mut entry = cluster.entry();
    entry[field] = value.into();
    entry
}

/// A context for each `cluster` entry, all as `token-admin`.
fn contexts<const N: usize>(entries: [(&str, Value); N]) -> Kubeconfig {
    let user = Cluster::main().token_user();
    entries
        .into_iter()
        .fold(Kubeconfig::new(), |config, (name, entry)| config.context(name, entry, user.clone()))
}

fn without_spares(config: &Kubeconfig) -> Oracle {
    Oracle::new(Sidecar::builder().kubeconfig(config).args(["--max-spares=0"]).start())
}

#[test]
#[ignore = "needs the test cluster"]
fn http_https_and_socks5_proxies_work_with_and_without_a_password() {
    let cluster = Cluster::main();
    let keys = cluster.file("server");
    for (scheme, kind, keys) in
        [("http", "connect", None), ("https", "connect", Some(&*keys)), ("socks5", "socks5", None)]
    {
        let open = Gateway::start(kind, keys, &[]);
        let guarded = Gateway::start(kind, keys, &["--login=me:p@s/s"]);
        let through = |login, proxy: &Gateway| {
            entry_with(&cluster, "proxy-url", format!("{scheme}://{login}{}", proxy.address))
        };
        let config = contexts([
            ("open", through("", &open)),
            ("escaped", through("me:p%40s%2Fs@", &guarded)),
            ("bare-at", through("me:p@s%2Fs@", &guarded)),
            ("wrong", through("me:other@", &guarded)),
        ]);
        let oracle = without_spares(&config);
        oracle.agree("open", "token-admin");
        assert_eq!(open.clients(), 3, "{scheme}");
        oracle.agree_directly("escaped", "token-admin");
        oracle.agree_directly("bare-at", "token-admin");
        assert_eq!(guarded.clients(), 4, "{scheme}");
        oracle.refuse("wrong", "through the proxy");
        // The published file has no password, and must not go around the proxy for lack of it.
        assert!(oracle.kubectl(&oracle.sidecar.published(), "escaped").is_err());

        // A new sidecar, which has no connection to reuse.
        let sidecar = Sidecar::start(&config);
        let mut tunnel = sidecar.try_tunnel("context=escaped&target=box&port=7").unwrap();
        tunnel.assert_echoes(b"through a proxy");
        assert!(guarded.clients() > 4, "{scheme}");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn proxy_variables_choose_the_same_route_as_for_kubectl() {
    let cluster = Cluster::main();
    let (host, address) = (cluster.read("address"), cluster.address());
    let config =
        contexts([("test", cluster.entry()), ("loopback", cluster.entry_at("https://127.0.0.1:6443"))]);
    for (variable, no_proxy, context, proxied) in [
        ("HTTPS_PROXY", "", "test", true),
        ("https_proxy", "example.test", "test", true),
        ("HTTPS_PROXY", &format!("{host}:1"), "test", true),
        ("HTTPS_PROXY", &format!("a.test, {host}"), "test", false),
        ("HTTPS_PROXY", &address, "test", false),
        ("HTTPS_PROXY", &format!("{host}/24"), "test", false),
        ("HTTPS_PROXY", "*", "test", false),
        ("HTTPS_PROXY", "", "loopback", false),
        ("HTTP_PROXY", "", "test", false),
        ("ALL_PROXY", "", "test", false),
    ] {
        let proxy = Gateway::start("connect", None, &["--login=me:secret"]);
        let env = vec![(variable, format!("me:secret@{}", proxy.address)), ("NO_PROXY", no_proxy.into())];
        let builder = Sidecar::builder().kubeconfig(&config).args(["--max-spares=0"]);
        let sidecar = env.iter().fold(builder, |builder, (name, value)| builder.env(name, value)).start();
        Oracle { env, ..Oracle::new(sidecar) }.agree(context, "token-admin");
        assert_eq!(
            proxy.clients(),
            if proxied { 3 } else { 0 },
            "{variable}, NO_PROXY={no_proxy}, {context}"
        );
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn every_request_keeps_the_servers_path_prefix() {
    let cluster = Cluster::main();
    let namespace = cluster.namespace();
    namespace.start_boxes(&["a"]);
    namespace.kubectl().args(["label", "pod/a", "behind=prefix"]).ok();
    namespace.kubectl().args(["expose", "pod/a", "--port=11", "--selector=behind=prefix"]).ok();
    let front = Gateway::start("front", Some(&cluster.file("server")), &["--prefix=/k8s/clusters/c-1"]);
    let at = |path| cluster.entry_at(&format!("https://{}{path}", front.address));
    let config =
        contexts([("none", at("")), ("slash", at("/k8s/clusters/c-1/")), ("test", at("/k8s/clusters/c-1"))]);
    let oracle = Oracle::new(Sidecar::start(&config.namespace(&namespace.name).current("test")));
    oracle.agree("test", "token-admin");
    oracle.agree("slash", "token-admin");
    oracle.refuse("none", "");
    oracle.sidecar.tunnel("a", port::ECHO).assert_echoes(b"behind a prefix");
    assert_eq!(oracle.sidecar.tunnel("a", "hostname").read_text(), "a");
    assert_eq!(oracle.sidecar.tunnel("service/a", port::HOSTNAME).read_text(), "a");
    crate::common::check(&oracle.sidecar).arg("--context=test").ok();
}

#[test]
#[ignore = "needs the test cluster"]
fn the_server_is_trusted_exactly_when_kubectl_trusts_it() {
    let (cluster, builder) = (Cluster::main(), Sidecar::builder());
    make_files(
        &builder.path("config"),
        r#"own() {
            openssl req -x509 -newkey ec -pkeyopt "ec_paramgen_curve:$2" -nodes -subj /CN=own \
                -addext subjectAltName=IP:127.0.0.1 -keyout "$1.key" -out "$1.crt"
        }
        own own P-521; own other P-256
        cp other.key v1.key; issue v1
        { echo 'A comment.'; cat other.crt "$CLUSTER/ca.crt"; } | sed 's/$/\r/' >bundle.crt
        cp "$CLUSTER/server.crt" pinned.crt; echo nothing >junk.crt"#,
    );
    let front = |stem| Gateway::start("front", Some(&builder.path("config").join(stem)), &[]);
    let (own, v1) = (front("own"), front("v1"));
    let trusting =
        |address: &str, file| json!({"server": format!("https://{address}"), "certificate-authority": file});
    let insecure =
        |address: &str| json!({"server": format!("https://{address}"), "insecure-skip-tls-verify": true});
    let mut pinned_misnamed = trusting(&cluster.address(), "pinned.crt");
    pinned_misnamed["tls-server-name"] = "other.test".into();
    let config = contexts([
        ("bundle", trusting(&cluster.address(), "bundle.crt")),
        ("named", entry_with(&cluster, "tls-server-name", "kubernetes.default.svc")),
        ("pinned", trusting(&cluster.address(), "pinned.crt")),
        ("self-signed", trusting(&own.address, "own.crt")),
        ("insecure", insecure(&cluster.address())),
        ("insecure-v1", insecure(&v1.address)),
        ("misnamed", entry_with(&cluster, "tls-server-name", "other.test")),
        ("pinned-misnamed", pinned_misnamed),
        ("pinned-another", trusting(&own.address, "pinned.crt")),
        ("same-subject", trusting(&own.address, "other.crt")),
        ("system-roots", json!({"server": cluster.server()})),
        ("junk", trusting(&cluster.address(), "junk.crt")),
        ("absent", trusting(&cluster.address(), "absent.crt")),
        ("ca-and-insecure", entry_with(&cluster, "insecure-skip-tls-verify", true)),
        ("file-and-data", entry_with(&cluster, "certificate-authority", "bundle.crt")),
        ("ftp-proxy", entry_with(&cluster, "proxy-url", "ftp://127.0.0.1:1")),
    ]);
    let oracle = Oracle::new(builder.kubeconfig(&config).start());
    for context in ["bundle", "named", "pinned", "self-signed", "insecure", "insecure-v1"] {
        oracle.agree(context, "token-admin");
    }
    for context in ["misnamed", "pinned-misnamed", "pinned-another", "same-subject", "system-roots"] {
        oracle.refuse(context, "check the cluster's certificate-authority and tls-server-name");
    }
    oracle.refuse("junk", "no PEM certificate");
    oracle.refuse("absent", "mount that file too");
    oracle.refuse("ca-and-insecure", "keep one");
    oracle.refuse("file-and-data", "keep one");
    oracle.refuse("ftp-proxy", "proxy-url");
}
