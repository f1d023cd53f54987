//! The faults. Each returns at its end, from which recovery is timed.

use std::io::Write;
use std::process::Stdio;
use std::thread::{self, sleep};
use std::time::Duration;
use std::{fs, iter};

use crate::scene::{CONTEXTS, LIFETIME, PODS, Scene};
use crate::support::{Sidecar, eventually, port, random_bytes, write_atomically};
use crate::traffic::Checked;

/// How long a fault lasts when nothing else decides that.
pub const SPELL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    SidecarKilled,
    SidecarKilledOnFullVolume,
    ApiServerRestarted,
    PodRecreated,
    BlackHole,
    KubeconfigSwapped,
    KubeconfigBroken,
    PluginFails,
    PluginHangs,
    CallersStall,
    CallersKilled,
    VolumeFull,
}

use Fault::*;

impl Fault {
    /// The kills come first, because a new process would hide whatever the other faults leak.
    pub fn schedule(seed: u64) -> Vec<Self> {
        let mut faults = vec![
            SidecarKilled,
            SidecarKilledOnFullVolume,
            ApiServerRestarted,
            PodRecreated,
            BlackHole,
            KubeconfigSwapped,
            KubeconfigBroken,
            PluginFails,
            PluginHangs,
            CallersStall,
            CallersKilled,
            VolumeFull,
        ];
        fastrand::Rng::with_seed(seed).shuffle(&mut faults[2..]);
        faults
    }

    /// The others must leave every live tunnel alone.
    pub fn breaks_tunnels(self) -> bool {
        matches!(
            self,
            SidecarKilled | SidecarKilledOnFullVolume | ApiServerRestarted | PodRecreated | BlackHole
        )
    }

    pub fn apply(self, scene: &Scene, sidecar: &mut Sidecar) {
        match self {
            SidecarKilled => scene.kills.change(|| sidecar.restart()),
            SidecarKilledOnFullVolume => scene.volume.while_full(|| SidecarKilled.apply(scene, sidecar)),
            ApiServerRestarted => scene.namespace.cluster.restart_apiserver(),
            PodRecreated => {
                scene.namespace.delete_pod(PODS[0]);
                scene.namespace.start_boxes(&PODS[..1]);
            }
            BlackHole => {
                scene.relay.black_hole();
                sleep(SPELL);
                scene.relay.heal();
                // Only a missed ping can show the loss, so the fault lasts until the ping deadline.
                sleep(scene.form.ping * 2 - SPELL);
            }
            KubeconfigSwapped => (0..5).for_each(|_| {
                sleep(SPELL / 5);
                swap(scene, sidecar);
            }),
            KubeconfigBroken => break_kubeconfig(scene, sidecar),
            PluginFails => break_plugins(scene, "echo the cloud is down >&2; exit 1"),
            PluginHangs => hang_plugins(scene),
            CallersStall => stall_callers(scene),
            CallersKilled => kill_callers(sidecar),
            VolumeFull => swap_on_full_volume(scene, sidecar),
        }
    }
}

fn swap(scene: &Scene, sidecar: &Sidecar) {
    scene.swaps.change(|| sidecar.reload(&scene.kubeconfig()));
}

fn break_kubeconfig(scene: &Scene, sidecar: &Sidecar) {
    let good = scene.kubeconfig().to_string();
    for broken in [&good[..good.len() / 2], "\0\u{1}: [", "contexts: 7"] {
        sidecar.reload(broken);
        sleep(SPELL / 3);
        assert_eq!(sidecar.metric("kubeporter_kubeconfig_ok"), 0.0, "{broken:?} was taken");
        assert!(scene.new_work_succeeds(), "the last good kubeconfig should stay in service");
    }
    write_atomically(&sidecar.source(), good);
    eventually("the mended kubeconfig", || sidecar.metric("kubeporter_kubeconfig_ok") == 1.0);
}

/// For long enough that every credential in hand expires.
fn break_plugins(scene: &Scene, script: &str) {
    let refused =
        || (500..600).map(|code| scene.tally.get(&format!("tokens refused with {code}"))).sum::<usize>();
    let before = refused();
    scene.plugins.iter().for_each(|plugin| plugin.set_script(script));
    sleep(LIFETIME + SPELL);
    eventually("a token to be refused", || refused() > before);
    scene.mend_plugins();
}

/// It ends when the sidecar has killed the last run that hung, with the child that each started.
fn hang_plugins(scene: &Scene) {
    break_plugins(scene, r#"sleep 300 & echo $! >>"$DIR/hung"; wait"#);
    sleep(Duration::from_millis(200));
    // A zombie's command line is empty.
    let runs =
        |pid: &str| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(b"sleep"));
    for plugin in &scene.plugins {
        eventually("the end of the hung runs", || {
            !fs::read_to_string(plugin.file("hung")).unwrap().lines().any(runs)
        });
    }
}

/// Each sends far more than the buffers on the way hold, reads none of its echo for a while, and then
/// must get all of it.
fn stall_callers(scene: &Scene) {
    thread::scope(|scope| {
        for (index, context) in CONTEXTS.into_iter().enumerate() {
            scope.spawn(move || {
                let bytes = random_bytes(scene.form.seed + index as u64, 1 << 20).repeat(48);
                let mut stalled = Checked::open(scene, context, PODS[index % 2], port::ECHO).unwrap();
                let mut writer = stalled.tunnel.socket().try_clone().unwrap();
                thread::scope(|scope| {
                    scope.spawn(|| writer.write_all(&bytes));
                    sleep(scene.form.ping * 2 + SPELL);
                    assert!(scene.new_work_succeeds(), "a stalled caller should hold up no other");
                    assert!(stalled.receives(&bytes), "a stall should not break a tunnel");
                });
            });
        }
    });
}

/// SIGKILL for `connect` processes in the middle of a download.
fn kill_callers(sidecar: &Sidecar) {
    const CALLERS: usize = 10;
    let downloads = || {
        let all = sidecar.get("/v1/tunnels").ok()["tunnels"].as_array().unwrap().clone();
        all.into_iter()
            .filter(|tunnel| tunnel["port"] == port::ZEROS && tunnel["bytesDown"] != 0)
            .collect::<Vec<_>>()
    };
    let mut connect = sidecar.cli(&["connect", PODS[1], "zeros"]);
    connect.stdin(Stdio::piped()).stdout(Stdio::piped());
    let callers: Vec<_> = iter::repeat_with(|| connect.spawn().unwrap()).take(CALLERS).collect();
    eventually("the downloads", || downloads().len() == CALLERS);
    sleep(SPELL / 2);
    for mut caller in callers {
        caller.kill().and_then(|()| caller.wait()).unwrap();
    }
    eventually("a reason for each killed caller", || {
        downloads().iter().filter(|tunnel| tunnel["end"]["reason"] == "caller-lost").count() == CALLERS
    });
}

fn swap_on_full_volume(scene: &Scene, sidecar: &Sidecar) {
    let published = || fs::read(sidecar.published()).unwrap();
    let old = published();
    scene.volume.while_full(|| {
        swap(scene, sidecar);
        eventually("a report of the full volume", || {
            sidecar.get("/v1/contexts").text().contains("make room")
        });
        sleep(SPELL);
        assert!(scene.new_work_succeeds(), "the socket should serve while the volume is full");
    });
    eventually("the new kubeconfig to be published", || published() != old);
}
