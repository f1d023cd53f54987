//! What the sidecar holds at rest, which the load and the faults must leave as they found it.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::scene::Scene;
use crate::support::{Sidecar, eventually, eventually_some};

/// The records of the last 2,048 tunnels stay by design, and the allocator keeps some partly used pages.
const MEMORY_KEPT_KIB: usize = 4096;
/// Links left over from a burst are kept for a minute.
const SETTLING: Duration = Duration::from_secs(80);

#[derive(Debug)]
pub struct Footprint {
    /// Anonymous pages only: those of the binary come and go at the kernel's will.
    memory_kib: usize,
    descriptors: usize,
    tasks: usize,
    children: usize,
}

impl Footprint {
    /// With every context and pod in use, so that their warm links and watches are counted.
    pub fn at_rest(scene: &Scene, sidecar: &Sidecar) -> Self {
        eventually("the first work", || scene.new_work_succeeds());
        sleep(Duration::from_secs(2));
        eventually_some("a moment between plugin runs", || {
            Some(Self::of(sidecar)).filter(|now| now.children == 0)
        })
    }

    fn of(sidecar: &Sidecar) -> Self {
        let read = |file: &str| fs::read_to_string(format!("/proc/{}/{file}", sidecar.pid())).unwrap();
        let status = read("status");
        let memory = status.split_whitespace().skip_while(|word| *word != "RssAnon:").nth(1).unwrap();
        let parent = format!("\nPPid:\t{}\n", sidecar.pid());
        let statuses = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path().join("status"));
        Self {
            memory_kib: memory.parse().unwrap(),
            children: statuses.flat_map(fs::read_to_string).filter(|status| status.contains(&parent)).count(),
            descriptors: sidecar.descriptors(),
            tasks: sidecar.metric("kubeporter_tasks") as usize,
        }
    }

    fn covers(&self, now: &Self) -> bool {
        now.memory_kib <= self.memory_kib + MEMORY_KEPT_KIB
            && now.descriptors <= self.descriptors
            && now.tasks <= self.tasks
            && now.children <= self.children
    }

    pub fn check_return(&self, scene: &Scene, sidecar: &Sidecar) {
        let (stopped, mut now) = (Instant::now(), Self::of(sidecar));
        println!("at the start: {self:?}\nas the load stopped: {now:?}, peak {} KiB", sidecar.peak_rss_kib());
        while !self.covers(&now) && stopped.elapsed() < SETTLING {
            sleep(Duration::from_millis(700));
            now = Self::of(sidecar);
        }
        println!("{:.0?} later: {now:?}", stopped.elapsed());
        if !self.covers(&now) || sidecar.metric("kubeporter_tunnels_open") != 0.0 {
            scene.violation(format!("not back at the starting level: {now:?}"));
        }
    }
}
