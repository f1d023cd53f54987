//! The catalog, the bundled EKS plugin and the vendors' real plugins, under the real sidecar.
//!
//! Cloud plugins run only in the test cluster's network, which has no route out, with made-up keys,
//! metadata look-ups off and every endpoint on loopback.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod aks;
mod aws;
mod catalog;
mod eks;
mod endpoint;
mod gke;
mod pod;
