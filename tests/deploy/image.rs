//! What is inside the images.

use std::os::unix::fs::MetadataExt;

use serde_json::Value;
use tempfile::TempDir;

use crate::shipped::archive;
use crate::support::{Run, clean_command};

struct Unpacked {
    root: TempDir,
    config: Value,
}

impl Unpacked {
    fn of(name: &str) -> Self {
        let member = |name_inside: &str| {
            let mut tar = clean_command("tar");
            tar.arg("-xOf").arg(archive(name)).arg(name_inside);
            tar
        };
        let (manifest, root) = (member("manifest.json").json()[0].take(), TempDir::new().unwrap());
        for layer in manifest["Layers"].as_array().unwrap() {
            let layer = member(layer.as_str().unwrap()).output().unwrap().stdout;
            clean_command("tar").args(["--numeric-owner", "-xC"]).arg(root.path()).run_with(layer).ok();
        }
        Self { root, config: member(manifest["Config"].as_str().unwrap()).json()["config"].take() }
    }

    /// Every executable and link, but for the dynamic loader that the stand-in for kubelogin needs.
    fn programs(&self) -> Vec<String> {
        let mut find = clean_command("find");
        find.arg(self.root.path()).args("! -type d -perm /111 ! -name ld-linux* -printf %P\\n".split(' '));
        let mut programs: Vec<_> = find.ok().lines().map(|path| path.replace("usr/local/bin/", "")).collect();
        programs.sort();
        programs
    }

    fn bytes(&self) -> u64 {
        clean_command("du").arg("-sb").arg(self.root.path()).ok().split('\t').next().unwrap().parse().unwrap()
    }

    fn assert_fit_to_run_unprivileged(&self) {
        assert_eq!(self.config["User"], "65532:65532");
        for dir in ["var/lib/kubeporter", "run/kubeporter"] {
            assert_eq!(self.root.path().join(dir).metadata().unwrap().uid(), 65532, "{dir}");
        }
        let roots = std::fs::read_to_string(self.root.path().join("etc/ssl/certs/ca-certificates.crt"));
        assert!(roots.unwrap().matches("BEGIN CERTIFICATE").count() > 100);
        let label =
            |name: &str| self.config["Labels"][format!("org.opencontainers.image.{name}")].to_string();
        assert!(label("title").contains(env!("CARGO_PKG_NAME")));
        assert!(label("version").contains(env!("CARGO_PKG_VERSION")));
        assert!(label("description").contains(env!("CARGO_PKG_DESCRIPTION")));
        assert!(label("licenses").contains(env!("CARGO_PKG_LICENSE")));
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn the_default_image_is_small_and_has_no_shell_or_python() {
    let image = Unpacked::of("default");
    assert_eq!(image.programs(), ["gke-gcloud-auth-plugin", "kubelogin", "kubeporter", "kubeporter-eks"]);
    println!("measured: default image, {} bytes unpacked", image.bytes());
    assert!(image.bytes() < 100_000_000);
    image.assert_fit_to_run_unprivileged();
}

#[test]
#[ignore = "needs the test cluster"]
fn the_slim_image_has_kubeporter_alone() {
    let image = Unpacked::of("slim");
    assert_eq!(image.programs(), ["kubeporter"]);
    println!("measured: slim image, {} bytes unpacked", image.bytes());
    image.assert_fit_to_run_unprivileged();
}
