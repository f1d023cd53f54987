use std::collections::HashSet;

use super::*;

const SECRET: &str = "hunter2-marker";

fn catalog(pod: &[(&str, &str)], allowed: &[&str]) -> Catalog {
    let allowed: Vec<String> = allowed.iter().map(ToString::to_string).collect();
    let pod = pod.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Catalog { pod: Arc::new(pod), ..Catalog::load(&[], &allowed).unwrap() }
}

fn resolve(line: &str) -> Result<Invocation, Refusal> {
    catalog(&[], &[]).resolve(&Stanza::from_line(line))
}

fn refusal(line: &str) -> String {
    let message = resolve(line).expect_err(line).to_string();
    assert!(!message.contains(SECRET), "{message}");
    message
}

fn extended(yaml: &str) -> Result<Catalog, CatalogError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, yaml).unwrap();
    Catalog::load(&[file.path().into()], &[])
}

/// What each vendor's tool writes, and the entry that serves it.
const VENDOR_STANZAS: &[(&str, &str)] = &[
    ("eks", "aws --region us-east-1 eks get-token --cluster-name prod --output json"),
    (
        "eks",
        "AWS_PROFILE=dev aws --region eu-west-1 eks get-token --cluster-id 1-2 --role arn:aws:iam::1:role/a/b",
    ),
    (
        "eks",
        "AWS_STS_REGIONAL_ENDPOINTS=regional aws eks get-token --output json --cluster-name c --role-arn arn:x",
    ),
    ("eks-authenticator", "aws-iam-authenticator token -i prod.example.com -r arn:aws:iam::1:role/r"),
    ("eks-authenticator", "AWS_DEFAULT_REGION=us-west-2 aws-iam-authenticator token -i prod"),
    ("gke", "gke-gcloud-auth-plugin"),
    ("gke", "gke-gcloud-auth-plugin --use_application_default_credentials"),
    ("gke", "gke-gcloud-auth-plugin --impersonate_service_account=a@p.iam.gserviceaccount.com"),
    ("gke", "gke-gcloud-auth-plugin --use_edge_cloud --project p --location us-west1 --cluster c"),
    ("aks", "AZURE_CONFIG_DIR=/Users/me/.az kubelogin get-token --login azurecli --server-id 6dae42f8"),
    (
        "aks",
        "kubelogin get-token --login spn --server-id s --client-id c --tenant-id t --client-secret '@$-x~'",
    ),
    ("aks", "kubelogin get-token --login msi --server-id api://s --identity-resource-id /subscriptions/s/x"),
    ("aks", "kubelogin get-token -l workloadidentity --server-id s --cache-dir /Users/me/cache"),
    (
        "aks",
        "kubelogin get-token -l spn --server-id s --pop-enabled --pop-claims u=/subscriptions/s --legacy",
    ),
    ("oidc", "kubectl oidc-login get-token --oidc-issuer-url=https://id.example.com --oidc-client-id=k8s"),
    (
        "oidc",
        "kubelogin get-token --oidc-issuer-url https://i --oidc-extra-scope=email --listen-address=:1 -v1",
    ),
    (
        "digitalocean",
        "doctl kubernetes cluster kubeconfig exec-credential --version=v1beta1 --context=default 1-2",
    ),
    ("oci", "oci ce cluster generate-token --cluster-id ocid1.cluster.oc1.phx.aaa --region us-phoenix-1"),
    (
        "oci",
        "oci ce cluster generate-token --cluster-id ocid1.c --region r --profile P --auth security_token",
    ),
    ("nebius", "nebius mk8s v1 cluster get-token --profile sky --format json"),
    (
        "teleport",
        "TELEPORT_HOME=/t tsh kube credentials --kube-cluster=k --teleport-cluster=t --proxy=t.example.com:443",
    ),
];

#[test]
fn vendor_stanzas_pass_from_any_laptop() {
    let catalog = catalog(&[], &[]);
    for (name, line) in VENDOR_STANZAS {
        let plain = Stanza::from_line(line);
        let expected = catalog.resolve(&plain).unwrap_or_else(|e| panic!("{line}: {e}"));
        assert_eq!(expected.name(), *name, "{line}");
        let bare = &plain.command;
        for command in [
            format!("/opt/homebrew/bin/{bare}"),
            format!("../bin/{bare}"),
            format!(r"C:\Program Files\Vendor\{bare}.exe"),
            format!(r"\\host\share\{}.CMD", bare.to_uppercase()),
        ] {
            let mut laptop = Stanza { command: command.clone(), ..plain.clone() };
            laptop.env.extend([("PATH".into(), "/Users/me/bin".into()), ("HOME".into(), "/Users/me".into())]);
            assert_eq!(catalog.resolve(&laptop).as_ref(), Ok(&expected), "{command}");
            laptop.args.insert(0, command);
            laptop.command = "/home/me/.sky/bin/sky-kube-exec-wrapper".into();
            assert_eq!(catalog.resolve(&laptop).as_ref(), Ok(&expected), "wrapped {line}");
        }
    }
    let covered: HashSet<_> = VENDOR_STANZAS.iter().map(|(name, _)| name.to_string()).collect();
    assert_eq!(covered, catalog.list().into_iter().map(|listing| listing.name).collect());
}

#[test]
fn nothing_unlisted_passes_and_the_refusal_names_it_without_its_value() {
    let eks = "aws eks get-token --cluster-name c";
    let aks = "kubelogin get-token -l workloadidentity";
    let oidc = "kubectl oidc-login get-token --oidc-issuer-url=https://i";
    for (line, named) in [
        (format!("{eks} --endpoint-url https://{SECRET}"), "`--endpoint-url`"),
        (format!("{eks} --endpoint={SECRET}"), "`--endpoint`"),
        (format!("{eks} --prof {SECRET}"), "`--prof`"),
        (format!("{eks} -x{SECRET}"), "`-x`"),
        (format!("{eks} '--token {SECRET}'"), "`--token`"),
        (format!("{eks} -- {SECRET}"), "`--`"),
        (format!("{eks} {SECRET}"), "0 arguments"),
        (format!("{eks} --role"), "has no value"),
        (format!("{eks} --role file:///{SECRET}"), "`--role-arn`"),
        (format!("{eks} --role=FILEB://{SECRET}"), "`--role-arn`"),
        (format!("{eks} --role http://localhost/{SECRET}"), "`--role-arn`"),
        (format!("{eks} --profile --debug"), "`--profile`"),
        (format!("{eks} --region {SECRET}.example.com/"), "`--region`"),
        (format!("{eks} --output {SECRET}"), "must be json"),
        (format!("AWS_CONFIG_FILE={SECRET} {eks}"), "`AWS_CONFIG_FILE`"),
        (format!("AWS_ENDPOINT_URL_STS={SECRET} {eks}"), "`AWS_ENDPOINT_URL_STS`"),
        (format!("AWS_WEB_IDENTITY_TOKEN_FILE={SECRET} {eks}"), "`AWS_WEB_IDENTITY_TOKEN_FILE`"),
        (format!("HTTPS_PROXY={SECRET} {eks}"), "`HTTPS_PROXY`"),
        (format!("LD_PRELOAD={SECRET} {eks}"), "`LD_PRELOAD`"),
        (format!("aws s3 cp {SECRET} s3://b --recursive"), "only `aws eks get-token`"),
        (format!("aws --profile eks --region get-token s3 {SECRET}"), "only `aws eks get-token`"),
        (
            format!("GOOGLE_APPLICATION_CREDENTIALS={SECRET} gke-gcloud-auth-plugin"),
            "`GOOGLE_APPLICATION_CRED",
        ),
        (format!("gke-gcloud-auth-plugin --log_file={SECRET}"), "`--log_file`"),
        (format!("gke-gcloud-auth-plugin --use_edge_cloud --cluster=--flags-file={SECRET}"), "`--cluster`"),
        (format!("gke-gcloud-auth-plugin --use_edge_cloud={SECRET}"), "takes no value"),
        (format!("{aks} --authority-host https://{SECRET}/"), "set AZURE_AUTHORITY_HOST"),
        (format!("{aks} --federated-token-file=/{SECRET}"), "set AZURE_FEDERATED_TOKEN_FILE"),
        (format!("{aks} --server-id '$({SECRET})'"), "`--server-id`"),
        (format!("AZURE_AUTHORITY_HOST={SECRET} {aks}"), "`AZURE_AUTHORITY_HOST`"),
        (format!("{oidc} --browser-command={SECRET}"), "`--browser-command`"),
        (format!("{oidc} --password-command {SECRET}"), "`--password-command`"),
        (format!("kubelogin get-token --oidc-issuer-url=u --authority-host={SECRET}"), "plugin oidc"),
        (format!("tsh kube credentials --proxy @/{SECRET}"), "`--proxy`"),
        (format!("doctl kubernetes cluster kubeconfig exec-credential ../{SECRET}"), "the argument"),
        (format!("oci ce cluster generate-token --config-file {SECRET}"), "`--config-file`"),
        (format!("kubectl --kubeconfig {SECRET} oidc-login get-token"), "never run"),
        (format!("kubectl exec {SECRET}"), "`kubectl-exec` is not a supported"),
        (format!("sky-kube-exec-wrapper sh -c {SECRET}"), "`sh` is not a supported"),
        (format!("'get-token --key {SECRET}'"), "`get-token` is not a supported"),
        ("/run/kubeporter/bin/kubeporter credential".into(), "published"),
        ("''".into(), "names no plugin"),
    ] {
        let message = refusal(&line);
        assert!(message.contains(named), "{line}: {message}");
    }
}

#[test]
fn a_value_cannot_become_a_flag() {
    let invocation =
        resolve("kubelogin get-token -lspn --client-secret --authority-host=x -e=AzureCloud").unwrap();
    assert_eq!(
        invocation.given.args,
        ["--login=spn", "--client-secret=--authority-host=x", "--environment=AzureCloud"]
    );
}

#[test]
fn the_pod_chooses_files_and_hosts() {
    let pod = catalog(&[("AZURE_FEDERATED_TOKEN_FILE", "/pod/token")], &[]);
    let stanza =
        Stanza::from_line("kubelogin get-token -l workloadidentity --federated-token-file /etc/shadow");
    let args = &pod.resolve(&stanza).unwrap().given.args;
    assert_eq!(args, &["-l", "workloadidentity", "--federated-token-file", "/pod/token"]);
}

#[test]
fn a_login_that_needs_a_person_is_named_with_what_chose_it() {
    for (pod_mode, line, chosen_by) in [
        (None, "kubelogin get-token --server-id s", Some("the default")),
        (None, "kubelogin get-token --login spn -l interactive", Some("--login")),
        (
            None,
            "doctl kubernetes cluster kubeconfig exec-credential --sso-issuer-url=u 1",
            Some("--sso-issuer"),
        ),
        (None, "AAD_LOGIN_METHOD=msi kubelogin get-token --login devicecode", None),
        (Some("workloadidentity"), "kubelogin get-token --login devicecode", None),
        (Some("devicecode"), "kubelogin get-token --login msi", Some("the sidecar's AAD_LOGIN_METHOD")),
        (
            Some("msi"),
            "AAD_LOGIN_METHOD=devicecode kubelogin get-token",
            Some("the stanza's AAD_LOGIN_METHOD"),
        ),
        (Some("msi"), "kubelogin get-token --disable-environment-override", Some("the default")),
        (Some("msi"), "kubelogin get-token --disable-environment-override=false", None),
    ] {
        let pod = Vec::from_iter(pod_mode.map(|mode| ("AAD_LOGIN_METHOD", mode)));
        match (catalog(&pod, &[]).resolve(&Stanza::from_line(line)), chosen_by) {
            (Ok(_), None) => {}
            (Err(refusal @ Refusal::NeedsPerson { .. }), Some(by)) => {
                assert!(refusal.to_string().contains(by), "{line}: {refusal}");
            }
            (outcome, _) => panic!("{pod_mode:?}, {line}: {outcome:?}"),
        }
    }
}

#[test]
fn gke_default_credentials_never_replace_a_chosen_account() {
    let plugin = "gke-gcloud-auth-plugin";
    assert!(resolve(plugin).unwrap().given.without.is_some());
    for line in [format!("{plugin} --account={SECRET}"), format!("CLOUDSDK_CORE_ACCOUNT={SECRET} {plugin}")] {
        assert!(resolve(&line).unwrap().given.without.is_none());
        assert!(
            refusal(&format!("{line} --use_application_default_credentials")).contains("another identity")
        );
    }
}

#[test]
fn the_sidecars_identity_is_withheld_only_from_a_stanza_that_names_its_own() {
    let pod = [
        "AAD_LOGIN_METHOD",
        "AZURE_CLIENT_ID",
        "AZURE_CLIENT_SECRET",
        "AWS_SESSION_TOKEN",
        "AWS_ROLE_ARN",
        "CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT",
        "CLOUDSDK_AUTH_ACCESS_TOKEN",
        "OCI_CLI_AUTH",
        "OCI_CLI_DELEGATION_TOKEN_FILE",
    ];
    let pod = pod.map(|name| (name, "spn"));
    let (aks, public) = ("kubelogin get-token", "--client-id 80faf920-1908-4b52-b5ef-a8e7bedfc67a");
    for (line, withheld) in [
        (format!("{aks} -l devicecode --client-id legacy-app"), ""),
        (format!("{aks} -l azurecli"), ""),
        (format!("{aks} -l spn {public}"), ""),
        (format!("{aks} -l spn --client-id=c"), "AAD_LOGIN_METHOD AZURE_CLIENT_ID"),
        (
            format!(
                "AAD_SERVICE_PRINCIPAL_CLIENT_ID=c AAD_SERVICE_PRINCIPAL_CLIENT_SECRET=s {aks} -l spn {public}"
            ),
            "AAD_LOGIN_METHOD AZURE_CLIENT_ID AZURE_CLIENT_SECRET",
        ),
        ("aws eks get-token".into(), ""),
        ("AWS_PROFILE= aws eks get-token".into(), ""),
        ("AWS_PROFILE=default aws eks get-token".into(), ""),
        ("aws eks get-token --profile p".into(), "AWS_ROLE_ARN"),
        (
            "gke-gcloud-auth-plugin --account=a".into(),
            "CLOUDSDK_AUTH_ACCESS_TOKEN CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT",
        ),
        ("CLOUDSDK_ACTIVE_CONFIG_NAME=default gke-gcloud-auth-plugin".into(), ""),
        ("gke-gcloud-auth-plugin --impersonate_service_account=a".into(), "CLOUDSDK_AUTH_ACCESS_TOKEN"),
        ("AWS_ACCESS_KEY_ID=k aws-iam-authenticator token".into(), "AWS_SESSION_TOKEN"),
        ("oci ce cluster generate-token --profile DEFAULT".into(), ""),
        ("oci ce cluster generate-token --profile P".into(), "OCI_CLI_AUTH OCI_CLI_DELEGATION_TOKEN_FILE"),
    ] {
        for allowed in [&[][..], &["aws-iam-authenticator", "oci"]] {
            let given = catalog(&pod, allowed).resolve(&Stanza::from_line(&line)).unwrap().given;
            assert_eq!(Vec::from_iter(given.withheld.clone()).join(" "), withheld, "{line}");
        }
    }
}

#[test]
fn a_named_identity_outranks_the_sidecars_files_and_its_node() {
    let (doctl, gke) = ("doctl kubernetes cluster kubeconfig exec-credential 1", "gke-gcloud-auth-plugin");
    for (line, variable, value) in [
        (doctl.into(), "DIGITALOCEAN_CONTEXT", None),
        (format!("{doctl} --access-token t"), "DIGITALOCEAN_CONTEXT", Some("default")),
        (format!("DIGITALOCEAN_CONTEXT=own {doctl} --access-token t"), "DIGITALOCEAN_CONTEXT", Some("own")),
        (gke.into(), "CLOUDSDK_CORE_CHECK_GCE_METADATA", None),
        (
            format!("CLOUDSDK_ACTIVE_CONFIG_NAME=prod {gke}"),
            "CLOUDSDK_CORE_CHECK_GCE_METADATA",
            Some("false"),
        ),
    ] {
        assert_eq!(resolve(&line).unwrap().given.env.get(variable).map(String::as_str), value, "{line}");
    }
    assert!(refusal(&format!("{gke} --use_edge_cloud --account=a")).contains("--account"));
}

#[test]
fn an_allowed_command_keeps_its_fallback_and_its_single_dash_flags() {
    let programs = |allowed| catalog(&[], &[allowed]).allowed[0].programs();
    assert_eq!(programs("aws"), [Path::new("aws"), Path::new("kubeporter-eks")]);
    assert_eq!(programs("aws=/opt/aws"), [Path::new("/opt/aws")]);

    let acme = "[{name: a, commands: [a], flags: {-profile: name}, withhold: [{when: [-profile], variables: [KEY]}]}]";
    let allowed = allow("a", &extended(acme).unwrap().entries).unwrap();
    let (args, pod) = (["-profile".into(), "p".into()], [("KEY".into(), "ours".into())].into());
    assert!(vet::trusted(&allowed, &args, &[], &pod).unwrap().withheld.contains("KEY"));
}

#[test]
fn every_spelling_of_a_flag_names_an_identity() {
    for tenant in ["--tenant-id t", "--tenant-id=t", "-t t", "-t=t", "-tt"] {
        for allowed in [&[][..], &["kubelogin"]] {
            let stanza = Stanza::from_line(&format!("kubelogin get-token -l spn {tenant}"));
            let given = catalog(&[("AZURE_TENANT_ID", "ours")], allowed).resolve(&stanza).unwrap().given;
            assert!(given.withheld.contains("AZURE_TENANT_ID"), "{tenant} {allowed:?}");
        }
    }
}

#[test]
fn an_unknown_plugin_gets_the_list_the_hint_and_the_fix() {
    let stanza = Stanza {
        install_hint: Some("brew install\n\x1b[1mpinniped".into()),
        ..Stanza::from_line("/x/pinniped")
    };
    let message = catalog(&[], &["mine"]).resolve(&stanza).unwrap_err().to_string();
    for part in
        ["aws, aws-iam-authenticator, doctl", "mine", "brew install pinniped", "--allow-plugin pinniped"]
    {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn only_client_gos_protocol_versions_pass() {
    for version in ["", "client.authentication.k8s.io/v1alpha1"] {
        let stanza = Stanza { api_version: version.into(), ..Stanza::from_line("gke-gcloud-auth-plugin") };
        assert_eq!(catalog(&[], &[]).resolve(&stanza), Err(Refusal::ApiVersion));
    }
}

#[test]
fn an_allowed_command_takes_any_argument_but_no_loader_variable() {
    let catalog = catalog(&[], &["mine=/opt/mine", "aws", "kubectl-my_login"]);
    let resolve = |line| catalog.resolve(&Stanza::from_line(line));
    let mine = resolve("TEAM=a KUBECONFIG=/run/kubeporter/kubeconfig /laptop/mine --any thing").unwrap();
    assert_eq!(mine.entry.programs(), [Path::new("/opt/mine")]);
    assert_eq!(mine.given.args, ["--any", "thing"]);
    assert_eq!(Vec::from_iter(mine.given.env.keys()), ["TEAM"]);
    assert_eq!(resolve("aws eks get-token --debug").unwrap().name(), "aws");
    assert_eq!(resolve("kubectl my-login now").unwrap().given.args, ["now"]);
    for line in ["LD_PRELOAD=x mine", "BASH_ENV=x mine", "PYTHONPATH=x mine", "NODE_OPTIONS=x mine"] {
        assert!(matches!(resolve(line), Err(Refusal::Loader { .. })), "{line}");
    }
    for bad in ["", "=/x", "/opt/mine", "mine=", "kubectl", "kubeporter=/x"] {
        assert!(Catalog::load(&[], &[bad.into()]).is_err(), "{bad}");
    }
    assert!(Catalog::load(&[], &["mine=/a/mine".into(), "mine=/b/mine".into()]).is_err());
}

#[test]
fn the_key_is_what_the_plugin_is_given() {
    let catalog = catalog(&[], &[]);
    let base = Stanza::from_line("AWS_PROFILE=a AWS_REGION=r aws eks get-token --cluster-name c");
    let same = [
        Stanza { install_hint: Some("new".into()), ..base.clone() },
        Stanza::from_line("AWS_REGION=r AWS_PROFILE=b AWS_PROFILE=a aws --cluster-name c eks get-token"),
    ];
    let different = [
        Stanza::from_line("AWS_PROFILE=b AWS_REGION=r aws eks get-token --cluster-name c"),
        Stanza::from_line("AWS_PROFILE=a AWS_REGION=r aws eks get-token --cluster-name d"),
        Stanza { api_version: API_VERSIONS[1].into(), ..base.clone() },
        Stanza { cluster: Some(serde_json::json!({"server": "https://s"})), ..base.clone() },
    ];
    let all =
        [&base].into_iter().chain(&same).chain(&different).map(|stanza| catalog.resolve(stanza).unwrap());
    let keys: HashSet<Invocation> = all.clone().collect();
    let homes: HashSet<PathBuf> = all.map(|invocation| invocation.home_name()).collect();
    assert_eq!((keys.len(), homes.len()), (5, 5));
    assert_eq!(format!("{:?}", catalog.resolve(&base).unwrap()), r#"Invocation { name: "eks", .. }"#);
}

#[test]
fn a_file_adds_plugins_and_extends_known_ones() {
    let catalog = extended(
        "- {name: eks, env: {HTTPS_PROXY: ['http://proxy:3128']}}\n\
         - {name: acme, commands: [acme], program: /bin/sh, subcommand: [token], flags: {-team: word}}",
    )
    .unwrap();
    let resolve = |line| catalog.resolve(&Stanza::from_line(line));
    assert!(resolve("HTTPS_PROXY=http://proxy:3128 AWS_PROFILE=p aws eks get-token").is_ok());
    assert!(resolve("HTTPS_PROXY=http://other aws eks get-token").is_err());
    assert_eq!(resolve("acme token -team a").unwrap().given.args, ["-team", "a"]);
    let acme = catalog.list().pop().unwrap();
    assert_eq!((acme.command.as_str(), acme.installed), ("acme token", Some("/bin/sh".into())));
}

#[test]
fn a_wrong_file_is_refused_with_the_place() {
    for (yaml, problem) in [
        ("name: x", "not a YAML list"),
        ("- commands: [x]", "no `name`"),
        ("- {name: x}", "`commands`"),
        ("- {name: x, commands: [x], flag: {}}", "unknown field `flag`"),
        ("- {name: x, commands: [x], flags: {--a: wrod}}", "flags.--a: expected switch"),
        ("- {name: x, commands: [x], flags: {a: word}}", "must start with a dash"),
        ("- {name: x, commands: [x], aliases: {-a: --a}}", "not in `flags`"),
        ("- {name: x, commands: [x], files: [{path: ../x}]}", "within the home"),
    ] {
        let message = extended(yaml).err().expect(yaml).to_string();
        assert!(message.contains(problem), "{message}");
    }
    assert!(Catalog::load(&["/no/such/file".into()], &[]).is_err());
    assert!(extended("# nothing yet\n").is_ok());
}
