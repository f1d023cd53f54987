//! The images and manifests as shipped. Only the example controller's image is replaced.

use std::path::{Path, PathBuf};
use std::sync::Once;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Cluster, Namespace, Run, clean_command, repository};

pub const IMAGE: &str = concat!("kubeporter:", env!("CARGO_PKG_VERSION"));
pub const CONTROLLER_IMAGE: &str = "localhost/controller:1";
const EXAMPLE_IMAGE: &str = "docker.io/library/busybox:1.37.0";

pub fn archive(name: &str) -> PathBuf {
    let archive = repository().join(format!("target/images/{name}.tar"));
    assert!(archive.exists(), "{archive:?} is missing: run tests/image/build");
    archive
}

/// A namespace that enforces this Pod Security level, in a cluster that has the images.
pub fn namespace_at(level: &str) -> Namespace {
    static LOAD: Once = Once::new();
    let cluster = Cluster::main();
    LOAD.call_once(|| {
        for name in ["default", "slim", "custom", "controller"] {
            cluster.load_image(&archive(name));
        }
    });
    let namespace = cluster.namespace();
    let label = format!("pod-security.kubernetes.io/enforce={level}");
    cluster.kubectl().args(["label", "namespace", &namespace.name, &label]).ok();
    namespace
}

/// A restricted namespace with the Secret that the manifests name.
pub fn restricted(kubeconfig: &(impl ToString + ?Sized)) -> Namespace {
    let namespace = namespace_at("restricted");
    set_kubeconfig(&namespace, kubeconfig);
    namespace
}

pub fn set_kubeconfig(namespace: &Namespace, kubeconfig: &(impl ToString + ?Sized)) {
    set_secret(namespace, "kubeporter-kubeconfig", "config", &kubeconfig.to_string());
}

pub fn set_secret(namespace: &Namespace, name: &str, key: &str, content: &str) {
    namespace.apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {key: content}}),
    );
}

/// Binds a role of `deploy/rbac.yaml` to a user.
pub fn grant(namespace: &Namespace, role: &str, user: &str) {
    namespace.kubectl().args(["apply", "-f"]).arg(repository().join("deploy/rbac.yaml")).ok();
    namespace.kubectl().args(["create", "rolebinding", role, "--role", role, "--user", user]).ok();
}

fn parse(yaml: &str) -> Value {
    serde_saphyr::from_str(&yaml.replace(EXAMPLE_IMAGE, CONTROLLER_IMAGE)).unwrap()
}

/// A file under `deploy/`.
pub fn manifest(path: &str) -> Value {
    parse(&std::fs::read_to_string(repository().join("deploy").join(path)).unwrap())
}

/// A copy of `deploy/`, for tools that write beside their input.
pub fn copy_of_deploy() -> TempDir {
    let copy = TempDir::new().unwrap();
    clean_command("cp").arg("-rT").arg(repository().join("deploy")).arg(copy.path()).ok();
    copy
}

/// The Kustomize example's Deployment, with these components of `kustomize/credentials` added.
pub fn kustomize_example(credentials: &[&str]) -> Value {
    let copy = copy_of_deploy();
    let example = copy.path().join("kustomize/example");
    for name in credentials {
        let component = format!("../credentials/{name}");
        clean_command("kustomize").current_dir(&example).args(["edit", "add", "component", &component]).ok();
    }
    parse(&Cluster::main().kubectl().arg("kustomize").arg(example).ok())
}

/// Helm, keeping its own files in `copy`.
pub fn helm(copy: &Path) -> std::process::Command {
    let mut helm = clean_command("helm");
    helm.current_dir(copy.join("helm"))
        .env("HOME", copy)
        .env("KUBECONFIG", Cluster::main().file("admin.yaml"));
    helm
}

/// The Helm example's Job.
pub fn helm_example() -> Value {
    let copy = copy_of_deploy();
    helm(copy.path()).args(["dependency", "update", "example"]).ok();
    parse(&helm(copy.path()).args(["template", "example", "example"]).ok())
}

/// The sidecar in a pod's `spec`.
pub fn sidecar(spec: &mut Value) -> &mut Value {
    &mut spec["initContainers"][0]
}

pub fn push(list: &mut Value, item: Value) {
    list.as_array_mut().unwrap().push(item);
}

pub fn set_env(container: &mut Value, name: &str, value: &str) {
    container["env"].as_array_mut().unwrap().retain(|variable| variable["name"] != name);
    push(&mut container["env"], json!({"name": name, "value": value}));
}
