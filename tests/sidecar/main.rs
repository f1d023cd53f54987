//! The process itself: starting, stopping, its callers, its logs, and the documents that describe it.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod callers;
mod documents;
mod lifecycle;
mod observing;
mod openapi;
#[path = "../support/mod.rs"]
mod support;
mod variables;

use serde_json::json;
use support::Kubeconfig;

/// A context whose token is `plain`, and whose server is never called.
fn offline() -> Kubeconfig {
    Kubeconfig::new().context("test", json!({ "server": "https://127.0.0.1:1" }), json!({ "token": "plain" }))
}
