//! The sidecar starting, reloading and doing nothing.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::report::Report;
use crate::route::{Route, Way, pairings};
use crate::row::{MIB, MS, Unit};
use crate::sample::{column, timed, warm_turns};
use crate::stage::{POD, Stage};
use crate::support::{Kubeconfig, PATIENCE, Sidecar, port::ECHO, write_atomically};
use crate::usage::{Cost, resident_kib};

/// The harness's own waits poll too seldom to be timed.
fn poll_closely(what: &str, mut check: impl FnMut() -> bool) {
    let start = Instant::now();
    while !check() {
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        sleep(Duration::from_micros(250));
    }
}

pub fn start_and_reload(stage: &Stage, report: &mut Report) {
    let (sizes, entry) = ([20, stage.size(2000, 200)], stage.cluster.entry());
    let configs = sizes.map(|size| {
        let config = (1..size).fold(Kubeconfig::new(), |config, index| {
            config.context(
                &format!("context-{index}"),
                entry.clone(),
                json!({"token": format!("token-{index}")}),
            )
        });
        // As YAML, which is what kubeconfigs are in practice.
        ["first", "second"].map(|last| {
            let config = config.clone().context(last, entry.clone(), stage.cluster.token_user());
            serde_saphyr::to_string(&config.json).unwrap()
        })
    });
    let times = warm_turns(stage.rounds(5), configs, |[first, second]| {
        let builder = Sidecar::builder().kubeconfig(first);
        let (start, sidecar) = timed(|| {
            let sidecar = builder.spawn();
            let is_ready =
                || sidecar.try_request("GET", "/readyz", &[], b"").is_ok_and(|it| it.status == 200);
            poll_closely("readiness", is_ready);
            sidecar
        });
        assert_eq!(sidecar.token("first"), stage.cluster.read("token"));
        sleep(Duration::from_millis(100));

        let inode = || fs::metadata(sidecar.published()).unwrap().ino();
        let before = inode();
        write_atomically(&sidecar.source(), second);
        let (reload, ()) = timed(|| poll_closely("the new kubeconfig", || inode() != before));
        assert_eq!(sidecar.token("second"), stage.cluster.read("token"));
        [start, reload]
    });
    for (size, times) in sizes.into_iter().zip(times) {
        report.row(format!("Start to ready, {size} contexts"), MS, &column(&times, |it| it[0]));
        report.row(format!("Reload, {size} contexts"), MS, &column(&times, |it| it[1]));
    }
}

pub fn idle(stage: &Stage, report: &mut Report) {
    const WAYS: [Way; 4] = [Way::Kubectl, Way::KubectlSpdy, Way::Socket, Way::Connect];
    // Idle processes do not disturb one another, so all the samples are taken in one window.
    let mut copies = [(); 3].map(|()| {
        WAYS.map(|way| {
            let site = stage.site(0);
            let route = Route::start(&site, way, POD, ECHO);
            (route.echo(), route, site)
        })
    });
    sleep(Duration::from_secs(1));
    let pids: [_; 12] = std::array::from_fn(|index| &copies.as_flattened()[index].0.pids[..]);
    // The full window holds a keep-alive ping of each.
    let (cost, ()) = Cost::of(pids, || sleep(Duration::from_secs(stage.size(10, 1))));
    let memory = pids.map(|pids| resident_kib(pids) / 1024.0);
    let cpu = cost.cpu.map(|seconds| seconds * 60_000.0 / cost.seconds);
    copies.as_flattened_mut().iter_mut().for_each(|(connection, ..)| connection.exchange());

    for (what, unit, values) in [("Resident memory", MIB, memory), ("CPU", Unit::Cost("ms/min"), cpu)] {
        let of = |way: usize| values.into_iter().skip(way).step_by(WAYS.len()).collect::<Vec<_>>();
        for (ours, peer) in pairings(&WAYS) {
            let row =
                report.row(format!("{what}, idle with one tunnel: {}", WAYS[ours].name()), unit, &of(ours));
            row.against(WAYS[peer].name(), &of(peer));
            if (what, WAYS[ours], WAYS[peer]) == ("Resident memory", Way::Socket, Way::Kubectl) {
                row.target(4.0).headline("Memory, idle with one tunnel");
            }
        }
    }
}
