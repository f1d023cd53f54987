//! kubeporter: a Kubernetes sidecar that serves fresh credentials and port-forward tunnels over a unix socket.
//!
//! The product is the binary and its socket API; this library is not a stable interface.
//! ARCHITECTURE.md says how the modules fit together.

pub mod api;
pub mod atomic_file;
pub mod blocking;
pub mod cli;
pub mod client;
pub mod cluster;
pub mod credential;
pub mod drain;
pub mod kubeconfig;
pub mod metrics;
pub mod plugin;
pub mod proxy;
pub mod publish;
pub mod server;
pub mod sidecar;
pub mod socket;
pub mod spdy;
pub mod text;
pub mod tunnel;
pub mod volume;
pub mod x509;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(0x6b75_6265);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
