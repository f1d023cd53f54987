//! The sidecar under load and faults, and at its limits. `tests/soak/run` gives it a cluster of its own;
//! every test's name starts with `soak_`, so that a run on a shared cluster can skip them.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod control_group;
mod credentials;
mod faults;
mod footprint;
mod kubectl;
mod limits;
mod memory_cap;
mod scene;
mod traffic;
mod volume;

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use faults::Fault;
use footprint::Footprint;
use scene::{Form, Scene};
use support::{Sidecar, eventually, within};

/// How soon after a fault's end new work must succeed.
const RECOVERY: Duration = Duration::from_secs(2);

#[test]
#[ignore = "needs a test cluster of its own"]
fn soak_faults_under_load() {
    let form = Form::from_environment();
    let (scene, mut sidecar) = Scene::start(form);
    let (scene, started) = (&scene, Instant::now());
    let at_start = Footprint::at_rest(scene, &sidecar);

    thread::scope(|scope| {
        let _stop = scene.stop_on_drop();
        for index in 0..form.busy_tunnels {
            scope.spawn(move || traffic::keep_busy(scene, index));
        }
        for index in 0..traffic::OPENERS {
            scope.spawn(move || traffic::keep_opening(scene, index));
        }
        scope.spawn(|| scene.repeat(|| credentials::ask_for_token(scene)));
        for context in scene::CONTEXTS {
            scope.spawn(move || scene.repeat(|| credentials::ask_who_am_i(scene, context)));
        }
        scope.spawn(|| volume::keep_reading(scene));

        for fault in Fault::schedule(form.seed) {
            suffer(scene, &mut sidecar, fault);
        }
        within(Duration::from_secs(300), "the rest of the short tunnels", || {
            (scene.tally.get(traffic::SHORT_TUNNELS) >= form.short_tunnels).then_some(())
        });
    });
    println!("seed {}, {:.0?} of load\n{}", form.seed, started.elapsed(), scene.tally);

    at_start.check_return(scene, &sidecar);
    volume::check_listing(&sidecar);
    let violations = scene.violations.lock();
    assert!(violations.is_empty(), "{} violations, the first of them printed above", violations.len());
}

/// Applies one fault to the full load, and prints its row of the table.
fn suffer(scene: &Scene, sidecar: &mut Sidecar, fault: Fault) {
    let all_busy = || scene.busy.load(SeqCst) == scene.form.busy_tunnels;
    eventually("every busy tunnel to be open", all_busy);
    let (broken_before, began) = (scene.tally.get(traffic::BUSY_BROKEN), Instant::now());

    fault.apply(scene, sidecar);
    let ended = Instant::now();
    eventually("new work to succeed", || scene.new_work_succeeds());
    let recovery = ended.elapsed();
    if scene.form.timed && recovery > RECOVERY {
        scene.violation(format!("{fault:?}: new work took {recovery:.2?} to succeed"));
    }

    eventually("every busy tunnel to echo again", || scene.last_echo.lock().iter().all(|at| *at > ended));
    let broken = scene.tally.get(traffic::BUSY_BROKEN) - broken_before;
    if (broken > 0) != fault.breaks_tunnels() {
        scene.violation(format!("{fault:?} broke {broken} busy tunnels"));
    }
    println!("| {fault:?} | lasted {:.1?} | broke {broken} | new work after {recovery:.2?} |", ended - began);
}
