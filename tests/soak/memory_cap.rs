//! A control group with the memory limit of the shipped manifest.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;

use crate::support::{Sidecar, SidecarBuilder, eventually, repository, unique};

/// The tests hold thousands of connections.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

fn shipped_limit_mib() -> u64 {
    let manifest = fs::read_to_string(repository().join("deploy/pod.yaml")).unwrap();
    let pod: Value = serde_saphyr::from_str(&manifest).unwrap();
    let limit = &pod["spec"]["initContainers"][0]["resources"]["limits"]["memory"];
    let limit = limit.as_str().unwrap();
    let (count, unit) = limit.split_at(limit.len() - 2);
    count.parse::<u64>().unwrap() * if unit == "Gi" { 1024 } else { 1 }
}

/// A sidecar that the kernel kills if it passes the limit.
pub struct Capped {
    pub sidecar: Sidecar,
    group: PathBuf,
    peak_file: &'static str,
}

impl Capped {
    pub fn start(builder: SidecarBuilder) -> Self {
        raise_descriptor_limit();
        let (tree, limit_file, peak_file) = match Path::new("/sys/fs/cgroup/memory").exists() {
            true => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.max_usage_in_bytes"),
            false => ("/sys/fs/cgroup", "memory.max", "memory.peak"),
        };
        let group = Path::new(tree).join(unique("kubeporter-soak"));
        fs::create_dir(&group).unwrap();
        fs::write(group.join(limit_file), (shipped_limit_mib() << 20).to_string()).unwrap();
        let mut capped = Self { sidecar: builder.spawn(), group, peak_file };
        fs::write(capped.group.join("cgroup.procs"), capped.sidecar.pid().to_string()).unwrap();
        capped.sidecar.wait_for("/readyz");
        capped
    }

    /// Prints the peak so far, and checks that the kernel has not killed the sidecar.
    #[track_caller]
    pub fn report(&self, state: &str) {
        let peak: u64 = fs::read_to_string(self.group.join(self.peak_file)).unwrap().trim().parse().unwrap();
        println!("| {state} | {} of {} MiB |", peak >> 20, shipped_limit_mib());
        let members = fs::read_to_string(self.group.join("cgroup.procs")).unwrap();
        assert!(members.lines().any(|pid| pid == self.sidecar.pid().to_string()), "killed by: {state}");
    }
}

impl Drop for Capped {
    fn drop(&mut self) {
        self.sidecar.kill();
        // It is busy until the last plugin process has gone too.
        eventually("an empty control group", || fs::remove_dir(&self.group).is_ok());
    }
}
