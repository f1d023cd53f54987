//! Kubeconfigs for tests that need no cluster, and questions for the sidecar.

use std::process::Command;
use std::thread;

use serde_json::{Value, json};

use crate::support::{Kubeconfig, Plugin, Sidecar, encode};

/// A `cluster` entry for tests that never connect.
pub fn nowhere() -> Value {
    json!({"server": "https://127.0.0.1:1"})
}

/// One context, `test`, with this user.
pub fn with_user(user: Value) -> Kubeconfig {
    Kubeconfig::new().context("test", nowhere(), user)
}

pub fn with_token(token: &str) -> Kubeconfig {
    with_user(json!({"token": token}))
}

/// A sidecar whose context `test` uses `plugin`. The current context is another, so nothing has run yet.
pub fn cold(plugin: &Plugin) -> Sidecar {
    let config = Kubeconfig::new().context("other", nowhere(), json!({"token": "other"}));
    Sidecar::builder().kubeconfig(&config.context("test", nowhere(), plugin.user())).plugin(plugin).start()
}

/// The entry of one context in a report that lists them.
#[track_caller]
pub fn entry(report: &Value, context: &str) -> Value {
    report["contexts"].as_array().unwrap().iter().find(|it| it["name"] == context).unwrap().clone()
}

/// The message with which `/v1/token` must refuse a context.
#[track_caller]
pub fn refusal(sidecar: &Sidecar, context: &str, status: u16) -> String {
    sidecar.get(&format!("/v1/token?context={}", encode(context))).error(status)
}

/// `kubeporter check` on the sidecar's kubeconfig, in a directory that no sidecar serves.
pub fn check(sidecar: &Sidecar) -> Command {
    let mut command = sidecar.cli(&["check"]);
    command.env("KUBEPORTER_DIR", sidecar.path("check")).env("KUBECONFIG", sidecar.source());
    command
}

/// The results of `count` calls that run at the same time.
pub fn at_once<T: Send>(count: usize, call: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let calls: Vec<_> = (0..count).map(|_| scope.spawn(&call)).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    })
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
