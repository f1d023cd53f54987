//! A made-up AWS account: STS and the Pod Identity agent on loopback, and a pod's files for them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::endpoint::{Answer, Endpoint, Request};
use crate::pod::{self, write};
use crate::support::{Cluster, Sidecar, clean_command};

pub const BUNDLED: &str = env!("CARGO_BIN_EXE_kubeporter-eks");
pub const ROLE: &str = "arn:aws:iam::123456789012:role";

pub const KEYS: &str = "AWS_ACCESS_KEY_ID=AKIAENV AWS_SECRET_ACCESS_KEY=made-up";
pub const STS: &str = "AWS_ENDPOINT_URL_STS={endpoint}";
pub const IRSA: &str = "AWS_ROLE_ARN=arn:aws:iam::123456789012:role/IRSA AWS_ROLE_SESSION_NAME=pod \
                        AWS_WEB_IDENTITY_TOKEN_FILE={home}/token";
pub const POD_IDENTITY: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI={endpoint}/v1/credentials AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE={home}/token";

const CREDENTIALS: &str = "[dev]\naws_access_key_id = AKIADEV\naws_secret_access_key = made-up-too\n";
const CONFIG: &str = "
[profile dev]
region = eu-north-1
[profile bare]
region = eu-north-1
[profile sourced]
role_arn = arn:aws:iam::123456789012:role/SOURCED
credential_source = Environment
[profile admin]
role_arn = arn:aws:iam::123456789012:role/ADMIN
source_profile = dev
role_session_name = admin
external_id = outside
[profile from-pod]
role_arn = arn:aws:iam::123456789012:role/FROMPOD
credential_source = EcsContainer
role_session_name = from-pod
[profile orphan]
role_arn = arn:aws:iam::123456789012:role/ORPHAN
source_profile = missing
[profile process]
credential_process = /usr/bin/touch {home}/process-ran
[profile via-process]
role_arn = arn:aws:iam::123456789012:role/ADMIN
source_profile = process
[profile sso]
sso_start_url = https://sso.invalid/start
sso_region = us-east-1
sso_account_id = 123456789012
sso_role_name = Person
";

pub struct Account {
    pub endpoint: Endpoint,
    /// When the credentials that it hands out end.
    pub expiry: Timestamp,
    home: TempDir,
}

impl Account {
    pub fn new() -> Self {
        Self::with_sessions_of(Duration::from_secs(3600))
    }

    pub fn with_sessions_of(lifetime: Duration) -> Self {
        // Fails outside the cluster's network.
        Cluster::main();
        let expiry = Timestamp::from_second((Timestamp::now() + lifetime).as_second()).unwrap();
        let endpoint = Endpoint::http(move |request| answer(request, expiry));
        let account = Self { endpoint, expiry, home: TempDir::new().unwrap() };
        write(&account.file("token"), "service-account-token");
        write(&account.file(".aws/credentials"), CREDENTIALS);
        write(&account.file(".aws/config"), &account.fill(CONFIG));
        account
    }

    /// A file in the pod's home.
    pub fn file(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// A program in the pod, from a shell-like line without the command.
    pub fn command(&self, program: impl AsRef<Path>, line: &str) -> Command {
        let (env, args) = self.in_pod(line);
        let mut command = clean_command(program.as_ref());
        command.envs(env).args(args);
        command
    }

    /// A sidecar in the pod, with these programs and variables, and a context for each named line.
    pub fn sidecar(&self, programs: &[&str], variables: &str, contexts: &[(&str, &str)]) -> Sidecar {
        let builder = pod::with_programs(programs).kubeconfig(&pod::kubeconfig(contexts));
        self.in_pod(variables)
            .0
            .iter()
            .fold(builder, |builder, (name, value)| builder.env(name, value))
            .start()
    }

    /// The proxy keeps on loopback any call that a plugin makes to the real STS's name.
    fn in_pod(&self, line: &str) -> (Vec<(String, String)>, Vec<String>) {
        pod::split(
            &self.fill(&format!(
                "HOME={{home}} AWS_EC2_METADATA_DISABLED=true HTTPS_PROXY={{endpoint}} {line}"
            )),
        )
    }

    fn fill(&self, text: &str) -> String {
        text.replace("{home}", &self.home.path().to_string_lossy()).replace("{endpoint}", &self.endpoint.url)
    }
}

/// The session token spells out the call that earned it, so equal tokens mean equal calls.
fn answer(request: &Request, expiry: Timestamp) -> Answer {
    let field = |name: &str| request.form.get(name).map_or("", String::as_str);
    let authorization = request.headers.get("authorization").map_or("", String::as_str);
    if request.path == "/v1/credentials" {
        let keys = json!({"AccessKeyId": "ASIAPOD", "SecretAccessKey": "made-up", "Token": authorization, "Expiration": expiry});
        return (200, keys.to_string());
    }
    let (action, role) = (field("Action"), field("RoleArn").rsplit('/').next().unwrap());
    let caller = authorization.split(['=', '/']).nth(1).unwrap_or(field("WebIdentityToken"));
    let result = match action {
        "GetCallerIdentity" => "<UserId>AROAMADEUP:forwarded</UserId>".into(),
        "AssumeRole" | "AssumeRoleWithWebIdentity" if role != "DENIED" => format!(
            "<Credentials><AccessKeyId>ASIA{role}</AccessKeyId><SecretAccessKey>made-up</SecretAccessKey>\
             <SessionToken>{caller}/{}+{}=</SessionToken><Expiration>{expiry}</Expiration></Credentials>",
            field("RoleSessionName"),
            field("ExternalId")
        ),
        _ => {
            let error = "<Code>AccessDenied</Code><Message>not authorized</Message>";
            return (403, format!("<ErrorResponse><Error>{error}</Error></ErrorResponse>"));
        }
    };
    (200, format!("<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"))
}

/// The URL in an EKS token. The order of its parameters means nothing.
#[derive(Debug, PartialEq, Clone)]
pub struct SignedUrl {
    pub base: String,
    pub query: BTreeMap<String, String>,
}

impl SignedUrl {
    pub fn from_token(token: &str) -> Self {
        let url = BASE64_URL_SAFE_NO_PAD.decode(token.strip_prefix("k8s-aws-v1.").unwrap()).unwrap();
        let (base, query) = str::from_utf8(&url).unwrap().split_once('?').unwrap();
        Self { base: base.into(), query: serde_urlencoded::from_str(query).unwrap() }
    }

    pub fn from_reply(reply: &Value) -> Self {
        Self::from_token(reply["status"]["token"].as_str().unwrap())
    }

    /// The ID of the key that signed it.
    pub fn key(&self) -> &str {
        self.query["X-Amz-Credential"].split('/').next().unwrap()
    }
}
