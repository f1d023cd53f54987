//! Each bundled plugin, inside the default image, with the credentials of `deploy/kustomize/credentials`.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::pod::{CLI, Pod};
use crate::resources::Usage;
use crate::shipped::{kustomize_example, restricted, set_env, set_secret, sidecar};
use crate::support::{Cluster, Kubeconfig, Namespace, Process, Run, eventually};

const EKS: &str = "aws --region us-east-1 eks get-token --cluster-name jobs --output json";
const GKE: &str = "gke-gcloud-auth-plugin";
const AKS: &str = "kubelogin get-token --server-id server --client-id laptop --tenant-id tenant --disable-instance-discovery";

fn user(command_line: &str) -> Value {
    let words: Vec<_> = command_line.split(' ').collect();
    let version = "client.authentication.k8s.io/v1beta1";
    json!({"exec": {"apiVersion": version, "command": words[0], "args": words[1..]}})
}

/// What the comment at the top of each component asks for, with every endpoint on the pod's loopback.
fn create_settings(namespace: &Namespace) {
    let config_map = |name: &str, data: Value| {
        namespace.apply(
            &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}),
        );
    };
    let keys = "[keys]\naws_access_key_id = KEYFROMSECRET\naws_secret_access_key = made-up\n";
    set_secret(namespace, "kubeporter-aws", "credentials", keys);
    config_map("kubeporter-aws", json!({"AWS_ROLE_ARN": "arn:aws:iam::111122223333:role/made-up"}));
    config_map(
        "kubeporter-azure",
        json!({"AZURE_CLIENT_ID": "client", "AZURE_TENANT_ID": "tenant", "AZURE_AUTHORITY_HOST": "https://127.0.0.1:8443/"}),
    );
    let google = json!({
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/pool/providers/pods",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": "http://127.0.0.1:8080/google",
        "credential_source": {"file": "/var/run/secrets/gcp/token"},
    });
    config_map("kubeporter-gcp", json!({"credentials.json": google.to_string()}));
}

fn start_cloud(pod: &Pod) -> [Process; 2] {
    let cluster = &pod.namespace.cluster;
    pod.write("/tmp/cloud", include_str!("cloud"));
    pod.write("/tmp/tls.pem", &format!("{}\n{}\n", cluster.read("server.crt"), cluster.read("server.key")));
    let listeners = ["TCP-LISTEN:8080", "OPENSSL-LISTEN:8443,cert=/tmp/tls.pem,verify=0"]
        .map(|listen| pod.sh(&format!("socat {listen},bind=127.0.0.1,fork 'EXEC:sh /tmp/cloud'")).start());
    eventually("both listeners", || pod.sh("netstat -ltn | grep -cE ':(8080|8443) '").run().text() == "2");
    listeners
}

fn decode(text: &str) -> String {
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(text).unwrap()).unwrap()
}

/// The audience of each service account token that a token service was shown.
fn audiences_shown(pod: &Pod) -> Vec<String> {
    let claims = pod.sh("grep -oE '[.]eyJ[A-Za-z0-9_-]+' /tmp/requests").ok();
    let audience =
        |claims: &str| serde_json::from_str::<Value>(&decode(&claims[1..])).unwrap()["aud"][0].take();
    let mut audiences: Vec<_> =
        claims.lines().map(|line| audience(line).as_str().unwrap().to_owned()).collect();
    audiences.sort();
    audiences
}

#[test]
#[ignore = "needs the test cluster"]
fn each_bundled_plugin_runs_on_credentials_that_only_the_sidecar_has() {
    let server = Cluster::main().entry();
    let namespace = restricted(
        &Kubeconfig::new()
            .context("eks-keys", server.clone(), user(&format!("{EKS} --profile keys")))
            .context("eks-role", server.clone(), user(EKS))
            .context("gke", server.clone(), user(GKE))
            .context("aks", server, user(AKS)),
    );
    create_settings(&namespace);
    let mut deployment = kustomize_example(&[
        "aws-secret",
        "aws-web-identity",
        "gcp-workload-identity",
        "azure-workload-identity",
    ]);
    for (name, value) in [
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ENDPOINT_URL_STS", "http://127.0.0.1:8080"),
        ("GCE_METADATA_HOST", "127.0.0.1:1"),
        ("SSL_CERT_FILE", "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"),
    ] {
        set_env(sidecar(&mut deployment["spec"]["template"]["spec"]), name, value);
    }
    let pod = Pod::start(&namespace, &deployment);
    let _cloud = start_cloud(&pod);

    let asking = ["eks-keys", "eks-role", "gke", "aks"]
        .map(|context| pod.sh(&format!("{CLI} token --context {context}")).start());
    let [keys, role, gke, aks] = asking.map(|process| process.finish().ok());
    assert!(decode(keys.strip_prefix("k8s-aws-v1.").unwrap()).contains("X-Amz-Credential=KEYFROMSECRET"));
    assert!(decode(role.strip_prefix("k8s-aws-v1.").unwrap()).contains("X-Amz-Credential=KEYFROMSTS"));
    assert_eq!([gke, aks], ["from-google", "from-azure"]);
    assert_eq!(audiences_shown(&pod), ["api://AzureADTokenExchange", "kubeporter", "sts.amazonaws.com"]);

    assert_eq!(pod.sh("ls /var/run/secrets").ok(), "kubernetes.io");
    assert_eq!(pod.sh("env | grep -E '^(AWS|AZURE|GOOGLE)_' || true").ok(), "");
    Usage::of(&pod).report("four plugins at once");
    pod.assert_never_restarted();
}
