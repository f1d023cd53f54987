//! Throwaway names, ports, files and bytes.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use aws_lc_rs::digest::{SHA256, digest};

use super::Run;

/// A DNS label that no other test uses.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:08x}", fastrand::u32(..))
}

/// A free loopback port below the range of outgoing connections, so that none of those takes it.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(12_000..32_000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// The same bytes for the same seed.
pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// In hexadecimal, as `sha256sum` prints it.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

/// Replaces the file by a rename, so that no reader sees half of it.
pub fn write_atomically(path: &Path, content: impl AsRef<[u8]>) {
    let staged = path.with_file_name(unique(".staged"));
    std::fs::write(&staged, content).unwrap();
    std::fs::rename(staged, path).unwrap();
}

/// Writes through another process. A descriptor opened here could leak into another test's fork, and
/// running the file would then fail with "text file busy".
pub fn write_executable(path: &Path, content: &str) {
    Command::new("install").args(["-D", "/dev/stdin"]).arg(path).run_with(content).ok();
}
