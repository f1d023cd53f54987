//! The shipped image and manifests, in real pods. `tests/image/build` must have run first.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod access;
mod image;
mod installed;
mod lifecycle;
mod main_job;
mod own_cluster;
mod packaging;
mod plugins;
mod pod;
mod resources;
mod shipped;
mod skypilot;
mod slim;
