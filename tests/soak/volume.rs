//! The shared volume: a small tmpfs, on which no reader may ever see part of a file.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;

use crate::credentials::expiry_of;
use crate::scene::Scene;
use crate::support::{Kubeconfig, Run, Sidecar, clean_command, eventually, kubeporter};

/// Unmounted when dropped.
pub struct Tmpfs(PathBuf);

impl Tmpfs {
    pub fn mount(path: PathBuf, size: u64) -> Self {
        fs::create_dir(&path).unwrap();
        clean_command("mount")
            .args(["-t", "tmpfs", "-o", &format!("size={size},mode=755"), "tmpfs"])
            .arg(&path)
            .ok();
        Self(path)
    }

    pub fn binary_size() -> u64 {
        kubeporter().metadata().unwrap().len()
    }

    /// A page that the sidecar frees meanwhile is its own to use again.
    pub fn while_full(&self, work: impl FnOnce()) {
        let filler = self.0.join("filler");
        assert_eq!(fs::write(&filler, vec![0; 2 << 20]).unwrap_err().kind(), ErrorKind::StorageFull);
        work();
        fs::remove_file(filler).unwrap();
    }
}

impl Drop for Tmpfs {
    fn drop(&mut self) {
        clean_command("umount").arg("--lazy").arg(&self.0).run();
    }
}

/// Reads the published files a hundred times a second, for as long as the load runs.
pub fn keep_reading(scene: &Scene) {
    let mut versions = ["kubeconfig", "kubeconfig-proxy"].map(|name| (name, BTreeSet::new()));
    while scene.is_running() {
        for (name, seen) in &mut versions {
            seen.insert(fs::read(scene.volume.0.join(name)).ok());
        }
        check_token_file(scene);
        scene.tally.add("readings of the volume", 1);
        std::thread::sleep(Duration::from_millis(10));
    }
    // One for each way round of the users, so a third is a part of one, or a missing file.
    for (name, seen) in versions.iter().filter(|(_, seen)| seen.len() != 2 || seen.contains(&None)) {
        scene.violation(format!("{name} was seen in {} versions", seen.len()));
    }
}

fn check_token_file(scene: &Scene) {
    let (kills, read) = (scene.kills.now(), Timestamp::now());
    let Ok(token) = fs::read_to_string(scene.volume.0.join("tokens/first")) else { return };
    match scene.plugins[..2].iter().find_map(|plugin| expiry_of(plugin, &token)) {
        None => scene.violation(format!("the token file held {token:?}, which no plugin printed")),
        // A sidecar that is dead, or starved of processor time, cannot remove it.
        Some(expiry) if expiry <= read && scene.form.timed && scene.kills.is_steady_since(kills) => {
            scene.violation(format!("an expired token in the token file: {expiry} at {read}"));
        }
        Some(_) => {}
    }
}

fn files(sidecar: &Sidecar) -> BTreeSet<String> {
    let listing = clean_command("find").arg(sidecar.dir()).args(["!", "-type", "d", "-printf", "%P\n"]).run();
    listing.text().lines().map(Into::into).collect()
}

/// No draft is left behind, and the binary is whole.
pub fn check_listing(sidecar: &Sidecar) {
    let expected =
        ".kubeporter.lock api.sock bin/kubectl bin/kubeporter kubeconfig kubeconfig-proxy tokens/first";
    eventually(&format!("only {expected} in {:?}", files(sidecar)), || {
        files(sidecar).iter().eq(expected.split(' '))
    });
    assert!(fs::read(sidecar.dir().join("bin/kubeporter")).unwrap() == fs::read(kubeporter()).unwrap());
}

#[test]
#[ignore = "needs root"]
fn soak_faults_a_volume_too_small_for_the_binary_is_left_without_part_of_it() {
    let builder = Sidecar::builder().kubeconfig(&Kubeconfig::new());
    let volume = Tmpfs::mount(builder.path("run"), Tmpfs::binary_size() / 2);
    let mut sidecar = builder.spawn();
    assert!(!sidecar.wait().success());
    assert!(sidecar.log().contains("No space left"), "{}", sidecar.log());
    assert!(files(&sidecar).iter().eq([".kubeporter.lock"]), "{:?}", files(&sidecar));
    drop(volume);
}
