//! When plugins run, and what callers get meanwhile. The schedule itself is tested on a paused clock.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use crate::common::{assert_says, at_once, cold, entry, nowhere, refusal, with_user};
use crate::support::{Plugin, Run, Sidecar, eventually};

/// Its tokens are `t1`, `t2` and so on.
fn numbered(seconds: i32, before: &str) -> Plugin {
    let reply = format!(r#"reply "{{\"token\":\"t$RUN\",\"expirationTimestamp\":\"$(after {seconds})\"}}""#);
    Plugin::script(&format!("{before}\n{reply}"))
}

#[test]
fn two_second_tokens_are_never_served_expired() {
    let plugin = numbered(2, "");
    let sidecar = cold(&plugin);
    let ask = || {
        let asked = Timestamp::now();
        let answer = sidecar.get("/v1/token?context=test").ok();
        assert!(answer["expirationTimestamp"].as_str().unwrap().parse::<Timestamp>().unwrap() > asked);
    };
    while plugin.runs() < 5 {
        ask();
        sleep(Duration::from_millis(10));
    }
    // Stopped, it renews nothing, as on a machine that sleeps.
    sidecar.signal(rustix::process::Signal::STOP);
    sleep(Duration::from_secs(3));
    sidecar.signal(rustix::process::Signal::CONT);
    ask();
}

#[test]
fn a_hundred_callers_share_one_run_and_so_do_twenty_reports_of_a_refusal() {
    let plugin = numbered(900, "sleep 1");
    let sidecar = cold(&plugin);
    assert_eq!(plugin.runs(), 0);
    assert_eq!(at_once(100, || sidecar.token("test")), ["t1"; 100]);
    let refresh = || sidecar.post("/v1/refresh?context=test").ok()["status"]["token"].clone();
    assert_eq!(at_once(20, refresh), ["t2"; 20]);
    assert_eq!((sidecar.token("test"), plugin.runs()), ("t2".into(), 2));
    assert_eq!(sidecar.get("/v1/refresh").error(405), "use POST");
}

#[test]
fn an_expiry_in_the_past_names_clock_skew_and_bounds_the_runs() {
    let plugin = numbered(-60, "");
    let (sidecar, start) = (cold(&plugin), Instant::now());
    for _ in 0..200 {
        assert_says(&refusal(&sidecar, "test", 502), &["\"test\"", "clock skew"]);
    }
    assert!(plugin.runs() as u64 <= start.elapsed().as_secs() + 1, "{} runs", plugin.runs());
}

#[test]
fn a_credential_with_no_expiry_is_given_a_short_one() {
    let plugin = Plugin::script(r#"reply '{"token":"t","expirationTimestamp":"0001-01-01T00:00:00Z"}'"#);
    let sidecar = cold(&plugin);
    for context in ["test", "other"] {
        let asked = Timestamp::now();
        let answer = sidecar.get(&format!("/v1/token?context={context}")).ok();
        let expires: Timestamp = answer["expirationTimestamp"].as_str().unwrap().parse().unwrap();
        assert!(asked < expires && expires <= Timestamp::now() + Duration::from_secs(60));
    }
}

#[test]
fn a_failing_plugin_is_explained_and_a_valid_credential_outlasts_it() {
    let plugin = numbered(900, r#"if [ -e "$DIR/down" ]; then echo 'the provider is down' >&2; exit 3; fi"#);
    fs::write(plugin.file("down"), "").unwrap();
    let sidecar = cold(&plugin);
    let message = sidecar.cli(&["token", "--context=test"]).fails();
    assert_says(&message, &["context \"test\"", &plugin.name, "the provider is down"]);
    assert_eq!(sidecar.token("other"), "other");

    fs::remove_file(plugin.file("down")).unwrap();
    eventually("recovery", || sidecar.get("/v1/token?context=test").status == 200);
    let token = sidecar.token("test");
    fs::write(plugin.file("down"), "").unwrap();
    sidecar.post("/v1/refresh?context=test").error(502);
    assert_eq!(sidecar.token("test"), token);
    let listed = entry(&sidecar.get("/v1/contexts").ok(), "test");
    assert_eq!(listed["state"], "ready");
    assert_says(listed["lastError"].as_str().unwrap(), &["the provider is down"]);
}

#[test]
fn a_hung_plugin_and_its_child_are_ended_while_other_contexts_are_served() {
    let plugin = Plugin::script(r#"cat; sleep 600 & [ "$RUN" != 1 ] || echo $$ $! >"$DIR/pids"; wait"#);
    let config = with_user(plugin.user()).context("other", nowhere(), json!({"token": "other"}));
    let sidecar =
        Sidecar::builder().kubeconfig(&config).plugin(&plugin).args(["--plugin-timeout=3s"]).start();
    eventually("the plugin's start", || plugin.file("pids").exists());
    assert_eq!(sidecar.token("other"), "other");
    assert_says(&refusal(&sidecar, "test", 502), &["timed out", "--plugin-timeout"]);
    for pid in fs::read_to_string(plugin.file("pids")).unwrap().split_whitespace() {
        let state = || fs::read_to_string(format!("/proc/{pid}/stat"));
        eventually("its end", || !state().is_ok_and(|state| !state.contains(") Z ")));
    }
    // The sidecar is about to be killed, and must leave no later run behind.
    plugin.set_script("exit 1");
    eventually("a quick failure", || !refusal(&sidecar, "test", 502).contains("timed out"));
}

#[test]
fn a_v1_stanza_needs_no_interactive_mode_and_is_not_interactive() {
    let plugin = numbered(900, r#"echo "$KUBERNETES_EXEC_INFO" >"$DIR/info""#);
    let mut user = plugin.user();
    user["exec"].as_object_mut().unwrap().remove("interactiveMode");
    (user["exec"]["args"], user["exec"]["env"]) = (json!(null), json!(null));
    let sidecar = Sidecar::builder().kubeconfig(&with_user(user)).plugin(&plugin).start();
    assert_eq!(sidecar.token("test"), "t1");
    assert_says(&fs::read_to_string(plugin.file("info")).unwrap(), &[r#""interactive":false"#]);
}

#[test]
fn an_edit_keeps_the_credential_unless_it_changes_what_the_plugin_is_given() {
    let plugin = numbered(900, "");
    let sidecar = Sidecar::builder().kubeconfig(&with_user(plugin.user())).plugin(&plugin).start();
    assert_eq!(sidecar.token("test"), "t1");
    sidecar.reload(&with_user(plugin.user()).namespace("moved").context("new", nowhere(), plugin.user()));
    assert_eq!([sidecar.token("test"), sidecar.token("new")], ["t1", "t1"]);
    let mut user = plugin.user();
    user["exec"]["args"] = json!(["--other"]);
    sidecar.reload(&with_user(user));
    assert_eq!(sidecar.token("test"), "t2");
}

#[test]
fn a_token_file_follows_its_context_and_is_removed_when_there_is_no_valid_token() {
    let plugin = numbered(2, "");
    let config =
        with_user(plugin.user()).context("acting", nowhere(), json!({"token": "strong", "as": "weak"}));
    let builder = Sidecar::builder().kubeconfig(&config).plugin(&plugin);
    let sidecar = builder.args(["--token-file=current,acting=acting,unknown=unknown"]).start();
    let read = |name| fs::read_to_string(sidecar.dir().join("tokens").join(name)).ok();
    eventually("a renewed token", || read("current").is_some_and(|token| token != "t1"));
    plugin.set_script("exit 1");
    eventually("its removal", || read("current").is_none());
    assert_eq!([read("acting"), read("unknown")], [None, None]);
    assert_says(&sidecar.log(), &["stronger identity", "there is no context"]);
    sidecar.reload(&crate::common::with_token("static"));
    eventually("the new identity", || read("current").is_some_and(|token| token == "static"));
}

#[test]
fn a_token_file_does_not_hurry_a_failing_plugin() {
    let (plugin, start) = (Plugin::script("exit 1"), Instant::now());
    let builder = Sidecar::builder().kubeconfig(&with_user(plugin.user())).plugin(&plugin);
    let _sidecar = builder.args(["--token-file=current"]).start();
    eventually("three retries", || plugin.runs() >= 4);
    assert!(start.elapsed() >= Duration::from_secs(1 + 2 + 4), "{:?}", start.elapsed());
}
