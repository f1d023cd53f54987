//! An exec plugin for EKS that takes the arguments of `aws eks get-token` and of
//! `aws-iam-authenticator token`, so that an image needs neither.

mod args;
mod identity;
mod settings;
mod token;

use std::error::Error;
use std::io::Write;
use std::process::ExitCode;

use jiff::Timestamp;
use kubeporter::text::causes;
use serde_json::{Value, json};

use crate::args::Request;
use crate::settings::Settings;

type Failure = Box<dyn Error + Send + Sync>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(failure) = run(&Request::from_command_line()).await else { return ExitCode::SUCCESS };
    eprintln!("kubeporter-eks: {}", causes(&*failure));
    ExitCode::FAILURE
}

async fn run(request: &Request) -> Result<(), Failure> {
    let settings = Settings::load(request).await?;
    let credentials = identity::credentials(request, &settings).await?;
    let token = token::sign(&request.cluster, &settings.sts().await?, credentials, Timestamp::now())?;
    let reply = json!({
        "kind": "ExecCredential",
        "apiVersion": api_version(),
        "spec": {},
        "status": {"token": token.text, "expirationTimestamp": token.expires},
    });
    Ok(writeln!(std::io::stdout(), "{reply}")?)
}

/// The version that the caller asked for. Callers too old to ask want `v1beta1`.
fn api_version() -> Value {
    let info = settings::variable("KUBERNETES_EXEC_INFO").and_then(|info| info.parse::<Value>().ok());
    let asked = info.and_then(|info| info.get("apiVersion").cloned());
    asked.unwrap_or_else(|| "client.authentication.k8s.io/v1beta1".into())
}
