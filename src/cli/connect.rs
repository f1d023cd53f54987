//! `connect`: one tunnel on stdin and stdout.

mod pump;

use std::{
    io,
    net::Shutdown,
    os::{fd::AsFd, unix::net::UnixStream},
    process::ExitCode,
    sync::mpsc,
    thread,
    time::Duration,
};

use clap::Args;
use rustix::{
    io::Errno,
    stdio::{stdin, stdout},
};
use tokio::time::sleep;

use self::pump::{Stop, pump, write_all};
use super::{Outcome, Scope, output, ssh};
use crate::{
    api::{self, End, Reason, UPGRADE_BYTES},
    blocking,
    client::{self, Client, Upgraded},
    volume::Volume,
};

/// What a shell reports for a program whose reader has gone.
const BROKEN_PIPE: u8 = 141;

#[derive(Args)]
pub struct Connect {
    #[command(flatten)]
    scope: Scope,
    /// Take TARGET as a host name of the block that `ssh-config` prints
    #[arg(long, conflicts_with_all = ["context", "namespace"])]
    ssh_host: bool,
    /// A pod, or KIND/NAME: a service, deployment, statefulset, replicaset, daemonset or job
    target: String,
    /// A number or a name
    port: String,
}

impl Connect {
    pub async fn run(self, volume: &Volume) -> Outcome {
        let client = Client::new(volume, Duration::ZERO);
        let mut query = self.scope.query(&self.target, &self.port);
        if self.ssh_host {
            ssh::read_host(&mut query, &client).await?;
        }
        let Upgraded { id, stream, early } = client.tunnel(&query, UPGRADE_BYTES).await?;
        let stream = stream.into_std()?;
        let relayed = relay(&stream, &early)?;
        let api::Tunnel { end, context, namespace, pod, .. } = loop {
            let tunnel = client.get_json::<api::Tunnel>(&format!("/v1/tunnels/{id}"), &()).await;
            match tunnel.map_err(without_record)? {
                // We closed first, and the sidecar has yet to learn whether the pod took our last bytes.
                api::Tunnel { end: None, .. } if relayed != Relayed::Part => {
                    sleep(Duration::from_millis(10)).await;
                }
                tunnel => break tunnel,
            }
        };
        let ours = |end: &End| end.reason == Reason::CallerLost && relayed != Relayed::All;
        match end.filter(|end| !ours(end)) {
            Some(End { clean: false, reason, message }) => {
                let why = format!("{message} ({})", reason.name());
                Err(format!("context {context:?}: the tunnel to {namespace}/{pod} broke: {why}").into())
            }
            Some(End { reason, message, .. }) if relayed != Relayed::Part => {
                if reason == Reason::Unanswered {
                    output::remark(&message);
                }
                Ok(ExitCode::SUCCESS)
            }
            _ => Ok(BROKEN_PIPE.into()),
        }
    }
}

fn without_record(error: client::Error) -> String {
    match error {
        client::Error::Absent { .. } => "the tunnel broke: the sidecar went away".into(),
        error => format!("the tunnel broke: {error}"),
    }
}

#[derive(PartialEq)]
enum Relayed {
    /// Everything up to the tunnel's end.
    All,
    /// Our reader went away, and the sidecar has all of our input.
    AllInput,
    /// Our reader went away with bytes still to carry.
    Part,
}

/// Blocking threads, because stdin and stdout may be files or terminals.
fn relay(tunnel: &UnixStream, early: &[u8]) -> io::Result<Relayed> {
    let (upload, (report, uploaded)) = (tunnel.try_clone()?, mpsc::channel());
    let started = thread::Builder::new().spawn(move || {
        let (result, how) = match pump(stdin(), upload.as_fd()) {
            Stop::End => (Ok(()), Shutdown::Write),
            Stop::Read(error) => (Err(error), Shutdown::Both),
            // The tunnel has ended, and the other thread will learn why.
            Stop::Write(_) | Stop::Unwanted => return,
        };
        _ = report.send(result);
        _ = upload.shutdown(how);
    });
    started.map_err(blocking::no_thread)?;

    match write_all(stdout(), early).map_or_else(Stop::Write, |()| pump(tunnel.as_fd(), stdout())) {
        Stop::Write(Errno::PIPE) => Ok(Relayed::Part),
        Stop::Write(error) => Err(io::Error::other(format!("cannot write to stdout: {error}"))),
        // ssh closes both ends as it exits; what it wrote last must still go out.
        Stop::Unwanted => {
            let sent = matches!(uploaded.recv_timeout(Duration::from_secs(1)), Ok(Ok(())));
            _ = tunnel.shutdown(Shutdown::Both);
            let unread = matches!(rustix::io::read(tunnel, &mut [0]), Ok(1));
            Ok(if sent && !unread { Relayed::AllInput } else { Relayed::Part })
        }
        Stop::End | Stop::Read(_) => match uploaded.try_recv() {
            Ok(Err(error)) => Err(io::Error::other(format!("cannot read stdin: {error}"))),
            _ => Ok(Relayed::All),
        },
    }
}
