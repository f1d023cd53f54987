//! Where the programs are: ours, and those that `tests/cluster/install` provides.

use std::env::var_os;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The binary under test: the one that cargo just built, unless `TEST_BINARY` names another.
pub fn kubeporter() -> PathBuf {
    var_os("TEST_BINARY").map_or_else(|| env!("CARGO_BIN_EXE_kubeporter").into(), PathBuf::from)
}

/// The installed tools: `bin/`, `venv/`, `skypilot/` and `kubernetes-VERSION/`.
pub fn tools() -> PathBuf {
    var_os("TEST_TOOLS").expect("run this test with `make test` or `tests/cluster/cluster run`").into()
}

/// A `PATH` with the system's programs, after the installed tools when there are any.
pub fn search_path() -> String {
    let installed = std::env::var("TEST_TOOLS").map(|tools| format!("{tools}/bin:")).unwrap_or_default();
    format!("{installed}/usr/sbin:/usr/bin:/sbin:/bin")
}

/// A command whose environment is [`search_path`] and nothing else.
pub fn clean_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", search_path());
    command
}

/// Unbuffered Python, with the Kubernetes client.
pub fn python() -> Command {
    let mut command = clean_command(tools().join("venv/bin/python"));
    command.arg("-uB");
    command
}
