//! Every way to reach a pod's port, ours and the peers', behind one interface.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use crate::kube_peer::KubePeer;
use crate::stage::{STATIC, Site, WEBSOCKET};
use crate::support::{PATIENCE, Process, Run, Tunnel, clean_command, kubeporter};

/// Makes kubectl speak plain SPDY.
pub const NO_WEBSOCKETS: (&str, &str) = ("KUBECTL_PORT_FORWARD_WEBSOCKETS", "false");

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Kubectl,
    KubectlSpdy,
    Kube,
    Socket,
    SocketWebSocket,
    Connect,
    PortForward,
    Front,
    Standing,
    Proxy,
}

impl Way {
    /// The three peers, then ours.
    pub const ALL: [Self; 10] = [
        Self::Kubectl,
        Self::KubectlSpdy,
        Self::Kube,
        Self::Socket,
        Self::SocketWebSocket,
        Self::Connect,
        Self::PortForward,
        Self::Front,
        Self::Standing,
        Self::Proxy,
    ];

    pub fn is_ours(self) -> bool {
        !matches!(self, Self::Kubectl | Self::KubectlSpdy | Self::Kube)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Kubectl => "kubectl",
            Self::KubectlSpdy => "kubectl, SPDY",
            Self::Kube => "kube",
            Self::Socket => "socket",
            Self::SocketWebSocket => "socket, in WebSocket",
            Self::Connect => "`connect`",
            Self::PortForward => "`port-forward`",
            Self::Front => "the front",
            Self::Standing => "standing forward",
            Self::Proxy => "kubectl through the proxy",
        }
    }
}

/// The pairs of (ours, peer) that get a row, as indices into `ways`: each of ours against kubectl's
/// default, and the first of ours against the other peers too.
pub fn pairings(ways: &[Way]) -> Vec<(usize, usize)> {
    let (ours, peers): (Vec<_>, Vec<_>) = (0..ways.len()).partition(|&index| ways[index].is_ours());
    let first = peers.iter().map(|&peer| (ours[0], peer));
    first.chain(ours[1..].iter().map(|&other| (other, peers[0]))).collect()
}

/// A way to one port of one pod, ready to open connections.
pub struct Route {
    pod: String,
    port: u16,
    entrance: Entrance,
    /// The sidecar and the forwarding process, where they take part.
    pub pids: Vec<u32>,
}

enum Entrance {
    /// The mutex only lets threads share the route.
    Port {
        local: u16,
        _forwarder: Option<Mutex<Process>>,
    },
    Socket {
        path: PathBuf,
        context: &'static str,
    },
    Connect {
        dir: PathBuf,
    },
    Kube(KubePeer),
}

impl Route {
    /// Starts the way's process, if it has a lasting one, and waits until that listens.
    pub fn start(site: &Site<'_>, way: Way, pod: &str, port: u16) -> Self {
        let sidecar = &site.sidecar;
        let mut pids = Vec::from_iter(way.is_ours().then(|| sidecar.pid()));
        let mut forward = |command: &mut Command| {
            let process = command.args(["port-forward", pod, &format!(":{port}")]).start();
            let line = process.line();
            let local =
                line.strip_prefix("Forwarding from 127.0.0.1:").and_then(|rest| rest.split(' ').next());
            pids.push(process.pid());
            Entrance::Port { local: local.expect(&line).parse().unwrap(), _forwarder: Some(process.into()) }
        };
        let entrance = match way {
            Way::Kubectl => forward(&mut site.kubectl()),
            Way::KubectlSpdy => forward(site.kubectl().envs([NO_WEBSOCKETS])),
            Way::Kube => Entrance::Kube(KubePeer::new(&sidecar.source())),
            Way::Socket => Entrance::Socket { path: sidecar.socket(), context: STATIC },
            Way::SocketWebSocket => Entrance::Socket { path: sidecar.socket(), context: WEBSOCKET },
            Way::Connect => Entrance::Connect { dir: sidecar.dir() },
            Way::PortForward => forward(&mut sidecar.cli(&[])),
            // With no PATH it cannot hand over to the real kubectl unnoticed.
            Way::Front => forward(
                Command::new(sidecar.dir().join("bin/kubectl"))
                    .env_clear()
                    .env("KUBECONFIG", sidecar.published()),
            ),
            Way::Standing => Entrance::Port { local: site.standing_port, _forwarder: None },
            Way::Proxy => forward(&mut site.proxied_kubectl()),
        };
        Self { pod: pod.into(), port, entrance, pids }
    }

    /// Opens a connection and sends `first` as early as the way allows.
    pub fn open(&self, first: &[u8]) -> Connection {
        let (pod, port, mut pids) = (&self.pod, self.port, self.pids.clone());
        let mut stream: Box<dyn Stream> = match &self.entrance {
            Entrance::Socket { path, context } => {
                let tunnel =
                    Tunnel::open(path, &format!("context={context}&target={pod}&port={port}"), first);
                let tunnel = tunnel.unwrap().unwrap_or_else(|refusal| panic!("{}", refusal.text()));
                return Connection { stream: Box::new(tunnel), pids };
            }
            Entrance::Port { local, .. } => {
                let stream = TcpStream::connect(("127.0.0.1", *local)).unwrap();
                stream.set_nodelay(true).unwrap();
                stream.set_read_timeout(Some(PATIENCE)).unwrap();
                stream.set_write_timeout(Some(PATIENCE)).unwrap();
                Box::new(stream)
            }
            Entrance::Connect { dir } => {
                let mut connect = clean_command(kubeporter());
                connect.args(["connect", pod, &port.to_string()]).env("KUBEPORTER_DIR", dir);
                let child = connect.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map(Piped).unwrap();
                pids.push(child.0.id());
                Box::new(child)
            }
            Entrance::Kube(peer) => Box::new(peer.open(pod, port)),
        };
        stream.write_all(first).unwrap();
        Connection { stream, pids }
    }

    /// Opens a connection to an echo port, and returns once a byte has come back from the pod.
    pub fn echo(&self) -> Connection {
        let byte = [fastrand::u8(..)];
        let mut connection = self.open(&byte);
        connection.expect(&byte);
        connection
    }
}

pub trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Connection {
    pub stream: Box<dyn Stream>,
    /// Every process on the caller's side that carries it.
    pub pids: Vec<u32>,
}

impl Connection {
    /// The next bytes from the pod must be these.
    pub fn expect(&mut self, expected: &[u8]) {
        let mut seen = vec![0; expected.len()];
        self.stream.read_exact(&mut seen).expect("the pod should answer");
        assert_eq!(seen.escape_ascii().to_string(), expected.escape_ascii().to_string());
    }

    /// One byte to an echo port and back.
    pub fn exchange(&mut self) {
        let byte = [fastrand::u8(..)];
        self.stream.write_all(&byte).unwrap();
        self.expect(&byte);
    }
}

/// A program's stdin and stdout, on pipes as ssh would have them.
struct Piped(Child);

impl Read for Piped {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.stdout.as_mut().unwrap().read(buffer)
    }
}

impl Write for Piped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.stdin.as_mut().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}
