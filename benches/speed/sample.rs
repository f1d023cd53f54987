//! Taking samples, and summing them up.

use std::io::{Seek, read_to_string};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process_group};

/// Each contender's results over `rounds`. They take turns, and another goes first in each round.
pub fn take_turns<C, T, const N: usize>(
    rounds: usize,
    mut contenders: [C; N],
    mut measure: impl FnMut(&mut C) -> T,
) -> [Vec<T>; N] {
    let mut results = std::array::from_fn(|_| Vec::new());
    for turn in (0..rounds).flat_map(|round| (round..round + N).map(|turn| turn % N)) {
        results[turn].push(measure(&mut contenders[turn]));
    }
    results
}

/// [`take_turns`], after a round that fills caches and is not counted.
pub fn warm_turns<C, T, const N: usize>(
    rounds: usize,
    contenders: [C; N],
    measure: impl FnMut(&mut C) -> T,
) -> [Vec<T>; N] {
    take_turns(rounds + 1, contenders, measure).map(|mut results| results.split_off(1))
}

/// One field of each result.
pub fn column<T>(results: &[T], field: impl Fn(&T) -> f64) -> Vec<f64> {
    results.iter().map(field).collect()
}

/// Interpolates between the two nearest samples.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let at = (sorted.len() - 1) as f64 * share;
    let (below, above) = (sorted[at.floor() as usize], sorted[at.ceil() as usize]);
    below + (above - below) * at.fract()
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

/// How many milliseconds `work` takes, and what it gives.
pub fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64() * 1000.0, result)
}

/// Milliseconds from the start of a program to its successful exit, and its stdout.
pub fn timed_run(command: &mut Command) -> (f64, String) {
    // Files and not pipes, which would make us wait for whatever a ProxyCommand leaves behind.
    let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    let [stdout, stderr] = files.each_ref().map(|file| file.try_clone().unwrap());
    command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).process_group(0);
    let (elapsed, (group, status)) = timed(|| {
        let mut child = command.spawn().unwrap();
        (Pid::from_child(&child), child.wait().unwrap())
    });
    _ = kill_process_group(group, Signal::TERM);
    let [stdout, stderr] = files.map(|mut file| file.rewind().and_then(|()| read_to_string(file)).unwrap());
    assert!(status.success(), "{command:?}: {status}\n{stderr}");
    (elapsed, stdout)
}

/// [`timed_run`], for a program that must print `expected`.
pub fn time_to_print(command: &mut Command, expected: &str) -> f64 {
    let (elapsed, stdout) = timed_run(command);
    assert!(stdout.contains(expected), "{command:?} printed {stdout:?} and not {expected:?}");
    elapsed
}
