//! Every kind of user, and lists of files, each compared with kubectl.

use std::fs;

use serde_json::{Value, json};

use crate::oracle::{Oracle, make_files};
use crate::support::{Cluster, Kubeconfig, Plugin, Sidecar};

fn contexts(users: impl IntoIterator<Item = (&'static str, Value)>) -> Kubeconfig {
    let entry = Cluster::main().entry();
    users
        .into_iter()
        .fold(Kubeconfig::new(), |config, (name, user)| config.context(name, entry.clone(), user))
}

fn both(mut user: Value, more: Value) -> Value {
    let Value::Object(more) = more else { panic!("not an entry") };
    user.as_object_mut().unwrap().extend(more);
    user
}

fn key_pair(name: &str) -> Value {
    json!({"client-certificate": format!("{name}.crt"), "client-key": format!("{name}.key")})
}

#[test]
#[ignore = "needs the test cluster"]
fn tokens_and_plugins_rank_as_for_kubectl() {
    let (cluster, builder) = (Cluster::main(), Sidecar::builder());
    fs::write(builder.path("config/token"), cluster.token("from-file", &["a"], 600) + "\r\n").unwrap();
    let (tokens, certificates) = (Plugin::tokens(&cluster, 600), Plugin::certificates(&cluster, 600));
    let unused = Plugin::script("exit 1");
    let mut beta = tokens.user();
    beta["exec"]["apiVersion"] = "client.authentication.k8s.io/v1beta1".into();
    let token_and = |more| both(cluster.token_user(), more);
    let cases = [
        ("token", cluster.token_user(), "token-admin"),
        ("file", json!({"tokenFile": "token"}), "from-file"),
        ("file-and-token", token_and(json!({"tokenFile": "./token"})), "from-file"),
        ("absent-file-and-token", token_and(json!({"tokenFile": "absent"})), "token-admin"),
        (
            "empty-strings",
            token_and(json!({"tokenFile": "", "username": "", "as": "", "exec": null})),
            "token-admin",
        ),
        ("certificate-and-token", token_and(cluster.certificate_user()), "admin"),
        ("key-alone", token_and(json!({"client-key": "absent"})), "token-admin"),
        ("token-and-exec", token_and(unused.user()), "token-admin"),
        ("certificate-and-exec", both(cluster.certificate_user(), unused.user()), "admin"),
        ("password-alone-and-exec", both(json!({"password": "left over"}), tokens.user()), &tokens.name),
        ("exec", tokens.user(), &tokens.name),
        ("exec-beta", beta, &tokens.name),
        ("exec-certificate", certificates.user(), &certificates.name),
    ];
    let refused = [
        ("wrong-token", json!({"token": "wrong"}), "Unauthorized"),
        ("absent-file", json!({"tokenFile": "absent"}), "cannot read its tokenFile"),
        ("token-and-password", token_and(json!({"username": "a", "password": "b"})), "keep one"),
        (
            "no-version",
            json!({"exec": {"command": unused.path(), "interactiveMode": "Never"}}),
            "no apiVersion",
        ),
    ];
    let config = contexts(cases.iter().chain(&refused).map(|(name, user, _)| (*name, user.clone())));
    let oracle = Oracle::new(
        builder.kubeconfig(&config).plugin(&tokens).plugin(&certificates).plugin(&unused).start(),
    );
    for (context, _, user) in cases {
        if context == "exec-certificate" {
            // Each run's certificate has an id of its own, so only the names can be compared.
            for files in [oracle.sidecar.source(), oracle.sidecar.published()] {
                assert_eq!(oracle.kubectl(&files, context).unwrap()["user"]["username"], user);
            }
            assert_eq!(crate::oracle::user_info(&oracle.sidecar, context).unwrap()["username"], user);
        } else {
            oracle.agree(context, user);
        }
    }
    for (context, _, cause) in refused {
        oracle.refuse(context, cause);
    }
    assert_eq!(unused.runs(), 0);
}

#[test]
#[ignore = "needs the test cluster"]
fn client_certificates_of_every_kind_that_kubectl_takes() {
    let (cluster, builder) = (Cluster::main(), Sidecar::builder());
    make_files(
        &builder.path("config"),
        r#"echo extendedKeyUsage=clientAuth >v3
        openssl ecparam -name prime256v1 -genkey -out v1.key; issue v1
        openssl x509 -in v1.crt -text | grep -q 'Version: 1'
        openssl genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-521 -out p521.key; issue p521 -extfile v3
        openssl ecparam -name secp521r1 -genkey -noout -out p521-sec1.key; issue p521-sec1
        openssl genrsa -traditional -out rsa.key 2048; issue rsa -extfile v3
        openssl genpkey -algorithm ed25519 -out ed25519.key; issue ed25519 -extfile v3
        cp v1.key windows.key; issue windows -text; sed -i 's/$/\r/' windows.key windows.crt
        cp v1.key joined.key; issue joined; cat joined.key joined.crt "$CLUSTER/ca.crt" >joined.pem
        cp v1.key expired.key; issue expired -days -1"#,
    );
    let kinds = ["v1", "p521", "p521-sec1", "rsa", "ed25519", "windows"];
    let config = contexts(kinds.map(|kind| (kind, key_pair(kind))).into_iter().chain([
        ("joined", json!({"client-certificate": "joined.pem", "client-key": "joined.pem"})),
        ("expired-and-token", both(key_pair("expired"), cluster.token_user())),
        ("expired", key_pair("expired")),
        ("no-key", json!({"client-certificate": "v1.crt"})),
        ("other-key", json!({"client-certificate": "v1.crt", "client-key": "rsa.key"})),
        ("file-and-data", both(key_pair("v1"), cluster.certificate_user())),
    ]));
    let oracle = Oracle::new(builder.kubeconfig(&config).start());
    for kind in kinds.into_iter().chain(["joined"]) {
        oracle.agree(kind, kind);
    }
    oracle.agree("expired-and-token", "token-admin");
    oracle.refuse("expired", "put a new one in the kubeconfig");
    oracle.refuse("no-key", "add the key");
    oracle.refuse("other-key", "belongs to another certificate");
    oracle.refuse("file-and-data", "keep one");
}

#[test]
#[ignore = "needs the test cluster"]
fn impersonation_is_kubectls_and_no_bare_token_is_given() {
    let cluster = Cluster::main();
    let everything = json!({
        "as": "zoë",
        "as-uid": "007",
        "as-groups": ["on", "a b"],
        "as-user-extra": {"example.test/scopes": ["read", "1.0"], "no": ["yes"], "1": ["%41"]},
    });
    let oracle = Oracle::new(Sidecar::start(&contexts([
        ("everything", both(cluster.token_user(), everything)),
        ("certificate", both(cluster.certificate_user(), json!({"as": "bob"}))),
        ("groups-alone", both(cluster.token_user(), json!({"as-groups": ["a"]}))),
    ])));
    assert_eq!(
        oracle.agree("everything", "zoë")["user"]["extra"]["example.test/scopes"],
        json!(["read", "1.0"])
    );
    oracle.agree("certificate", "bob");
    oracle.refuse("groups-alone", "name the user to act as");
    assert!(oracle.sidecar.get("/v1/token").error(403).contains("stronger identity"));
    let forbidden = oracle.sidecar.try_tunnel("context=certificate&target=box&port=7").unwrap_err();
    assert!(forbidden.error(403).contains("bob"));
}

#[test]
#[ignore = "needs the test cluster"]
fn in_a_list_the_first_entry_wins_whole_and_paths_start_at_its_file() {
    let (main, old, builder) = (Cluster::main(), Cluster::old(), Sidecar::builder());
    let (a, b) = (builder.path("a/config"), builder.path("b/config"));
    for (file, cluster) in [(&a, &main), (&b, &old)] {
        fs::create_dir_all(file.with_file_name("keys")).unwrap();
        for name in ["ca.crt", "admin.crt", "admin.key", "token"] {
            fs::copy(cluster.file(name), file.with_file_name("keys").join(name)).unwrap();
        }
    }
    let entry =
        |cluster: &Cluster| json!({"server": cluster.server(), "certificate-authority": "keys/ca.crt"});
    Kubeconfig::new()
        .context("shared", entry(&main), json!({"tokenFile": "keys/token"}))
        .context_of("across", "only-b", "only-b")
        .namespace("from-a")
        .context_of("odd-namespace", "shared", "shared")
        .namespace("Not_A_Label")
        .context_of("no-cluster", "undefined", "shared")
        .current("")
        .write(&a);
    Kubeconfig::new()
        .context("only-b", entry(&old), key_pair("../b/keys/admin"))
        .context("shared", entry(&old), json!({"token": "loses", "as": "nobody"}))
        .namespace("loses")
        .write(&b);
    let files = std::env::join_paths([&builder.path("missing"), &a, &"".into(), &b, &a]).unwrap();
    let oracle = Oracle { files: files.clone(), ..Oracle::new(builder.env("KUBECONFIG", files).start()) };

    assert_eq!(oracle.agree("", "admin")["server"], old.server());
    let shared = oracle.agree("shared", "token-admin");
    assert_eq!([&shared["server"], &shared["namespace"]], [&main.server(), "default"]);
    assert_eq!(oracle.agree("across", "admin")["namespace"], "from-a");
    oracle.agree("odd-namespace", "token-admin");
    oracle.refuse("unknown", "there is no context");
    assert!(crate::common::refusal(&oracle.sidecar, "no-cluster", 422).contains("is not defined"));
}
