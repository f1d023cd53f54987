//! The shipped requests and limits hold. Run with `--nocapture` for the figures in docs/deploying.md.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

use crate::pod::Pod;
use crate::shipped::{manifest, restricted, set_env, sidecar};
use crate::support::{Cluster, Kubeconfig, Run, Tunnel, eventually, port, write_atomically};

const MIB: u64 = 1 << 20;

/// The control group of a pod's sidecar, in either version's layout.
pub struct Usage {
    container: String,
}

impl Usage {
    pub fn of(pod: &Pod) -> Self {
        let id = pod.sidecar_status()["containerID"].take();
        Self { container: id.as_str().unwrap().trim_start_matches("containerd://").to_owned() }
    }

    fn read(&self, controller: &str, version_1: &str, version_2: &str) -> String {
        let path = |tree, file| {
            Path::new("/sys/fs/cgroup").join(tree).join("k8s.io").join(&self.container).join(file)
        };
        fs::read_to_string(path(controller, version_1))
            .or_else(|_| fs::read_to_string(path("", version_2)))
            .unwrap()
    }

    fn memory(&self, version_1: &str, version_2: &str) -> u64 {
        self.read("memory", version_1, version_2).trim().parse().unwrap()
    }

    /// What the kubelet holds against the request: all but the file pages that are easy to drop.
    fn working_set(&self) -> u64 {
        let stat = self.read("memory", "memory.stat", "memory.stat");
        let droppable = stat.lines().find_map(|line| line.strip_prefix("inactive_file ")).unwrap();
        self.memory("memory.usage_in_bytes", "memory.current").saturating_sub(droppable.parse().unwrap())
    }

    fn processor_ms(&self) -> u64 {
        let text = self.read("cpuacct", "cpuacct.usage", "cpu.stat");
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [nanoseconds] => nanoseconds.parse::<u64>().unwrap() / 1_000_000,
            [_, microseconds, ..] => microseconds.parse::<u64>().unwrap() / 1000,
            [] => panic!("no processor time for {}", self.container),
        }
    }

    pub fn report(&self, state: &str) {
        let (now, peak) =
            (self.working_set() / MIB, self.memory("memory.max_usage_in_bytes", "memory.peak") / MIB);
        println!(
            "measured: {state}: {now} MiB now, {peak} MiB at the peak, {} ms of CPU so far",
            self.processor_ms()
        );
    }
}

fn bytes(quantity: &serde_json::Value) -> u64 {
    let text = quantity.as_str().unwrap();
    let (number, unit) = text.split_at(text.len() - 2);
    number.parse::<u64>().unwrap() * if unit == "Gi" { 1024 * MIB } else { MIB }
}

/// Just under the largest kubeconfig that the sidecar loads, as contexts that each have a CA and a key.
fn largest_kubeconfig(cluster: &Cluster) -> String {
    let (entry, user) = (cluster.entry(), cluster.certificate_user());
    let of = |contexts: u64| {
        let add = |all: Kubeconfig, index| all.context(&format!("c{index:05}"), entry.clone(), user.clone());
        serde_saphyr::to_string(&(0..contexts).fold(Kubeconfig::new(), add).json).unwrap()
    };
    of(16 * MIB * 100 / of(100).len() as u64)
}

#[test]
#[ignore = "needs the test cluster"]
fn a_thousand_tunnels_fit_the_request_and_heavier_loads_fit_the_limit() {
    let descriptors = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: descriptors, maximum: descriptors }).unwrap();
    let cluster = Cluster::main();
    let workers = cluster.namespace();
    workers.start_boxes(&["worker"]);
    let namespace = restricted(&workers.kubeconfig());
    let mut manifest = manifest("pod.yaml");
    let container = sidecar(&mut manifest["spec"]);
    // A Secret holds 1 MiB at most.
    set_env(container, "KUBEPORTER_KUBECONFIG", "/etc/kubeporter/config:/run/kubeporter/more/config");
    let resources = container["resources"].clone();
    let pod = Pod::start(&namespace, &manifest);
    let (usage, short_path) = (Usage::of(&pod), TempDir::new().unwrap());
    // The real path is too long for a socket's address.
    let volume = short_path.path().join("volume");
    std::os::unix::fs::symlink(pod.shared_volume(), &volume).unwrap();
    let open = |port: u16| {
        Tunnel::open(&volume.join("api.sock"), &format!("target=worker&port={port}"), b"").unwrap().unwrap()
    };

    assert_eq!(usage.memory("memory.limit_in_bytes", "memory.max"), bytes(&resources["limits"]["memory"]));
    usage.report("idle");

    let mut tunnels: Vec<_> = (0..1000).map(|_| open(port::ECHO)).collect();
    tunnels.iter_mut().for_each(|tunnel| tunnel.assert_echoes(b"hello"));
    usage.report("1,000 idle tunnels");
    assert!(usage.working_set() < bytes(&resources["requests"]["memory"]));

    let _stalled: Vec<_> = (0..100).map(|_| open(port::ZEROS)).collect();
    let mut last = String::new();
    eventually("the stall", || {
        let carried = pod.sh("sleep 1; curl -fsS http://127.0.0.1:9753/metrics | grep tunnel_bytes").ok();
        std::mem::replace(&mut last, carried) == last
    });
    usage.report("and 100 stalled downloads");

    fs::create_dir(volume.join("more")).unwrap();
    write_atomically(&volume.join("more/config"), largest_kubeconfig(&cluster));
    eventually("the large kubeconfig", || fs::metadata(volume.join("kubeconfig")).unwrap().len() > MIB);
    usage.report("and a 16 MiB kubeconfig");

    tunnels.iter_mut().for_each(|tunnel| tunnel.assert_echoes(b"again"));
    pod.assert_never_restarted();
}
