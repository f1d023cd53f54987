//! Real ssh and rsync, through SkyPilot's ProxyCommand and through ours.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::aws::WRAPPER_NOTE;
use crate::report::Report;
use crate::route::{NO_WEBSOCKETS, Way};
use crate::row::MS;
use crate::sample::{time_to_print, timed_run, warm_turns};
use crate::stage::{EKS, FAR, POD, ROUND_TRIPS, STATIC, Site, Stage};
use crate::support::{clean_command, random_bytes, search_path, sha256, tools, unique};

const SCRIPT: &str = "skypilot/sky/templates/kubernetes-port-forward-proxy-command.sh";
const WITH_FRONT: &str = "SkyPilot's script with the front";

/// `program`, ssh or rsync, and the ssh config file that takes it to [`POD`]. Every way but `connect` is
/// SkyPilot's script with that kubectl.
fn prepare(site: &Site<'_>, program: &str, way: Way, context: &str) -> (Command, String) {
    let (stage, sidecar) = (site.stage, &site.sidecar);
    let bin = sidecar.dir().join("bin");
    let proxy = if way == Way::Connect {
        format!("{}/kubeporter connect --context {context} {POD} 22", bin.display())
    } else {
        format!("bash {} -c {context} -n {} {POD}", tools().join(SCRIPT).display(), stage.namespace.name)
    };
    let config = sidecar.path("ssh_config");
    let (key, known_hosts) = (stage.cluster.ssh_key(), sidecar.path("known_hosts"));
    let settings = format!(
        "User root\nIdentityFile {key:?}\nIdentitiesOnly yes\nBatchMode yes\nUserKnownHostsFile {known_hosts:?}\n\
         StrictHostKeyChecking accept-new\nProxyCommand {proxy}\n"
    );
    fs::write(&config, settings).unwrap();

    let mut command = clean_command(program);
    command.env("KUBECONFIG", sidecar.source()).env("KUBECACHEDIR", stage.cluster.file("kubectl-cache"));
    command.envs((way == Way::KubectlSpdy).then_some(NO_WEBSOCKETS));
    if way == Way::Front {
        command
            .env("PATH", format!("{}:{}", bin.display(), search_path()))
            .env("KUBECONFIG", sidecar.published());
    }
    (command, config.display().to_string())
}

/// Runs `work`, which must open a tunnel in the sidecar if `way` is ours, and none if it is not.
fn through<T>(site: &Site<'_>, way: Way, work: impl FnOnce() -> T) -> T {
    let opened = || site.sidecar.metric("kubeporter_tunnel_open_seconds_count");
    site.settle();
    let (before, result) = (opened(), work());
    assert_eq!(opened() > before, way.is_ours(), "{} took the wrong path", way.name());
    result
}

pub fn login(stage: &Stage, report: &mut Report) {
    report.note(WRAPPER_NOTE);
    let contenders = [
        (Way::Kubectl, EKS),
        (Way::Connect, EKS),
        (Way::Front, EKS),
        (Way::Kubectl, STATIC),
        (Way::Connect, STATIC),
        (Way::Front, STATIC),
        (Way::KubectlSpdy, STATIC),
    ];
    for (round_trip, rounds) in ROUND_TRIPS.into_iter().zip([3, 3, 5]) {
        let site = stage.site(round_trip);
        let times = warm_turns(stage.rounds(rounds), contenders, |&mut (way, context)| {
            let (mut ssh, config) = prepare(&site, "ssh", way, context);
            through(&site, way, || time_to_print(ssh.args(["-F", &config, POD, "ls /www"]), "index.html"))
        });
        let work = |user: &str, way: &str| format!("`ssh POD ls`, {user}, {round_trip} ms: {way}");
        for (times, user, target) in [(&times[..3], "AWS plugin", 2.6), (&times[3..], "static token", 1.9)] {
            let row =
                report.row(work(user, "`connect`"), MS, &times[1]).against("SkyPilot's script", &times[0]);
            if round_trip == FAR {
                row.target(target).headline(&format!("ssh, against SkyPilot's script, {user}"));
            }
            report.row(work(user, WITH_FRONT), MS, &times[2]).against("SkyPilot's script", &times[0]);
        }
        report
            .row(work("static token", "`connect`"), MS, &times[4])
            .against("SkyPilot's script, SPDY", &times[6]);
    }
}

pub fn rsync(stage: &Stage, report: &mut Report) {
    let site = stage.site(0);
    let (large_mib, small_files) = stage.size((64, 2000), (2, 50));
    let loads = [
        (format!("one file of {large_mib} MiB"), 1, large_mib << 20),
        (format!("{small_files} files of 4 KiB"), small_files, 4096),
    ];
    for (load, files, size) in loads {
        let (source, content) = (TempDir::new().unwrap(), random_bytes(1, files * size));
        for (index, part) in content.chunks(size).enumerate() {
            fs::write(source.path().join(format!("{index:05}")), part).unwrap();
        }
        let ways = [Way::Kubectl, Way::KubectlSpdy, Way::Connect, Way::Front];
        let [script, spdy, connect, front] = warm_turns(stage.rounds(3), ways, |&mut way| {
            let (mut rsync, config) = prepare(&site, "rsync", way, STATIC);
            let copy = format!("/tmp/{}", unique("copy"));
            rsync.args(["-a", "-e", &format!("ssh -F {config}")]);
            rsync.arg(source.path().join("")).arg(format!("{POD}:{copy}"));
            let (elapsed, _) = through(&site, way, || timed_run(&mut rsync));
            let sum = stage.namespace.exec(POD, &format!("cat {copy}/* | sha256sum && rm -r {copy}"));
            assert!(sum.starts_with(&sha256(&content)), "the copy differs");
            elapsed
        });
        let work = |way: &str| format!("`rsync` of {load}: {way}");
        report.row(work("`connect`"), MS, &connect).against("SkyPilot's script", &script);
        report.row(work("`connect`"), MS, &connect).against("SkyPilot's script, SPDY", &spdy);
        report.row(work(WITH_FRONT), MS, &front).against("SkyPilot's script", &script);
    }
}
