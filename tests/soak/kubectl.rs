//! The same faults, at the same moment, for `kubeporter port-forward` and `kubectl port-forward`, both with
//! default settings. Only kubeporter's column is asserted.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::faults::SPELL;
use crate::support::{Cluster, Process, Relay, Run, Sidecar, port, random_bytes};
use crate::traffic::expect;

const BYSTANDERS: usize = 10;
/// How long after a fault each forwarder is watched. It is past both the ping deadline and kubectl's
/// 30 seconds for making a stream.
const WATCHED: Duration = Duration::from_secs(35);

struct Forwarder {
    process: Process,
    echo: u16,
    zeros: u16,
    closed: u16,
    /// Connections from before the fault.
    bystanders: Vec<TcpStream>,
}

fn connect(port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    Ok(stream)
}

fn echo(mut stream: &TcpStream) -> io::Result<()> {
    let bytes = random_bytes(stream.local_addr()?.port().into(), 1000);
    stream.write_all(&bytes)?;
    expect(&mut stream, &bytes)
}

impl Forwarder {
    fn start(mut program: Command) -> Self {
        let remote = [port::ECHO, port::ZEROS, port::CLOSED].map(|port| format!(":{port}"));
        let process = program.args(["port-forward", "--address=127.0.0.1", "a"]).args(&remote).start();
        let [echo_port, zeros, closed] =
            remote.map(|_| process.line().split([':', ' ']).nth(3).unwrap().parse().unwrap());
        let bystanders: Vec<_> = (0..BYSTANDERS).map(|_| connect(echo_port).unwrap()).collect();
        for stream in &bystanders {
            stream.set_read_timeout(Some(WATCHED)).and_then(|()| echo(stream)).unwrap();
        }
        Self { process, echo: echo_port, zeros, closed, bystanders }
    }

    /// A download that has begun, and that nobody reads.
    fn download(&self) -> TcpStream {
        let mut stream = connect(self.zeros).unwrap();
        stream.set_read_timeout(Some(WATCHED)).and_then(|()| stream.read_exact(&mut [0])).unwrap();
        stream
    }

    /// What a user sees from now on: the time until a new connection works, and the fate of the old ones.
    fn aftermath(mut self) -> (Option<Duration>, String) {
        let ended = Instant::now();
        let (recovery, mut fates) = thread::scope(|scope| {
            let fates: Vec<_> = self.bystanders.iter().map(|stream| scope.spawn(|| fate(stream))).collect();
            let mut recovery = None;
            while recovery.is_none() && self.process.is_running() && ended.elapsed() < WATCHED {
                recovery = connect(self.echo).and_then(|stream| echo(&stream)).ok().map(|()| ended.elapsed());
                sleep(Duration::from_millis(20));
            }
            (recovery, fates.into_iter().map(|fate| fate.join().unwrap()).collect::<Vec<_>>())
        });
        fates.sort_unstable();
        let old: Vec<_> =
            fates.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0])).collect();
        let new = match (self.process.is_running(), recovery) {
            (false, _) => "exits".into(),
            (true, None) => format!("no new connection works in {WATCHED:?}"),
            (true, Some(time)) => format!("a new connection works after {time:.2?}"),
        };
        (recovery, format!("{new}; {}", old.join(", ")))
    }
}

fn fate(stream: &TcpStream) -> &'static str {
    match echo(stream).map_err(|error| error.kind()) {
        Ok(()) => "carry on",
        Err(ErrorKind::InvalidData) => "get wrong bytes",
        Err(ErrorKind::WouldBlock) => "hang",
        // Linux reports a reset that follows the peer's FIN as a broken pipe.
        Err(ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe) => "end as if complete",
        Err(_) => "are reset",
    }
}

#[test]
#[ignore = "needs a test cluster of its own"]
fn soak_beside_kubectl() {
    let cluster = Cluster::main();
    let (namespace, relay) = (cluster.namespace(), Relay::new(&cluster));
    namespace.start_boxes(&["a"]);
    let mut config = namespace.kubeconfig();
    config.json["clusters"][0]["cluster"] = relay.entry(&cluster);
    let sidecar = Sidecar::start(&config);

    // A fault returns the connections that it wants held open while the forwarders are watched.
    let compare = |name: &str, expected_fate: &str, fault: &dyn Fn(&[Forwarder; 2]) -> Vec<TcpStream>| {
        let both = [sidecar.cli(&[]), cluster.kubectl_with(&sidecar.source())].map(Forwarder::start);
        let _held = fault(&both);
        let [(recovery, ours), (_, theirs)] = thread::scope(|scope| {
            both.map(|forwarder| scope.spawn(|| forwarder.aftermath())).map(|watch| watch.join().unwrap())
        });
        println!("| {name} | {ours} | {theirs} |");
        recovery.is_some() && ours.ends_with(&format!("; {BYSTANDERS} {expected_fate}"))
    };

    println!("| Fault | kubeporter port-forward | kubectl port-forward |\n|---|---|---|");
    let as_promised = [
        compare("A caller stops reading", "carry on", &|both| {
            let stalled = both.iter().map(Forwarder::download).collect();
            sleep(SPELL);
            stalled
        }),
        compare("A caller dies in a download", "carry on", &|both| {
            both.iter().for_each(|forwarder| drop(forwarder.download()));
            sleep(SPELL);
            Vec::new()
        }),
        compare("A caller tries a closed port", "carry on", &|both| {
            let refused = both.iter().map(|forwarder| connect(forwarder.closed).unwrap()).collect();
            sleep(SPELL);
            refused
        }),
        compare("The pod is recreated", "are reset", &|_| {
            namespace.delete_pod("a");
            namespace.start_boxes(&["a"]);
            Vec::new()
        }),
        compare("The network loses its connections in silence", "are reset", &|_| {
            relay.black_hole();
            sleep(SPELL);
            relay.heal();
            Vec::new()
        }),
        compare("The API server restarts", "are reset", &|_| {
            cluster.restart_apiserver();
            Vec::new()
        }),
    ];
    assert_eq!(as_promised, [true; 6]);
}
