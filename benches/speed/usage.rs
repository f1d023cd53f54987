//! What processes use, from `/proc`.

use std::fs;

/// Seconds of CPU that these processes have used, in user and kernel mode.
pub fn cpu_seconds(pids: &[u32]) -> f64 {
    pids.iter().map(|&pid| by_threads(pid).max(by_ticks(pid))).sum()
}

/// Exact, but it forgets threads that have ended.
fn by_threads(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    stats.map(|stat| number(stat.split(' ').next()) / 1e9).sum()
}

/// Complete, but in hundredths of a second.
fn by_ticks(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let mut fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    (number(fields.nth(11)) + number(fields.next())) / 100.0
}

/// The resident memory of these processes together.
pub fn resident_kib(pids: &[u32]) -> f64 {
    let of = |pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        number(status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1))
    };
    pids.iter().map(of).sum()
}

fn number(text: Option<&str>) -> f64 {
    text.unwrap().parse().unwrap()
}

/// The cluster's processes with these names. They are the ones that share our network namespace.
pub fn cluster_processes(names: &[&str]) -> Vec<u32> {
    let network = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
    let is_named = |pid: u32| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| names.contains(&name.trim()))
    };
    let all = fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    let found: Vec<_> =
        all.filter(|&pid| is_named(pid) && network(pid) == network(std::process::id())).collect();
    assert!(found.len() >= names.len(), "the cluster does not run all of {names:?}");
    found
}

/// The cost of a piece of work.
pub struct Cost<const N: usize> {
    pub seconds: f64,
    /// Seconds of CPU, for each set of processes that was watched.
    pub cpu: [f64; N],
}

impl<const N: usize> Cost<N> {
    pub fn of<T>(watched: [&[u32]; N], work: impl FnOnce() -> T) -> (Self, T) {
        let before = watched.map(cpu_seconds);
        let (elapsed, result) = crate::sample::timed(work);
        let cpu = std::array::from_fn(|set| cpu_seconds(watched[set]) - before[set]);
        (Self { seconds: elapsed / 1000.0, cpu }, result)
    }

    /// How much of one core a set kept busy.
    pub fn percent(&self, set: usize) -> f64 {
        100.0 * self.cpu[set] / self.seconds
    }
}
