//! Many tunnels at once.

use std::sync::Barrier;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::report::Report;
use crate::route::{Connection, Route, Way};
use crate::row::{MIB, MS, Unit};
use crate::sample::{column, take_turns, timed};
use crate::stage::{FAR, POD, Site, Stage};
use crate::support::port::ECHO;
use crate::usage::resident_kib;

const WAYS: [Way; 3] = [Way::Kubectl, Way::KubectlSpdy, Way::Socket];
/// The container runtime can take a second to close a connection.
const CLOSING_TIME: Duration = Duration::from_millis(1200);

/// A route to each pod, each used once. For kubectl that is a process per pod.
fn used_routes(site: &Site<'_>, way: Way, pods: &[String]) -> Vec<Route> {
    let routes: Vec<_> = pods.iter().map(|pod| Route::start(site, way, pod, ECHO)).collect();
    routes.iter().for_each(|route| drop(route.echo()));
    site.settle();
    routes
}

/// Milliseconds until the last of `count` simultaneous opens has its echo, and the connections.
fn open_at_once(routes: &[Route], count: usize) -> (f64, Vec<Connection>) {
    let gate = Barrier::new(count);
    let open = |route: &Route| {
        gate.wait();
        (Instant::now(), route.echo(), Instant::now())
    };
    let opens: Vec<_> = thread::scope(|scope| {
        let spread = routes.iter().cycle().take(count);
        let threads: Vec<_> = spread.map(|route| scope.spawn(move || open(route))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let (start, end) =
        (opens.iter().map(|it| it.0).min().unwrap(), opens.iter().map(|it| it.2).max().unwrap());
    ((end - start).as_secs_f64() * 1000.0, opens.into_iter().map(|it| it.1).collect())
}

pub fn burst(stage: &Stage, report: &mut Report) {
    let count = stage.size(100, 10);
    for round_trip in [0, FAR] {
        let [kubectl, spdy, ours] = take_turns(stage.rounds(9), WAYS, |&mut way| {
            let site = stage.site(round_trip);
            let routes = used_routes(&site, way, &[POD.into()]);
            let first = open_at_once(&routes, count).0;
            sleep(CLOSING_TIME);
            [first, open_at_once(&routes, count).0]
        });
        for (index, time) in ["first", "repeated"].into_iter().enumerate() {
            let work = format!("Burst of {count} opens, {time}, {round_trip} ms");
            let [kubectl, spdy, ours] = [&kubectl, &spdy, &ours].map(|it| column(it, |times| times[index]));
            let row = report.row(&work, MS, &ours).against("running kubectl", &kubectl);
            if time == "repeated" {
                row.target(1.5);
            }
            if round_trip == FAR {
                row.headline(&format!("Burst of {count} opens, {time}"));
            }
            report.row(&work, MS, &ours).against("running kubectl, SPDY", &spdy);
        }
    }
}

struct Crowd {
    open: f64,
    exchange: f64,
    resident_kib: f64,
    added_kib: f64,
}

fn gather(stage: &Stage, way: Way, pods: &[String], count: usize) -> Crowd {
    let site = stage.site(0);
    let routes = used_routes(&site, way, pods);
    let mut pids: Vec<_> = routes.iter().flat_map(|route| route.pids.clone()).collect();
    pids.dedup();
    let before = resident_kib(&pids);
    let (open, mut connections) = open_at_once(&routes, count);
    sleep(Duration::from_millis(count as u64));
    let resident_kib = resident_kib(&pids);
    let (exchange, ()) = timed(|| connections.iter_mut().for_each(Connection::exchange));
    drop(connections);
    sleep(Duration::from_millis(count as u64));
    Crowd { open, exchange: exchange / count as f64, resident_kib, added_kib: resident_kib - before }
}

pub fn crowd(stage: &Stage, report: &mut Report) {
    let (pods, (some, many)) = (stage.pods(), stage.size((100, 1000), (6, 30)));
    let one = &pods[..1];
    for (count, pods) in [(1, one), (some, one), (some, pods), (many, one), (many, pods)] {
        let rounds = stage.rounds(if count == many { 2 } else { 3 });
        let [peer, ours] =
            take_turns(rounds, [Way::Kubectl, Way::Socket], |way| gather(stage, *way, pods, count));
        let crowd = match (count, pods.len()) {
            (1, _) => "1 tunnel".into(),
            (_, 1) => format!("{count} tunnels to one pod"),
            (_, pods) => format!("{count} tunnels over {pods} pods"),
        };
        let mut add = |what: &str, unit, limit: Option<f64>, field: &dyn Fn(&Crowd) -> f64| {
            let row = report.row(format!("{crowd}: {what}"), unit, &column(&ours, field));
            row.against("a running kubectl per pod", &column(&peer, field));
            limit.map(|limit| row.at_most(limit));
        };
        add("open at once", MS, None, &|it| it.open);
        add("one byte there and back", MS, None, &|it| it.exchange);
        add("resident memory", MIB, None, &|it| it.resident_kib / 1024.0);
        if count == many {
            add("memory per idle tunnel", Unit::Cost("KiB"), Some(100.0), &|it| it.added_kib / count as f64);
        }
    }
}
