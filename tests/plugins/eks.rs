//! The bundled EKS plugin, with the real AWS CLI as the oracle.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::aws::{Account, BUNDLED, IRSA, KEYS, POD_IDENTITY, ROLE, STS, SignedUrl};
use crate::pod::{V1BETA1, failure, installed};
use crate::support::{Run, clean_command, eventually_some};

const GET_TOKEN: &str = "eks get-token --cluster-name prod";

/// Both programs sign the same URL, signature included, with the key `expected_key`.
#[track_caller]
fn assert_equivalent(variables: &str, flags: &str, expected_key: &str) {
    let (account, line) = (Account::new(), format!("{variables} {GET_TOKEN} {flags}"));
    // Neither takes the time as an argument, so ours signs in every second that the CLI runs.
    let (ours, theirs) = eventually_some("two signatures in one second", || {
        let (mut cli, mut ours) = (account.command(installed("aws"), &line).start(), Vec::new());
        while ours.is_empty() || cli.is_running() {
            ours.push(SignedUrl::from_reply(&account.command(BUNDLED, &line).json()));
            std::thread::sleep(Duration::from_millis(150));
        }
        let theirs = SignedUrl::from_reply(&cli.finish().ok().parse().unwrap());
        Some((ours.into_iter().find(|url| url.query["X-Amz-Date"] == theirs.query["X-Amz-Date"])?, theirs))
    });
    assert_eq!(ours, theirs, "{line}");
    assert_eq!(ours.key(), expected_key, "{line}");
}

fn expiry(credential: &Value) -> Timestamp {
    credential["status"]["expirationTimestamp"].as_str().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs the test cluster"]
fn static_keys_sign_as_the_cli_does() {
    assert_equivalent(KEYS, "--region us-west-2 --output json", "AKIAENV");
    assert_equivalent(&format!("{KEYS} AWS_SESSION_TOKEN='a/b+c= ~*' AWS_REGION=us-east-1"), "", "AKIAENV");
}

#[test]
#[ignore = "needs the test cluster"]
fn the_endpoint_is_the_clis() {
    assert_equivalent(KEYS, "", "AKIAENV");
    assert_equivalent(&format!("{KEYS} AWS_DEFAULT_REGION=cn-north-1"), "", "AKIAENV");
    assert_equivalent(&format!("{KEYS} AWS_USE_FIPS_ENDPOINT=true"), "--region us-east-2", "AKIAENV");
    assert_equivalent(&format!("{KEYS} AWS_ENDPOINT_URL={{endpoint}}"), "--region us-east-2", "AKIAENV");
}

#[test]
#[ignore = "needs the test cluster"]
fn profiles_rank_as_in_the_cli() {
    assert_equivalent("AWS_PROFILE=dev", "", "AKIADEV");
    assert_equivalent(&format!("{KEYS} AWS_PROFILE=dev"), "", "AKIAENV");
    assert_equivalent(&format!("{KEYS} {IRSA} {STS}"), "--profile dev", "AKIADEV");
    assert_equivalent(&format!("{IRSA} {STS} AWS_PROFILE=dev"), "", "ASIAIRSA");
}

#[test]
#[ignore = "needs the test cluster"]
fn roles_are_assumed_as_the_cli_does() {
    assert_equivalent(
        &format!("{KEYS} {STS}"),
        &format!("--region us-west-2 --role {ROLE}/FLAG"),
        "ASIAFLAG",
    );
    assert_equivalent(&format!("{IRSA} {STS} AWS_PROFILE=admin"), "--region us-west-2", "ASIAADMIN");
    assert_equivalent(
        &format!("{POD_IDENTITY} {STS}"),
        "--region us-west-2 --profile from-pod",
        "ASIAFROMPOD",
    );
}

#[test]
#[ignore = "needs the test cluster"]
fn irsa_and_pod_identity_sign_as_the_cli_does() {
    assert_equivalent(&format!("{IRSA} {STS}"), "--region us-west-2", "ASIAIRSA");
    assert_equivalent(
        &format!("{IRSA} {STS}"),
        &format!("--region us-west-2 --role-arn {ROLE}/NEXT"),
        "ASIANEXT",
    );
    assert_equivalent(POD_IDENTITY, "--region us-west-2", "ASIAPOD");
}

#[test]
#[ignore = "needs the test cluster"]
fn the_authenticators_role_flags_reach_sts() {
    let account = Account::new();
    for (flags, call) in
        [("-s mine -e outside", "AKIAENV/mine+outside="), ("--forward-session-name", "AKIAENV/forwarded+=")]
    {
        let line = format!("{KEYS} {STS} token -i prod --region us-west-2 -r {ROLE}/R {flags}");
        let url = SignedUrl::from_reply(&account.command(BUNDLED, &line).json());
        assert_eq!((url.key(), url.query["X-Amz-Security-Token"].as_str()), ("ASIAR", call));
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn it_answers_in_the_version_asked_for() {
    let (account, v1) = (Account::new(), "client.authentication.k8s.io/v1");
    for (info, version) in [(String::new(), V1BETA1), (format!(r#"{{"apiVersion":"{v1}"}}"#), v1)] {
        let reply =
            account.command(BUNDLED, &format!("{KEYS} {GET_TOKEN}")).env("KUBERNETES_EXEC_INFO", info).json();
        assert_eq!((&reply["kind"], &reply["apiVersion"]), (&"ExecCredential".into(), &version.into()));
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn static_keys_load_no_certificates_and_call_nothing() {
    let account = Account::new();
    // Whoever opens this waits for ever.
    clean_command("mkfifo").arg(account.file("roots")).ok();
    for variables in [KEYS, "AWS_PROFILE=dev"] {
        let line = format!("SSL_CERT_FILE={{home}}/roots {variables} {STS} {GET_TOKEN} --region us-west-2");
        account.command(BUNDLED, &line).ok();
    }
    assert!(account.endpoint.requests().is_empty());
}

#[test]
#[ignore = "needs the test cluster"]
fn credentials_that_end_in_three_minutes_give_a_token_that_does_too() {
    let account = Account::with_sessions_of(Duration::from_secs(180));
    let stanza = format!("aws --region us-west-2 {GET_TOKEN}");
    for (variables, flags) in [
        (format!("{KEYS} {STS}"), format!("--role {ROLE}/R")),
        (format!("{IRSA} {STS}"), String::new()),
        (POD_IDENTITY.into(), String::new()),
        (format!("{KEYS} AWS_CREDENTIAL_EXPIRATION={}", account.expiry), String::new()),
    ] {
        let line = format!("{variables} --region us-west-2 {GET_TOKEN} {flags}");
        assert_eq!(expiry(&account.command(BUNDLED, &line).json()), account.expiry, "{line}");
        let sidecar = account.sidecar(&[], &variables, &[("eks", &format!("{stanza} {flags}"))]);
        assert!(expiry(&sidecar.get("/v1/credential").ok()) <= account.expiry, "{line}");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn the_bundled_plugin_serves_both_stanzas_from_any_laptop() {
    let contexts = [
        (
            "homebrew",
            "/opt/homebrew/bin/aws --region us-west-2 eks get-token --cluster-name prod --output json",
        ),
        (
            "windows",
            r"'C:\Program Files\Amazon\AWSCLIV2\aws.exe' --region us-west-2 eks get-token --cluster-name prod",
        ),
        (
            "skypilot",
            "sky-kube-exec-wrapper aws --region us-west-2 eks get-token --cluster-name prod --output json",
        ),
        ("authenticator", "AWS_DEFAULT_REGION=us-west-2 /usr/local/bin/aws-iam-authenticator token -i prod"),
    ];
    let account = Account::new();
    let sidecar = account.sidecar(&[], KEYS, &contexts);
    for (context, _) in contexts {
        let url = SignedUrl::from_token(&sidecar.token(context));
        assert_eq!(
            (url.base.as_str(), url.key()),
            ("https://sts.us-west-2.amazonaws.com/", "AKIAENV"),
            "{context}"
        );
    }
    let listed = sidecar.cli(&["plugins", "-o", "json"]).env("PATH", sidecar.path("bin")).ok();
    assert!(listed.contains("/kubeporter-eks"), "{listed}");
}

#[test]
#[ignore = "needs the test cluster"]
fn no_failure_falls_back_to_the_pods_identity_or_runs_a_credential_process() {
    let account = Account::new();
    for (variables, flags, cause) in [
        ("AWS_PROFILE=process", String::new(), "never runs"),
        ("", "--profile via-process".into(), "never runs"),
        ("AWS_CONFIG_FILE=/laptop/config", String::new(), "`AWS_CONFIG_FILE` is not allowed"),
        ("AWS_ACCESS_KEY_ID=AKIAHALF", String::new(), "without AWS_SECRET_ACCESS_KEY"),
        ("AWS_PROFILE=laptop", String::new(), "could not be found"),
        ("AWS_PROFILE=orphan", String::new(), "was not defined"),
        ("", "--profile orphan".into(), "was not defined"),
        ("AWS_PROFILE=sso", String::new(), "needs a person"),
        ("", format!("--role {ROLE}/DENIED"), "not authorized"),
    ] {
        let stanza = format!("{variables} aws --region us-west-2 {GET_TOKEN} {flags}");
        let sidecar = account.sidecar(&[], &format!("{POD_IDENTITY} {STS}"), &[("eks", &stanza)]);
        let message = failure(&sidecar, "eks");
        assert!(message.contains(cause), "{stanza}: {message}");
    }
    assert!(!account.file("process-ran").exists());

    // The profile is a live one: the CLI does run its command.
    account
        .command(installed("aws"), &format!("{STS} {GET_TOKEN} --region us-west-2 --profile process"))
        .fails();
    assert!(account.file("process-ran").exists());
}

#[test]
#[ignore = "needs the test cluster"]
fn the_real_cli_runs_under_the_sidecar() {
    let stanza = format!("/opt/homebrew/bin/aws --region us-west-2 {GET_TOKEN} --output json");
    let (admin, role) = (format!("AWS_PROFILE=admin {stanza}"), format!("{stanza} --role {ROLE}/R"));
    let account = Account::new();
    let sidecar = account.sidecar(&["aws"], &format!("{IRSA} {STS}"), &[("admin", &admin), ("role", &role)]);
    assert_eq!(SignedUrl::from_token(&sidecar.token("admin")).key(), "ASIAADMIN");
    assert_eq!(SignedUrl::from_token(&sidecar.token("role")).key(), "ASIAR");

    let requests = account.endpoint.requests();
    assert!(
        requests.iter().all(|request| request.headers["user-agent"].starts_with("aws-cli/")),
        "{requests:?}"
    );
    assert!(!account.file(".aws/cli").exists(), "the CLI cached a session in the pod's own home");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_stanzas_own_identity_beats_the_pods() {
    let lines =
        ["", "AWS_PROFILE=dev", "AWS_ACCESS_KEY_ID=AKIAOWN AWS_SECRET_ACCESS_KEY=own", "AWS_PROFILE=bare"]
            .map(|variables| format!("{variables} aws --region us-west-2 {GET_TOKEN}"));
    let contexts: Vec<_> =
        ["pod", "profile", "keys", "bare"].into_iter().zip(lines.iter().map(String::as_str)).collect();
    let account = Account::new();
    for programs in [&[][..], &["aws"]] {
        for (pod, key) in [(format!("{KEYS} AWS_SESSION_TOKEN=pods"), "AKIAENV"), (IRSA.into(), "ASIAIRSA")] {
            let sidecar = account.sidecar(programs, &format!("{pod} {STS}"), &contexts);
            let signer = |context| {
                let url = SignedUrl::from_token(&sidecar.token(context));
                (url.key().to_owned(), url.query.contains_key("X-Amz-Security-Token"))
            };
            assert_eq!(signer("pod"), (key.into(), true));
            assert_eq!(
                [signer("profile"), signer("keys")],
                [("AKIADEV".into(), false), ("AKIAOWN".into(), false)]
            );
            assert!(failure(&sidecar, "bare").contains("name no profile"));
        }
        let stanza = format!("aws --region us-west-2 {GET_TOKEN}");
        let (variable, flag) =
            (format!("AWS_PROFILE=sourced {stanza}"), format!("{stanza} --profile sourced"));
        let sidecar =
            account.sidecar(programs, &format!("{KEYS} {STS}"), &[("variable", &variable), ("flag", &flag)]);
        assert!(failure(&sidecar, "variable").contains("write --profile NAME"));
        assert_eq!(SignedUrl::from_token(&sidecar.token("flag")).key(), "ASIASOURCED");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn with_no_identity_both_plugins_say_how_to_get_one() {
    for programs in [&[][..], &["aws"]] {
        let account = Account::new();
        let sidecar =
            account.sidecar(programs, STS, &[("eks", &format!("aws --region us-west-2 {GET_TOKEN}"))]);
        let message = failure(&sidecar, "eks");
        assert!(
            message.contains("Unable to locate credentials") && message.contains("give the pod"),
            "{message}"
        );
    }
}
