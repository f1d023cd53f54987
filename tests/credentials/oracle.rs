//! Asks kubectl, the sidecar, and kubectl on the published file what one context means.

use std::ffi::OsString;
use std::path::Path;

use serde_json::{Value, json};

use crate::common::entry;
use crate::support::{Cluster, Run, Sidecar, clean_command, encode};

/// Who the server takes us for, which server that is, and the default namespace; or the refusal.
type Meaning = Result<Value, String>;

pub struct Oracle {
    pub sidecar: Sidecar,
    /// The `KUBECONFIG` that the sidecar was given.
    pub files: OsString,
    /// The variables that it was given.
    pub env: Vec<(&'static str, String)>,
}

impl Oracle {
    pub fn new(sidecar: Sidecar) -> Self {
        Self { files: sidecar.source().into(), sidecar, env: Vec::new() }
    }

    /// All three must reach the server as `user`. An empty `context` means the current one.
    #[track_caller]
    pub fn agree(&self, context: &str, user: &str) -> Value {
        let expected = self.agree_directly(context, user);
        let published = self.kubectl(self.sidecar.published().as_ref(), context);
        assert_eq!(published.as_ref(), Ok(&expected), "{context:?}, on the published file");
        expected
    }

    /// The same, for kubectl on the source and the sidecar's own connections.
    #[track_caller]
    pub fn agree_directly(&self, context: &str, user: &str) -> Value {
        let expected =
            self.kubectl(self.files.as_ref(), context).unwrap_or_else(|it| panic!("{context}: {it}"));
        assert_eq!(expected["user"]["username"], user, "{context:?}, by kubectl");
        assert_eq!(self.own(context).as_ref(), Ok(&expected), "{context:?}, by the sidecar");
        expected
    }

    /// All three must fail, the sidecar with a message that holds `cause`.
    #[track_caller]
    pub fn refuse(&self, context: &str, cause: &str) {
        for files in [self.files.as_ref(), self.sidecar.published().as_path()] {
            let meaning = self.kubectl(files, context);
            assert!(meaning.is_err(), "{context:?} in {files:?}: {meaning:?}");
        }
        let meaning = self.own(context);
        assert!(meaning.as_ref().is_err_and(|message| message.contains(cause)), "{context:?}: {meaning:?}");
    }

    pub fn kubectl(&self, files: &Path, context: &str) -> Meaning {
        let ask = |args: &[&str]| {
            let mut kubectl = Cluster::main().kubectl_with(files);
            let answer =
                kubectl.envs(self.env.clone()).args(args).args(["-o=json", "--context", context]).run();
            serde_json::from_slice::<Value>(&answer.stdout).map_err(|_| answer.stderr)
        };
        let user = ask(&["auth", "whoami"])?["status"]["userInfo"].clone();
        let view = ask(&["config", "view", "--minify"])?;
        Ok(json!({
            "user": user,
            "server": view["clusters"][0]["cluster"]["server"].as_str().unwrap().trim_end_matches('/'),
            "namespace": view["contexts"][0]["context"]["namespace"].as_str().unwrap_or("default"),
        }))
    }

    fn own(&self, context: &str) -> Meaning {
        let report = self.sidecar.get("/v1/contexts").ok();
        let name = if context.is_empty() { report["currentContext"].as_str().unwrap() } else { context };
        let (user, listed) = (user_info(&self.sidecar, name)?, entry(&report, name));
        Ok(json!({"user": user, "server": listed["server"], "namespace": listed["namespace"]}))
    }
}

/// Who the server takes the sidecar's own connections for.
pub fn user_info(sidecar: &Sidecar, context: &str) -> Meaning {
    let path = format!("/v1/proxy/{}/apis/authentication.k8s.io/v1/selfsubjectreviews", encode(context));
    let review = br#"{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}"#;
    let response = sidecar.request("POST", &path, &[("Content-Type", "application/json")], review);
    if response.status == 201 {
        Ok(response.json()["status"]["userInfo"].clone())
    } else {
        Err(response.text())
    }
}

/// Runs a shell script in `dir`, where `$CLUSTER` is set. The script may call
/// `issue NAME [X509-OPTION...]`, which has the cluster's CA sign `NAME.key` as the user `NAME`.
pub fn make_files(dir: &Path, script: &str) {
    const ISSUE: &str = r#"issue() {
        name=$1; shift
        openssl req -new -key "$name.key" -subj "/CN=$name" |
            openssl x509 -req -CA "$CLUSTER/ca.crt" -CAkey "$CLUSTER/ca.key" -set_serial 7 -out "$name.crt" "$@"
    }"#;
    let mut shell = clean_command("sh");
    shell.current_dir(dir).env("CLUSTER", Cluster::main().file(""));
    shell.args(["-ec", &format!("{ISSUE}\n{script}")]).ok();
}
