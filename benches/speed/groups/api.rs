//! The Kubernetes API through the sidecar's proxy.

use std::time::Duration;

use crate::aws::WRAPPER_NOTE;
use crate::load::Load;
use crate::report::Report;
use crate::row::{CORE_SHARE, MS, Unit};
use crate::sample::{column, median, quantile, time_to_print, warm_turns};
use crate::stage::{EKS, FAR, POD, ROUND_TRIPS, STATIC, Stage};
use crate::support::Run;
use crate::usage::{Cost, cluster_processes};

pub fn kubectl(stage: &Stage, report: &mut Report) {
    report.note(WRAPPER_NOTE);
    let commands = [
        ("kubectl get pod", &["get", "pod", POD][..], "Running", 4.0),
        ("kubectl exec", &["exec", POD, "--", "hostname"], POD, 2.5),
    ];
    for (round_trip, rounds) in ROUND_TRIPS.into_iter().zip([3, 3, 5]) {
        let site = stage.site(round_trip);
        for (name, arguments, expected, target) in commands {
            let contenders = [(false, EKS), (false, STATIC), (true, EKS)];
            let [plugin, token, ours] =
                warm_turns(stage.rounds(rounds), contenders, |&mut (proxied, context)| {
                    let mut kubectl = if proxied { site.proxied_kubectl() } else { site.kubectl() };
                    site.settle();
                    time_to_print(kubectl.args(["--context", context]).args(arguments), expected)
                });
            let work = format!("`{name}` through the proxy, {round_trip} ms");
            let row = report.row(&work, MS, &ours).against("kubectl, AWS plugin", &plugin);
            if round_trip == FAR {
                row.target(target).headline(&format!("{name} through the proxy"));
            }
            report.row(&work, MS, &ours).against("kubectl, static token", &token);
        }
    }
}

type Window = (Cost<2>, Vec<f64>);

pub fn requests(stage: &Stage, report: &mut Report) {
    let site = stage.site(0);
    let peer_socket = site.sidecar.path("kubectl.sock");
    let peer = site.kubectl().args(["proxy", "--unix-socket"]).arg(&peer_socket).start();
    assert!(peer.line().starts_with("Starting to serve"));
    let pod = format!("/api/v1/namespaces/{}/pods/{POD}", stage.namespace.name);
    let contenders = [
        (peer.pid(), peer_socket, pod.clone()),
        (site.sidecar.pid(), site.sidecar.socket(), format!("/v1/proxy/{STATIC}{pod}")),
    ];
    let (server, window) =
        (cluster_processes(&["kube-apiserver"]), Duration::from_millis(stage.size(700, 200)));
    for (clients, who) in [(1, "1 client"), (16, "16 clients")] {
        let [peer, ours] = warm_turns(stage.rounds(5), contenders.each_ref(), |(pid, socket, path)| {
            let load = Load { socket, path, expected: r#""phase":"Running""#, clients };
            Cost::of([&[*pid], &server], || load.run(window))
        });
        let mut add = |what: &str, unit, target: Option<f64>, field: fn(&Window) -> f64| {
            let row =
                report.row(format!("GET a pod over the socket, {who}: {what}"), unit, &column(&ours, field));
            row.against("`kubectl proxy`", &column(&peer, field));
            target.map(|target| row.target(target));
        };
        add("rate", Unit::Rate("/s"), Some(2.0), |(cost, times)| times.len() as f64 / cost.seconds);
        add("median latency", MS, Some(2.0), |(_, times)| median(times));
        add("99th percentile", MS, None, |(_, times)| quantile(times, 0.99));
        add("CPU per request", Unit::Cost("µs"), Some(2.0), |(cost, times)| {
            cost.cpu[0] * 1e6 / times.len() as f64
        });
        add("API server's CPU", CORE_SHARE, None, |(cost, _)| cost.percent(1));
    }
}
