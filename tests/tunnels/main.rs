//! Tunnels, from the real sidecar to real pods.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod bytes;
mod common;
mod ends;
mod forwards;
mod front;
mod gateway;
mod limits;
mod network;
mod pool;
mod port_forward;
mod ssh;
mod targets;
mod transports;
