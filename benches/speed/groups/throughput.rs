//! One tunnel at full speed, each way, and the CPU that it costs.

use crate::report::Report;
use crate::route::{Connection, Route, Way, pairings};
use crate::row::{CORE_SHARE, Unit};
use crate::sample::{column, take_turns};
use crate::stage::{POD, Stage};
use crate::support::{Run, random_bytes, sha256};
use crate::usage::{Cost, cluster_processes};

const PORT: u16 = 5001;
/// `transfer.sh` counts a block as sixteen records.
const RECORD: usize = 256 << 10;
const RECORDS_PER_BLOCK: usize = 16;

type Transfer = fn(&mut Connection, &[u8], usize);

pub fn run(stage: &Stage, report: &mut Report) {
    let block = random_bytes(2, RECORD * RECORDS_PER_BLOCK);
    start_service(stage, &block);
    let site = stage.site_with_forward(0, Some(PORT));
    let routes = Way::ALL.map(|way| Route::start(&site, way, POD, PORT));
    let mut connections = routes.each_ref().map(|route| route.open(b"sum 1\n"));
    for connection in &mut connections {
        // Hashing in the pod would be the limit, so a timed upload is only counted, and this one is hashed.
        connection.stream.write_all(&block).unwrap();
        connection.expect(format!("{}  -\n", sha256(&block)).as_bytes());
    }
    let (server, node) =
        (cluster_processes(&["kube-apiserver"]), cluster_processes(&["kubelet", "containerd"]));
    let blocks = stage.size(64, 2);
    let mib = ((blocks * block.len()) >> 20) as f64;

    for (direction, transfer) in [("Upload", upload as Transfer), ("Download", download)] {
        connections.iter_mut().for_each(|connection| transfer(connection, &block, blocks / 8 + 1));
        let costs = take_turns(stage.rounds(4), connections.each_mut(), |connection| {
            let client = connection.pids.clone();
            Cost::of([&client, &server, &node], || transfer(connection, &block, blocks)).0
        });
        let mut add = |what: &str,
                       unit,
                       (ours, peer): (usize, usize),
                       target,
                       field: &dyn Fn(&Cost<3>) -> f64| {
            let work = format!("{direction}{what}");
            let row =
                report.row(format!("{work}: {}", Way::ALL[ours].name()), unit, &column(&costs[ours], field));
            row.against(Way::ALL[peer].name(), &column(&costs[peer], field));
            match (Way::ALL[ours], Way::ALL[peer], target) {
                (Way::Socket, Way::Kubectl, Some(target)) => row.target(target).headline(&work),
                (Way::Connect, Way::Kubectl, Some(target)) => row.target(target),
                (_, Way::Kube, Some(_)) => row.target(1.0),
                _ => row,
            };
        };
        let pairs = pairings(&Way::ALL);
        for &pair in &pairs {
            add("", Unit::Rate("MiB/s"), pair, Some(1.5), &|cost| mib / cost.seconds);
        }
        // kube runs in this process, where its CPU cannot be told from ours.
        for &pair in pairs.iter().filter(|(_, peer)| Way::ALL[*peer] != Way::Kube) {
            add(", client CPU per GiB", Unit::Cost("s"), pair, Some(3.0), &|cost| cost.cpu[0] * 1024.0 / mib);
        }
        add(", API server's CPU", CORE_SHARE, pairs[0], None, &|cost| cost.percent(1));
        add(", kubelet's and containerd's CPU", CORE_SHARE, pairs[0], None, &|cost| cost.percent(2));
    }
}

fn start_service(stage: &Stage, block: &[u8]) {
    for (path, content) in [("/tmp/block", block), ("/tmp/transfer", include_bytes!("../transfer.sh"))] {
        let write = format!("cat >{path} && chmod +x {path}");
        stage.namespace.kubectl().args(["exec", "-i", POD, "--", "sh", "-c", &write]).run_with(content).ok();
    }
    let serve = format!(
        "setsid socat TCP-LISTEN:{PORT},fork,reuseaddr,nodelay EXEC:/tmp/transfer,nofork </dev/null >/dev/null 2>&1 &
         until netstat -ltn | grep -q ':{PORT} '; do sleep 0.05; done"
    );
    stage.namespace.exec(POD, &serve);
}

/// Ends when the pod has counted every byte.
fn upload(connection: &mut Connection, block: &[u8], blocks: usize) {
    connection.stream.write_all(format!("up {blocks}\n").as_bytes()).unwrap();
    (0..blocks).for_each(|_| connection.stream.write_all(block).unwrap());
    connection.expect(format!("{}+0 records in\n", blocks * RECORDS_PER_BLOCK).as_bytes());
}

fn download(connection: &mut Connection, block: &[u8], blocks: usize) {
    connection.stream.write_all(format!("down {blocks}\n").as_bytes()).unwrap();
    let mut seen = vec![0; RECORD];
    for expected in (0..blocks).flat_map(|_| block.chunks(RECORD)) {
        connection.stream.read_exact(&mut seen).unwrap();
        assert!(seen == expected, "the download differs");
    }
}
