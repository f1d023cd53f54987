//! `check`: tries each context end to end.

use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use clap::Args;
use futures_util::{StreamExt, stream};
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Either, Limited};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Outcome,
    output::{Format, notes, table},
    serve::KubeconfigFlags,
    status::time_to,
};
use crate::{
    cluster::{Cluster, Context, Registry, refusal_text},
    kubeconfig::never_updates,
    volume::Volume,
};

const AT_ONCE: usize = 32;
const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Args)]
pub struct Check {
    /// Check only this context
    #[arg(long)]
    context: Option<String>,
    /// The namespace in which port-forward must be permitted [default: each context's]
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    kubeconfig: KubeconfigFlags,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    /// What is wrong with the files as a whole.
    problems: Vec<String>,
    contexts: Vec<Findings>,
}

/// What was learnt about one context before the first step that failed.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Findings {
    name: String,
    file: Option<PathBuf>,
    plugin: Option<String>,
    credential: Option<String>,
    server: Option<String>,
    reachable: Option<bool>,
    user: Option<String>,
    port_forward: Option<bool>,
    problem: Option<String>,
}

impl Check {
    pub async fn run(self, volume: &Volume) -> Outcome {
        // Plugins' caches may go below it, and must not be the ones to make it. `serve` reports a failure.
        _ = volume.create();
        let mut loader = self.kubeconfig.loader()?;
        let mut problems: Vec<_> = loader.paths().iter().filter_map(|path| never_updates(path)).collect();
        let registry = Registry::new(self.kubeconfig.runner(volume)?, false);
        let chosen = loader.load().map_err(|error| error.to_string()).and_then(|kubeconfig| {
            let contexts = registry.apply(&kubeconfig);
            if self.context.is_some() {
                return Ok(vec![
                    contexts.named(self.context.as_deref()).map_err(|error| error.to_string())?.clone(),
                ]);
            }
            if let (Some(_), Err(error)) = (&contexts.current, contexts.named(None)) {
                problems.push(format!("current-context: {error}"));
            }
            // The pod's own service account usually has no rights, and needs none.
            let (own, listed): (Vec<_>, Vec<_>) =
                contexts.iter().cloned().partition(|context| context.file.is_none());
            [listed, own]
                .into_iter()
                .find(|it| !it.is_empty())
                .ok_or("the kubeconfig has no contexts; add one".into())
        });
        let chosen = chosen.map_err(|problem| problems.push(problem)).unwrap_or_default();

        let examined = stream::iter(&chosen).map(|context| examine(context, self.namespace.as_deref()));
        let mut contexts: Vec<_> = examined.buffer_unordered(AT_ONCE).collect().await;
        contexts.sort_by(|a, b| a.name.cmp(&b.name));
        let ok = problems.is_empty() && contexts.iter().all(|findings| findings.problem.is_none());
        let report = Report { ok, problems, contexts };
        self.format.print(&report, || report.for_people())?;
        Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Report {
    fn for_people(&self) -> String {
        let yes_or_no = |answer: Option<bool>| answer.map_or("", |yes| if yes { "yes" } else { "no" }).into();
        let rows = self.contexts.iter().map(|it| {
            [
                it.name.clone(),
                if it.problem.is_none() { "ok" } else { "FAILED" }.into(),
                it.file.as_ref().map(|file| file.display().to_string()).unwrap_or_default(),
                it.plugin.clone().unwrap_or_default(),
                it.credential.clone().unwrap_or_default(),
                yes_or_no(it.reachable),
                it.user.clone().unwrap_or_default(),
                yes_or_no(it.port_forward),
            ]
        });
        let header = ["CONTEXT", "RESULT", "FILE", "PLUGIN", "CREDENTIAL", "REACHED", "USER", "PORT-FORWARD"];
        let failures = self
            .contexts
            .iter()
            .filter_map(|it| Some(format!("context {:?}: {}", it.name, it.problem.as_ref()?)));
        let table = if self.contexts.is_empty() { String::new() } else { table(header, rows) };
        (table + &notes(self.problems.iter().cloned().chain(failures))).trim_start().into()
    }
}

async fn examine(context: &Arc<Context>, namespace: Option<&str>) -> Findings {
    let (name, file, plugin) = (context.name.clone(), context.file.clone(), context.plugin().map(Into::into));
    let mut findings = Findings { name, file, plugin, ..Findings::default() };
    findings.problem = match context.cluster() {
        Ok(cluster) => findings.fill(cluster, namespace.unwrap_or(context.namespace())).await.err(),
        Err(invalid) => Some(invalid.cause()),
    };
    findings
}

impl Findings {
    async fn fill(&mut self, cluster: &Cluster, namespace: &str) -> Result<(), String> {
        self.server = Some(cluster.access.server.to_string());
        let credential = cluster.source.get().await.map_err(|error| error.to_string())?;
        let kind = match (&credential.token, &credential.authorization, &credential.key_pair) {
            (Some(_), _, Some(_)) => "token and certificate",
            (Some(_), ..) => "token",
            (None, Some(_), _) => "password",
            (None, None, Some(_)) => "certificate",
            (None, None, None) => "none",
        };
        self.credential =
            Some(credential.expires.map_or(kind.into(), |at| format!("{kind}, {} left", time_to(at))));

        // Servers before 1.28 have no way to ask this.
        let review = self.review(cluster, "authentication", "SelfSubjectReview", json!({})).await?;
        self.user = review["userInfo"]["username"].as_str().map(Into::into);

        for verb in ["create", "get"] {
            let asked = json!({ "namespace": namespace, "verb": verb, "resource": "pods", "subresource": "portforward" });
            let spec = json!({ "resourceAttributes": asked });
            if self.review(cluster, "authorization", "SelfSubjectAccessReview", spec).await?["allowed"]
                == true
            {
                self.port_forward = Some(true);
                return Ok(());
            }
        }
        self.port_forward = Some(false);
        Err(format!(
            "port-forward is not permitted in the namespace {namespace}; \
             bind this user to a Role with `create` on pods/portforward, or check another namespace with -n"
        ))
    }

    /// The status of a review, or null if the server has no such API.
    async fn review(
        &mut self,
        cluster: &Cluster,
        group: &str,
        kind: &str,
        spec: Value,
    ) -> Result<Value, String> {
        let version = format!("{group}.k8s.io/v1");
        let body = json!({ "apiVersion": version, "kind": kind, "spec": spec }).to_string();
        let request =
            Request::post(format!("/apis/{version}/{}s?fieldValidation=Ignore", kind.to_lowercase()))
                .header(header::CONTENT_TYPE, "application/json")
                .body(Either::Left(body.into()))
                .map_err(|error| error.to_string())?;
        self.reachable.get_or_insert(false);
        let exchange = async {
            let response = cluster.send(request).await.map_err(|error| error.to_string())?;
            self.reachable = Some(true);
            match response.status() {
                StatusCode::NOT_FOUND if group == "authentication" => Ok(Value::Null),
                StatusCode::UNAUTHORIZED => {
                    Err("the server rejects the credential; renew it, or map this identity to a user of the cluster".into())
                }
                code if !code.is_success() => Err(format!("the server refused: {}", refusal_text(response).await)),
                _ => {
                    let body = Limited::new(response.into_body(), 1 << 20).collect().await.map_err(|error| error.to_string())?;
                    let review = serde_json::from_slice::<Value>(&body.to_bytes()).ok();
                    let status = review.and_then(|review| review.get("status").cloned());
                    status.ok_or("what answers there is not an API server; check the cluster's server".into())
                }
            }
        };
        let answer = tokio::time::timeout(DEADLINE, exchange).await;
        answer.unwrap_or_else(|_| {
            Err(format!("the server did not answer in {DEADLINE:?}; check the network to it"))
        })
    }
}
