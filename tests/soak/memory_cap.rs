//! A control group with the memory limit of the shipped manifest.

use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;

use crate::control_group::ControlGroup;
use crate::support::{Sidecar, SidecarBuilder, repository};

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
    group: ControlGroup,
}

impl Capped {
    pub fn start(builder: SidecarBuilder) -> Self {
        raise_descriptor_limit();
        let group = ControlGroup::new("memory");
        group.set(
            if group.version_1 { "memory.limit_in_bytes" } else { "memory.max" },
            &(shipped_limit_mib() << 20),
        );
        let mut capped = Self { sidecar: builder.spawn(), group };
        capped.group.set("cgroup.procs", &capped.sidecar.pid());
        capped.sidecar.wait_for("/readyz");
        capped
    }

    /// Prints the peak so far, and checks that the kernel has not killed the sidecar.
    #[track_caller]
    pub fn report(&self, state: &str) {
        let peak =
            self.group.get(if self.group.version_1 { "memory.max_usage_in_bytes" } else { "memory.peak" });
        println!(
            "| {state} | {} of {} MiB |",
            peak.trim().parse::<u64>().unwrap() >> 20,
            shipped_limit_mib()
        );
        let members = self.group.get("cgroup.procs");
        assert!(members.lines().any(|pid| pid == self.sidecar.pid().to_string()), "killed by: {state}");
    }
}
