//! Time to the first byte from the pod, and one-byte exchanges after it.

use crate::report::Report;
use crate::route::{Route, Way, pairings};
use crate::row::MS;
use crate::sample::{timed, warm_turns};
use crate::stage::{FAR, POD, ROUND_TRIPS, Site, Stage};
use crate::support::port::ECHO;

pub fn open(stage: &Stage, report: &mut Report) {
    // First, so that no pod is still starting while something is timed.
    stage.pods();
    for round_trip in ROUND_TRIPS {
        let site = stage.site_with_forward(round_trip, Some(ECHO));
        already_running(&site, round_trip, report);
        new_process(&site, round_trip, report);
    }
    back_to_back(&stage.site(FAR), report);
}

fn already_running(site: &Site<'_>, round_trip: u64, report: &mut Report) {
    let ways = Way::ALL;
    let routes = ways.map(|way| Route::start(site, way, POD, ECHO));
    let times = warm_turns(site.stage.rounds(7), routes, |route| {
        site.settle();
        timed(|| route.echo()).0
    });
    for (ours, peer) in pairings(&ways) {
        let work = format!("Open and echo a byte, {round_trip} ms: {}", ways[ours].name());
        let row = report.row(work, MS, &times[ours]);
        row.against(&format!("running {}", ways[peer].name()), &times[peer]);
        match (ways[ours], ways[peer], round_trip) {
            (Way::Socket, Way::Kubectl, FAR) => {
                row.target(2.7).headline("Open a tunnel, against a running kubectl")
            }
            (_, Way::Kube, _) => row.target(1.0),
            _ => row,
        };
    }
}

fn new_process(site: &Site<'_>, round_trip: u64, report: &mut Report) {
    let ways = [Way::Kubectl, Way::KubectlSpdy, Way::Connect, Way::PortForward, Way::Front, Way::Proxy];
    let mut unused_pods = site.stage.pods()[1..].iter().map(String::as_str);
    // The last contender is `connect` again, each time to a pod that this sidecar has never reached.
    let contenders: [_; 7] = std::array::from_fn(|index| ways.get(index).copied());
    let [times @ .., first_times] = warm_turns(site.stage.rounds(7), contenders, |way| {
        let (way, pod) = way.map_or_else(|| (Way::Connect, unused_pods.next().unwrap()), |way| (way, POD));
        site.settle();
        let start_and_echo = || {
            let route = Route::start(site, way, pod, ECHO);
            (route.echo(), route)
        };
        timed(start_and_echo).0
    });
    let work = format!("New process and echo a byte, {round_trip} ms");
    for (ours, peer) in pairings(&ways) {
        let row = report.row(format!("{work}: {}", ways[ours].name()), MS, &times[ours]);
        row.against(&format!("new {}", ways[peer].name()), &times[peer]);
        if (ways[ours], ways[peer], round_trip) == (Way::Connect, Way::Kubectl, FAR) {
            row.target(9.0).headline("Open as a new process");
        }
    }
    let row = report.row(format!("{work}: `connect`, first tunnel to the pod"), MS, &first_times);
    row.against("new kubectl", &times[0]);
    if round_trip == FAR {
        row.target(4.0).headline("The same, first tunnel to the pod");
    }
}

/// With no pause in which the sidecar could restock its links.
fn back_to_back(site: &Site<'_>, report: &mut Report) {
    let routes = [Way::Kubectl, Way::Socket].map(|way| Route::start(site, way, POD, ECHO));
    let [peer, ours] = warm_turns(site.stage.rounds(3), routes, |route| {
        timed(|| (0..10).for_each(|_| drop(route.echo()))).0
    });
    report
        .row(format!("Ten opens back to back, {FAR} ms: socket"), MS, &ours)
        .against("running kubectl", &peer);
}

pub fn exchange(stage: &Stage, report: &mut Report) {
    for (round_trip, rounds) in ROUND_TRIPS.into_iter().zip([500, 20, 7]) {
        let site = stage.site_with_forward(round_trip, Some(ECHO));
        let routes = Way::ALL.map(|way| Route::start(&site, way, POD, ECHO));
        let connections = routes.each_ref().map(Route::echo);
        let times = warm_turns(stage.rounds(rounds), connections, |it| timed(|| it.exchange()).0);
        for (ours, peer) in pairings(&Way::ALL) {
            let work = format!("One byte there and back, {round_trip} ms: {}", Way::ALL[ours].name());
            report.row(work, MS, &times[ours]).against(Way::ALL[peer].name(), &times[peer]);
        }
    }
}
