//! Kubeconfigs and credentials, through the real sidecar. Real kubectl is the oracle for what a file means.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod common;
mod oracle;

mod expiry;
mod formats;
mod limits;
mod policy;
mod published;
mod refresh;
mod reports;
mod secrets;
mod transport;
mod users;
mod watching;
