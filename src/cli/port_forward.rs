//! `port-forward`, with kubectl's arguments and output.
//!
//! It only listens: each accepted socket is passed to the sidecar, so no byte is copied here.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
    process::ExitCode,
    str::FromStr,
    time::Duration,
};

use clap::Args;
use futures_util::future::try_join_all;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Resource, Rlimit, getrlimit, setrlimit},
    stdio::{stderr, stdout},
};
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
    signal::unix::{SignalKind, signal},
};

use super::{Outcome, Scope, front};
use crate::{
    api::{Destination, End, TunnelQuery, UPGRADE_DESCRIPTOR},
    client::Client,
    socket::{self, Families, accept_each},
    tunnel::{Port, Target},
    volume::Volume,
};

/// How long a new connection waits for a sidecar that is restarting.
const RESTART_TIME: Duration = Duration::from_secs(30);

/// The arguments of `port-forward`.
#[derive(Args, Debug)]
#[command(args_override_self = true)]
pub struct PortForward {
    #[command(flatten)]
    pub(super) scope: Scope,
    /// Fail unless this is a kubeconfig that the sidecar serves
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
    /// The addresses to listen on: IP addresses, or localhost
    #[arg(long, global = true, default_value = "localhost", value_delimiter = ',')]
    address: Vec<Address>,
    /// A pod, or KIND/NAME: a service, deployment, statefulset, replicaset, daemonset or job
    target: Target,
    /// REMOTE, LOCAL:REMOTE, or :REMOTE for any free local port
    #[arg(required = true, value_name = "PORTS")]
    ports: Vec<PortPair>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Address {
    Localhost,
    Ip(IpAddr),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "localhost" {
            Ok(Self::Localhost)
        } else {
            text.parse().map(Self::Ip).map_err(|_| "it is not an IP address")
        }
    }
}

/// `REMOTE`, `LOCAL:REMOTE` or `:REMOTE`.
#[derive(Clone, Debug, PartialEq)]
pub struct PortPair {
    /// `None` means the same number as the remote port, and zero means any.
    local: Option<u16>,
    remote: Port,
}

impl FromStr for PortPair {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (local, remote) = match text.split_once(':') {
            None => (None, text),
            Some(("", remote)) => (Some(0), remote),
            Some((local, remote)) => {
                (Some(local.parse().map_err(|_| format!("{local:?} is not a local port"))?), remote)
            }
        };
        Ok(Self { local, remote: remote.parse()? })
    }
}

impl PortForward {
    pub(super) async fn run(mut self, volume: &Volume) -> Outcome {
        if self.kubeconfig.is_some() && !front::is_served(&mut self, volume).await {
            return Err(
                "the sidecar does not serve that --kubeconfig and context; drop the flag, or use kubectl"
                    .into(),
            );
        }
        self.forward(volume).await
    }

    pub(super) async fn forward(self, volume: &Volume) -> Outcome {
        let (client, target) = (Client::new(volume, Duration::ZERO), self.target.to_string());
        let located = self.ports.iter().map(async |pair| {
            let query = self.scope.query(&target, &pair.remote.to_string());
            client
                .get_json::<Destination>("/v1/target", &query)
                .await
                .map(|destination| (pair, query, destination))
        });
        let located = try_join_all(located).await?;

        let limit = getrlimit(Resource::Nofile).maximum;
        _ = setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit });
        let mut interrupt = signal(SignalKind::interrupt())?;
        let (client, mut listening) = (Client::new(volume, RESTART_TIME), false);
        for (pair, query, Destination { context, namespace, port, requested_port, server_seal, .. }) in
            located
        {
            // A later change of the kubeconfig must not move a running forward to another cluster.
            let query = TunnelQuery {
                context: Some(context),
                namespace: Some(namespace),
                server_seal: Some(server_seal),
                ..query
            };
            let local = pair.local.unwrap_or(requested_port);
            match listen(&self.address, local) {
                Ok(listeners) => {
                    for listener in listeners {
                        let address = listener.local_addr()?;
                        say(stdout(), &format!("Forwarding from {address} -> {port}"));
                        tokio::spawn(serve(listener, address.port(), query.clone(), client.clone()));
                    }
                    listening = true;
                }
                Err(error) => say(stderr(), &format!("Unable to listen on port {local}: {error}")),
            }
        }
        if !listening {
            return Err("unable to listen on any of the requested ports".into());
        }
        interrupt.recv().await;
        Ok(ExitCode::SUCCESS)
    }
}

/// As in kubectl, `localhost` needs one of its two addresses, and all addresses share the first one's port.
fn listen(addresses: &[Address], mut port: u16) -> io::Result<Vec<TcpListener>> {
    let mut listeners: Vec<TcpListener> = Vec::new();
    for address in addresses {
        let ips = match *address {
            Address::Localhost => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            Address::Ip(ip) => vec![ip],
        };
        let mut errors = Vec::new();
        for &ip in &ips {
            let any = if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            let is_bound = |listener: &TcpListener| listener.local_addr().is_ok_and(|bound| bound.ip() == ip);
            if listeners.iter().any(is_bound) || (ip != any && addresses.contains(&Address::Ip(any))) {
                continue;
            }
            match socket::listen(SocketAddr::new(ip, port), Families::One) {
                Ok(listener) => {
                    port = listener.local_addr()?.port();
                    listeners.push(listener);
                }
                Err(error) => errors.push(error),
            }
        }
        if errors.len() == ips.len() {
            return Err(errors.remove(0));
        }
    }
    Ok(listeners)
}

async fn serve(listener: TcpListener, port: u16, query: TunnelQuery, client: Client) {
    let handle = |(stream, _)| {
        say(stdout(), &format!("Handling connection for {port}"));
        let (query, client) = (query.clone(), client.clone());
        tokio::spawn(async move {
            if let Err(error) = hand_over(stream, &query, &client).await {
                say(stderr(), &format!("error forwarding {port} -> {}: {error}", query.port));
            }
        });
    };
    accept_each(|| listener.accept(), handle).await;
}

async fn hand_over(stream: TcpStream, query: &TunnelQuery, client: &Client) -> Result<(), tower::BoxError> {
    // If no tunnel opens, the caller sees a reset and not an empty reply.
    stream.set_zero_linger()?;
    let mut sidecar = client.tunnel(query, UPGRADE_DESCRIPTOR).await?.stream;
    socket::pass(stream.as_fd(), sidecar.as_fd())?;
    drop(stream);
    let mut report = Vec::new();
    _ = sidecar.read_to_end(&mut report).await;
    match serde_json::from_slice::<End>(&report).map_err(|_| "the sidecar went away")? {
        End { clean: true, .. } => Ok(()),
        End { message, .. } => Err(message.into()),
    }
}

/// Prints a line unless that would block: SkyPilot reads the first one and then never reads again.
fn say(to: BorrowedFd<'_>, line: &str) {
    /// A pipe with any room takes this much at once.
    const PIPE_BUF: usize = 4096;
    if poll(&mut [PollFd::from_borrowed_fd(to, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1) {
        _ = rustix::io::write(
            to,
            format!("{}\n", &line[..line.floor_char_boundary(PIPE_BUF - 1)]).as_bytes(),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_address_takes_its_own_family_alone_and_may_overlap_another() {
        let bound = |addresses: &str| {
            let addresses: Vec<_> = addresses.split(',').map(|it| it.parse().unwrap()).collect();
            listen(&addresses, 0)
        };
        let takes_ipv4 = |listeners: Vec<TcpListener>| {
            std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, listeners[0].local_addr().unwrap().port()))
                .is_ok()
        };
        for addresses in ["localhost,0.0.0.0", "0.0.0.0,localhost", "0.0.0.0,::"] {
            assert!(takes_ipv4(bound(addresses).unwrap()), "{addresses}");
        }
        assert!(!takes_ipv4(bound("::").unwrap()));
    }

    #[test]
    fn port_pairs_read_as_in_kubectl() {
        for (text, local, remote) in [
            ("80", None, "80"),
            ("8080:80", Some(8080), "80"),
            (":80", Some(0), "80"),
            ("0:http", Some(0), "http"),
        ] {
            assert_eq!(text.parse(), Ok(PortPair { local, remote: remote.parse().unwrap() }));
        }
        for text in ["", ":", "80:", "80:0", "1:2:3", "70000:80", "http:80"] {
            assert!(text.parse::<PortPair>().is_err(), "{text}");
        }
    }
}
