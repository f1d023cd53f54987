//! The harness that every suite shares: the test clusters, the real sidecar, plugins and network faults.
//!
//! A suite takes it in with `#[path = "../support/mod.rs"] mod support;`. Everything here blocks, gives
//! up after [`PATIENCE`], panics with what it saw, and cleans up when dropped.

#![allow(dead_code, unused_imports, reason = "each suite uses its own part of the harness")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod cluster;
mod command;
mod http;
mod kubeconfig;
mod namespace;
mod plugin;
mod relay;
mod scratch;
mod sidecar;
mod tools;
mod tunnel;
mod wait;

pub use cluster::{Cluster, port};
pub use command::{Finished, Process, Run};
pub use http::{Response, encode};
pub use kubeconfig::Kubeconfig;
pub use namespace::{Namespace, box_pod};
pub use plugin::Plugin;
pub use relay::Relay;
pub use scratch::{free_port, random_bytes, sha256, unique, write_atomically, write_executable};
pub use sidecar::{Sidecar, SidecarBuilder};
pub use tools::{clean_command, kubeporter, python, repository, search_path, tools};
pub use tunnel::Tunnel;
pub use wait::{PATIENCE, eventually, eventually_some, within};
