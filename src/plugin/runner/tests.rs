use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::SystemTime;

use futures_util::future::join_all;
use secrecy::ExposeSecret;
use tempfile::TempDir;

use super::*;
use crate::plugin::{Catalog, Stanza};

const PATIENCE: Duration = Duration::from_secs(60);
/// Starts a child that outlives the script, and notes both process ids.
const WITH_CHILD: &str = r#"sleep 600 & echo $$ $! > "$POD/pids.new"; mv "$POD/pids.new" "$POD/pids""#;

/// A pod's files and variables. Its plugins are shell scripts, in which `reply TOKEN` prints a credential.
struct Pod {
    root: TempDir,
    variables: Variables,
    timeout: Duration,
}

impl Pod {
    fn new() -> Self {
        let mut pod = Pod { root: TempDir::new().unwrap(), variables: Variables::new(), timeout: PATIENCE };
        for (name, path) in [("POD", ""), ("HOME", "home"), ("PATH", "bin")] {
            pod.set(name, &pod.path(path).to_string_lossy());
        }
        pod
    }

    fn set(&mut self, name: &str, value: &str) {
        self.variables.insert(name.into(), value.into());
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn write(&self, path: &str, content: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn install(&self, name: &str, script: &str) {
        let reply = r#"{"kind":"ExecCredential","apiVersion":"client.authentication.k8s.io/v1","status":{"token":"%s"}}"#;
        self.write(
            "script",
            &format!("#!/bin/sh\nPATH=/usr/bin:/bin\nreply() {{ printf '{reply}' \"$*\"; }}\n{script}\n"),
        );
        // Written by another process: a file that this one has open while a parallel test forks cannot be run.
        let mut install = std::process::Command::new("install");
        assert!(
            install
                .arg("-D")
                .arg(self.path("script"))
                .arg(self.path("bin").join(name))
                .status()
                .unwrap()
                .success()
        );
    }

    fn runner(&self) -> Runner {
        Runner::in_pod(self.path("homes"), self.timeout, self.variables.clone())
    }

    async fn token(&self, line: &str) -> String {
        self.runner().run(&invocation(line), None).await.unwrap().token.unwrap().expose_secret().into()
    }

    async fn error(&self, line: &str) -> String {
        self.runner().run(&invocation(line), None).await.unwrap_err().to_string()
    }

    async fn assert_all_gone(&self) {
        for pid in fs::read_to_string(self.path("pids")).unwrap().split_whitespace() {
            until(|| {
                fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
            })
            .await;
        }
    }
}

fn resolve(stanza: &Stanza) -> Invocation {
    Catalog::load(&[], &["mine".into(), "other".into()]).unwrap().resolve(stanza).unwrap()
}

fn invocation(line: &str) -> Invocation {
    resolve(&Stanza::from_line(line))
}

async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.unwrap();
}

#[tokio::test]
async fn a_plugin_gets_exec_info_both_sets_of_variables_and_no_stdin() {
    let mut pod = Pod::new();
    pod.set("FROM_POD", "pod");
    pod.set("FROM_BOTH", "pod");
    pod.install(
        "mine",
        r#"echo "$KUBERNETES_EXEC_INFO" > "$POD/info"; reply "$FROM_POD $FROM_BOTH $1 [$(cat)]""#,
    );
    let cluster = Some(serde_json::json!({"server": "https://s"}));
    let stanza = Stanza { cluster, ..Stanza::from_line("FROM_BOTH=stanza KUBERNETES_EXEC_INFO=x mine arg") };
    let reply = pod.runner().run(&resolve(&stanza), None).await.unwrap();
    assert_eq!(reply.token.unwrap().expose_secret(), "pod stanza arg []");
    assert_eq!(
        fs::read_to_string(pod.path("info")).unwrap().trim(),
        r#"{"kind":"ExecCredential","apiVersion":"client.authentication.k8s.io/v1","spec":{"cluster":{"server":"https://s"},"interactive":false}}"#
    );
}

#[tokio::test]
async fn the_catalogs_default_variables_yield_to_the_pods() {
    let mut pod = Pod::new();
    pod.install("tsh", "reply $TELEPORT_TOOLS_VERSION");
    assert_eq!(pod.token("tsh kube credentials").await, "off");
    pod.set("TELEPORT_TOOLS_VERSION", "18.0.0");
    assert_eq!(pod.token("tsh kube credentials").await, "18.0.0");
}

#[tokio::test]
async fn the_program_is_looked_up_on_each_run() {
    let pod = Pod::new();
    let gke = "gke-gcloud-auth-plugin";
    let stanza = Stanza { install_hint: Some("ask gcloud".into()), ..Stanza::from_line(gke) };
    let missing = pod.runner().run(&resolve(&stanza), None).await.unwrap_err().to_string();
    assert!(missing.contains("not installed") && missing.contains("ask gcloud"), "{missing}");
    assert!(!pod.path("homes").exists());

    pod.install(gke, r#"reply "[$*]""#);
    assert_eq!(pod.token(gke).await, "[--use_application_default_credentials]");
    pod.install("gcloud", "");
    assert_eq!(pod.token(gke).await, "[]");

    pod.install("kubeporter-eks", r#"reply bundled "$@""#);
    assert_eq!(pod.token("aws --region r eks get-token").await, "bundled eks get-token --region r");
    pod.install("aws", "reply vendor");
    assert_eq!(pod.token("aws --region r eks get-token").await, "vendor");
}

#[tokio::test]
async fn the_process_group_is_killed_however_the_run_ends() {
    for (script, timeout, outcome) in [
        ("reply done", PATIENCE, "Ok("),
        ("reply Password:", PATIENCE, "Ok("),
        ("echo Password:; wait", PATIENCE, "NeedsPerson"),
        ("exit 3", PATIENCE, "Failed"),
        ("wait", Duration::from_secs(3), "TimedOut"),
        ("yes", PATIENCE, "TooMuchOutput"),
        ("yes >&2", PATIENCE, "TooMuchOutput"),
        ("printf 'Please visit the ' >&2; sleep 0.1; echo following URL >&2; wait", PATIENCE, "NeedsPerson"),
    ] {
        let pod = Pod { timeout, ..Pod::new() };
        pod.install("kubectl-oidc_login", &format!("{WITH_CHILD}; {script}"));
        let result = pod.runner().run(&invocation("kubectl oidc-login get-token"), None).await;
        assert!(format!("{result:?}").contains(outcome), "{script}: {result:?}");
        pod.assert_all_gone().await;
    }
}

#[tokio::test]
async fn dropping_the_run_kills_the_process_group() {
    let pod = Pod::new();
    pod.install("mine", &format!("{WITH_CHILD}; wait"));
    let (runner, invocation) = (pod.runner(), invocation("mine"));
    let run = tokio::spawn(async move { runner.run(&invocation, None).await });
    until(|| pod.path("pids").exists()).await;
    run.abort();
    pod.assert_all_gone().await;
}

#[tokio::test]
async fn hung_plugins_are_capped_and_leave_room_for_others() {
    let pod = Pod { timeout: PATIENCE * 10, ..Pod::new() };
    pod.write("started", "");
    pod.install("mine", r#"echo >> "$POD/started"; exec sleep 600"#);
    pod.install("other", "reply served");
    let runner = pod.runner();
    let hung: Vec<_> = (0..MAX_RUNNING * 2).map(|user| invocation(&format!("mine {user}"))).collect();
    let started = || fs::read(pod.path("started")).unwrap().len();
    let other = async {
        until(|| started() >= MAX_RUNNING_PER_PLUGIN).await;
        runner.run(&invocation("other"), None).await
    };
    tokio::select! {
        _ = join_all(hung.iter().map(|invocation| runner.run(invocation, None))) => panic!("the hung plugins ended first"),
        reply = other => assert_eq!(reply.unwrap().token.unwrap().expose_secret(), "served"),
    }
    assert_eq!(started(), MAX_RUNNING_PER_PLUGIN);
}

#[tokio::test]
async fn each_user_has_its_own_lasting_cache_wherever_the_plugin_keeps_it() {
    for cache in [
        "$HOME/token",
        "$HOME/.mine/token",
        "$HOME/.mine/cache/token",
        "$(dirname $KUBECONFIG)/token",
        "${XDG_CACHE_HOME:-$HOME/.cache}/token",
        "$TMPDIR/token",
    ] {
        let mut pod = Pod::new();
        pod.write("home/.mine/settings", "mounted");
        pod.write("home/.mine/cache/token", "someone else's");
        pod.set("XDG_CACHE_HOME", &pod.path("shared").to_string_lossy());
        pod.set("KUBECONFIG", &pod.path("kubeconfig").to_string_lossy());
        let fill = r#"mkdir -p "$(dirname "$f")"; echo "$WHO $(cat ~/.mine/settings) $$" > "$f""#;
        pod.install("mine", &format!(r#"f="{cache}"; [ -f "$f" ] || {{ {fill}; }}; reply "$(cat "$f")""#));
        let (a, b) = (pod.token("WHO=a mine").await, pod.token("WHO=b mine").await);
        assert!(a.starts_with("a mounted") && b.starts_with("b mounted"), "{cache}: {a}, {b}");
        assert_eq!(pod.token("WHO=a mine").await, a, "{cache}");
    }
}

#[tokio::test]
async fn no_plugin_is_led_to_the_published_kubeconfig() {
    let mut pod = Pod::new();
    pod.write("home/.kube/config", "published");
    let published = pod.path("home/.kube/config").display().to_string();
    pod.set("KUBECONFIG", &published);
    pod.install("mine", r#"reply $(cat "$KUBECONFIG" ~/.kube/config)"#);
    assert_eq!(
        pod.token(&format!("KUBECONFIG={published} mine")).await,
        ["apiVersion: v1 kind: Config"; 2].join(" ")
    );
    assert_eq!(fs::read_to_string(published).unwrap(), "published");
}

#[tokio::test]
async fn mounted_files_are_private_writable_copies_that_follow_the_mount() {
    let mut pod = Pod::new();
    pod.write("secret/..1/keys", "first");
    pod.write("secret/..2/keys", "second");
    symlink("..1", pod.path("secret/..data")).unwrap();
    symlink("..data/keys", pod.path("secret/keys")).unwrap();
    pod.set("TELEPORT_HOME", &pod.path("secret").to_string_lossy());
    pod.install("tsh", r#"cd "$TELEPORT_HOME"; printf + >> keys; reply "$(ls -A) $(cat keys)""#);
    let line = "tsh kube credentials --kube-cluster=a";
    assert_eq!(pod.token(line).await, "keys first+");
    assert_eq!(pod.token(line).await, "keys first++");
    assert_eq!(pod.token("tsh kube credentials --kube-cluster=b").await, "keys first+");

    fs::remove_file(pod.path("secret/..data")).unwrap();
    symlink("..2", pod.path("secret/..data")).unwrap();
    assert_eq!(pod.token(line).await, "keys second+");
    assert_eq!(fs::metadata(pod.path("homes")).unwrap().permissions().mode() & 0o777, 0o700);
}

#[tokio::test]
async fn homes_unused_for_long_are_removed() {
    let pod = Pod::new();
    pod.install("mine", r#"reply "$HOME""#);
    let (old, recent) =
        (PathBuf::from(pod.token("mine old").await), PathBuf::from(pod.token("mine recent").await));
    fs::File::open(old.join(".kubeporter-stamp")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    pod.token("mine new").await;
    assert_eq!((old.exists(), recent.exists()), (false, true));
}

#[tokio::test]
async fn an_error_has_the_plugins_words_and_the_fix_but_no_value() {
    let mut pod = Pod::new();
    pod.write("home/.aws/credentials", "[default]\naws_secret_access_key = hunter-file\n");
    pod.write("identity", "hunter-named-file\n");
    pod.set("AWS_WEB_IDENTITY_TOKEN_FILE", &pod.path("identity").to_string_lossy());
    pod.set("AWS_SESSION_TOKEN", "hunter-pod");
    let leak = r#"echo hunter-stdout; {
        echo hunter-stdout "$@" $AWS_PROFILE $AWS_SESSION_TOKEN; cat ~/.aws/credentials $AWS_WEB_IDENTITY_TOKEN_FILE
        printf '\033[1mUnable to locate credentials\n'; } >&2"#;
    for (status, cause) in [(255, "IRSA"), (0, "not JSON")] {
        pod.install("aws", &format!("{leak}; exit {status}"));
        let message = pod
            .error("AWS_PROFILE=hunter-env aws eks get-token --cluster-name hunter-arg --role=hunter-r")
            .await;
        assert!(message.contains(cause) && message.ends_with("Unable to locate credentials"), "{message}");
        assert!(!message.contains("hunter") && !message.contains(char::is_control), "{message}");
    }
}

#[tokio::test]
async fn an_allowed_plugin_gives_away_nothing_of_its_home() {
    let pod = Pod::new();
    pod.write("home/.acme/password", "hunter-linked\n");
    pod.install("mine", "set -x; PASSWORD=$(cat ~/.acme/password); exit 1");
    let message = pod.error("mine").await;
    assert!(message.contains("PASSWORD=***") && !message.contains("hunter"), "{message}");
}

#[tokio::test]
async fn an_error_shows_no_value_of_any_format_nor_a_cached_or_earlier_token() {
    let pod = Pod::new();
    let settings = [
        r#"{"auth":{"secret":"hunter1"}}"#,
        r#"{"keys":["hunter2"]}"#,
        "password: hunter3 # rejected",
        "machine idp login bob password hunter4",
        "url: https://bob:hunter5@idp/x",
        "<password>hunter6</password>",
    ];
    pod.write("home/.acme", &settings.join("\n"));
    let said = "password rejected: hunter1 hunter2 hunter3 hunter4 hunter5 (hunter6) hunter7, hunter8.";
    pod.install("mine", &format!("mkdir ~/.cache; echo hunter7 > ~/.cache/token; echo '{said}' >&2; exit 1"));
    let message =
        pod.runner().run(&invocation("mine"), Some("hunter8".into())).await.unwrap_err().to_string();
    assert!(message.contains("password rejected: *** *** *** *** *** (***) ***, ***."), "{message}");
}

#[tokio::test]
async fn an_allowed_plugin_follows_a_file_that_it_has_replaced() {
    let pod = Pod::new();
    pod.install("mine", r#"sed -i s/x/x/ ~/user; reply "$(cat ~/user)""#);
    for user in ["alice", "bob"] {
        pod.write("home/user", user);
        assert_eq!(pod.token("mine").await, user);
    }
}

#[tokio::test]
async fn users_do_not_meet_in_a_file_that_the_pod_has_lost() {
    let pod = Pod::new();
    pod.write("home/session", "shared");
    pod.install("mine", r#"[ -s ~/session ] || echo "$1" > ~/session; reply "$(cat ~/session)""#);
    let tokens = async || [pod.token("mine alice").await, pod.token("mine bob").await];
    assert_eq!(tokens().await, ["shared", "shared"]);
    fs::remove_file(pod.path("home/session")).unwrap();
    assert_eq!(tokens().await, ["alice", "bob"]);
}

#[tokio::test]
async fn an_error_does_not_quote_a_file_that_was_replaced_during_the_run() {
    let pod = Pod::new();
    pod.write("home/key", "hunter-old");
    pod.install("mine", r#"cat ~/key >&2; echo new > "$POD/next"; mv "$POD/next" "$POD/home/key"; exit 1"#);
    let message = pod.error("mine").await;
    assert!(message.contains("changed during the run") && !message.contains("hunter"), "{message}");
}
