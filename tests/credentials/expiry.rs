//! Credentials that the API server really rejects after a few seconds.

use std::thread::sleep;
use std::time::Duration;

use crate::oracle::user_info;
use crate::published::PYTHON_WHOAMI;
use crate::support::{Cluster, Kubeconfig, Plugin, Run, Sidecar, eventually, python};

/// A credential is served with a tenth of its life left, which a client on a busy machine needs to start.
const SECONDS: u32 = 6;

fn serve(plugin: &Plugin) -> Sidecar {
    let config = Kubeconfig::new().context("test", Cluster::main().entry(), plugin.user());
    Sidecar::builder().kubeconfig(&config).plugin(plugin).start()
}

/// Keeps kubectl, the Python client and the sidecar's own connections at work through four renewals.
fn work_through_renewals(sidecar: &Sidecar, plugin: &Plugin, python_asks: &str) {
    let script = format!("{PYTHON_WHOAMI}\nkept = connect()\nfor _ in sys.stdin: print({python_asks})");
    let mut client = python().args(["-c", &script]).arg(sidecar.published()).start();
    let mut kubectl = Cluster::main().kubectl_with(&sidecar.published());
    kubectl.args(["auth", "whoami", "-o=jsonpath={.status.userInfo.username}"]);
    let mut round = || {
        client.send("\n");
        assert_eq!(client.line(), plugin.name);
        assert_eq!(kubectl.ok(), plugin.name);
        assert_eq!(user_info(sidecar, "test").unwrap()["username"], plugin.name);
        sleep(Duration::from_millis(300));
    };
    round();
    let enough = plugin.runs() + 4;
    while plugin.runs() < enough {
        round();
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn clients_outlive_tokens() {
    let cluster = Cluster::main();
    let plugin = Plugin::tokens(&cluster, SECONDS);
    let sidecar = serve(&plugin);
    let first = sidecar.token("test");
    work_through_renewals(&sidecar, &plugin, "kept()");
    assert_eq!(cluster.user_of(&first), None);
}

#[test]
#[ignore = "needs the test cluster"]
fn clients_outlive_certificates() {
    let cluster = Cluster::main();
    let plugin = Plugin::certificates(&cluster, SECONDS);
    let sidecar = serve(&plugin);
    let first = sidecar.get("/v1/credential").ok()["status"].clone();
    // The Python client loads a certificate once, so here it is made anew each time.
    work_through_renewals(&sidecar, &plugin, "connect()()");

    let mut curl = crate::support::clean_command("curl");
    let pem =
        [&first["clientCertificateData"], &first["clientKeyData"]].map(|it| it.as_str().unwrap()).concat();
    std::fs::write(sidecar.path("first.pem"), pem).unwrap();
    curl.arg("--cert").arg(sidecar.path("first.pem")).arg("--cacert").arg(cluster.file("ca.crt"));
    assert_eq!(curl.args(["-sS", &format!("{}/api", cluster.server())]).json()["code"], 401);
}

#[test]
#[ignore = "needs the test cluster"]
fn the_next_connection_presents_the_new_certificate() {
    let plugin = Plugin::issuing(&Cluster::main(), "NAME=user-$RUN; issue certificate 600");
    let sidecar = serve(&plugin);
    assert_eq!(user_info(&sidecar, "test").unwrap()["username"], "user-1");
    sidecar.post("/v1/refresh").ok();
    assert_eq!(user_info(&sidecar, "test").unwrap()["username"], "user-2");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_token_file_is_accepted_by_the_server_whenever_it_is_read() {
    let cluster = Cluster::main();
    let plugin = Plugin::tokens(&cluster, SECONDS);
    let config = Kubeconfig::new().context("test", cluster.entry(), plugin.user());
    let sidecar =
        Sidecar::builder().kubeconfig(&config).plugin(&plugin).args(["--token-file=t=test"]).start();
    let file = sidecar.dir().join("tokens/t");
    eventually("the token file", || file.exists());
    while plugin.runs() < 4 {
        assert_eq!(cluster.user_of(&std::fs::read_to_string(&file).unwrap()).as_ref(), Some(&plugin.name));
        sleep(Duration::from_millis(300));
    }
}
