//! The binaries that `install-crate` got from `cargo install` do the main job outside the checkout.

use tempfile::TempDir;

use crate::pod::WHOAMI;
use crate::support::{Cluster, Run, clean_command, repository};

fn assert_does_the_main_job(source: &str) {
    let (cluster, home) = (Cluster::main(), TempDir::new().unwrap());
    let (binary, dir) = (home.path().join("kubeporter"), home.path().join("run"));
    let installed = repository().join("target/installed").join(source).join("bin/kubeporter");
    assert!(installed.exists(), "{installed:?} is missing: run tests/deploy/install-crate");
    clean_command("cp").arg(installed).arg(&binary).ok();
    let kubeporter = |arguments: &str| {
        let mut command = clean_command(&binary);
        command.current_dir(home.path()).env("KUBEPORTER_DIR", &dir).args(arguments.split(' '));
        command
    };

    let _sidecar = kubeporter("serve --kubeconfig").arg(cluster.file("token.yaml")).start();
    kubeporter("wait").ok();
    assert_eq!(kubeporter("token").ok(), cluster.read("token"));
    assert_eq!(cluster.kubectl_with(&dir.join("kubeconfig")).args(WHOAMI.split(' ')).ok(), "token-admin");
    assert_eq!(kubeporter("connect box hostname").ok(), "box");
}

#[test]
#[ignore = "needs the test cluster"]
fn from_a_git_url() {
    assert_does_the_main_job("git");
}

#[test]
#[ignore = "needs the test cluster"]
fn from_the_packaged_crate() {
    assert_does_the_main_job("package");
}
