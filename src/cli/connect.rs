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

use self::pump::{Stop, pump, write_all};
use super::{Outcome, Scope, output, ssh};
use crate::{
    api::{self, Reason, UPGRADE_BYTES},
    client::{Client, Upgraded},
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
        if let Some(code) = relay(&stream, &early)? {
            return Ok(code);
        }
        let tunnel = client.get_json::<api::Tunnel>(&format!("/v1/tunnels/{id}"), &()).await;
        match tunnel.map_err(|error| format!("the tunnel broke: {error}"))? {
            api::Tunnel { end: Some(end), .. } if end.clean => {
                if end.reason == Reason::Unanswered {
                    output::remark(&end.message);
                }
                Ok(ExitCode::SUCCESS)
            }
            api::Tunnel { end, context, namespace, pod, .. } => {
                let why = end.map_or("the sidecar dropped it".into(), |end| {
                    format!("{} ({})", end.message, end.reason.name())
                });
                Err(format!("context {context:?}: the tunnel to {namespace}/{pod} broke: {why}").into())
            }
        }
    }
}

/// Blocking threads, because stdin and stdout may be files or terminals. Returns `None` once the sidecar
/// has ended the tunnel, or an exit code if our own reader has gone.
fn relay(tunnel: &UnixStream, early: &[u8]) -> io::Result<Option<ExitCode>> {
    let (upload, (report, uploaded)) = (tunnel.try_clone()?, mpsc::channel());
    thread::spawn(move || {
        let (result, how) = match pump(stdin(), upload.as_fd()) {
            Stop::End => (Ok(()), Shutdown::Write),
            Stop::Read(error) => (Err(error), Shutdown::Both),
            // The tunnel has ended, and the other thread will learn why.
            Stop::Write(_) | Stop::Unwanted => return,
        };
        _ = report.send(result);
        _ = upload.shutdown(how);
    });

    match write_all(stdout(), early).map_or_else(Stop::Write, |()| pump(tunnel.as_fd(), stdout())) {
        Stop::Write(Errno::PIPE) => Ok(Some(BROKEN_PIPE.into())),
        Stop::Write(error) => Err(io::Error::other(format!("cannot write to stdout: {error}"))),
        // ssh closes both ends as it exits; what it wrote last must still go out.
        Stop::Unwanted => Ok(Some(match uploaded.recv_timeout(Duration::from_secs(1)) {
            Ok(Ok(())) => ExitCode::SUCCESS,
            _ => BROKEN_PIPE.into(),
        })),
        Stop::End | Stop::Read(_) => match uploaded.try_recv() {
            Ok(Err(error)) => Err(io::Error::other(format!("cannot read stdin: {error}"))),
            _ => Ok(None),
        },
    }
}
