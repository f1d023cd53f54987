//! `connect`: one tunnel on stdin and stdout.

use std::{
    io,
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    process::ExitCode,
    sync::mpsc,
    thread,
    time::Duration,
};

use clap::Args;
use rustix::{
    buffer::spare_capacity,
    event::{PollFd, PollFlags, poll},
    io::{Errno, retry_on_intr},
    stdio::{stdin, stdout},
};

use super::{Outcome, Scope, ssh};
use crate::{
    api::{self, UPGRADE_BYTES},
    client::{Client, Upgraded},
    volume::Volume,
};

const BUFFER: usize = 256 * 1024;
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
        stream.set_nonblocking(false)?;
        if let Some(code) = relay(&stream, &early)? {
            return Ok(code);
        }
        let tunnel = client.get_json::<api::Tunnel>(&format!("/v1/tunnels/{id}"), &()).await;
        match tunnel.map_err(|error| format!("the tunnel broke: {error}"))? {
            api::Tunnel { end: Some(end), .. } if end.clean => Ok(ExitCode::SUCCESS),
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
        let mut buffer = Vec::with_capacity(BUFFER);
        loop {
            match read(stdin(), &mut buffer) {
                Ok(1..) if write_all(upload.as_fd(), &buffer).is_ok() => {}
                // The tunnel has ended, and the other thread will learn why.
                Ok(1..) => return,
                end => {
                    let how = if end.is_ok() { Shutdown::Write } else { Shutdown::Both };
                    _ = report.send(end);
                    _ = upload.shutdown(how);
                    return;
                }
            }
        }
    });

    let mut buffer = Vec::with_capacity(BUFFER);
    buffer.extend_from_slice(early);
    loop {
        match write_all(stdout(), &buffer) {
            Err(Errno::PIPE) => return Ok(Some(BROKEN_PIPE.into())),
            written => written?,
        }
        let mut watched =
            [PollFd::new(tunnel, PollFlags::IN), PollFd::from_borrowed_fd(stdout(), PollFlags::empty())];
        retry_on_intr(|| poll(&mut watched, None))?;
        if watched[0].revents().is_empty() {
            // ssh closes both ends as it exits; what it wrote last must still go out.
            let finished = matches!(uploaded.recv_timeout(Duration::from_secs(1)), Ok(Ok(_)));
            return Ok(Some(if finished { ExitCode::SUCCESS } else { BROKEN_PIPE.into() }));
        }
        if read(tunnel.as_fd(), &mut buffer).unwrap_or(0) == 0 {
            return match uploaded.try_recv() {
                Ok(Err(error)) => Err(io::Error::other(format!("cannot read stdin: {error}"))),
                _ => Ok(None),
            };
        }
    }
}

fn read(from: BorrowedFd<'_>, buffer: &mut Vec<u8>) -> Result<usize, Errno> {
    buffer.clear();
    when_ready(from, PollFlags::IN, || rustix::io::read(from, spare_capacity(buffer)))
}

fn write_all(to: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        bytes = &bytes[when_ready(to, PollFlags::OUT, || rustix::io::write(to, bytes))?..];
    }
    Ok(())
}

/// Whoever started us may have left our descriptors non-blocking.
fn when_ready(
    fd: BorrowedFd<'_>,
    event: PollFlags,
    mut act: impl FnMut() -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    loop {
        match act() {
            Err(Errno::AGAIN | Errno::INTR) => _ = poll(&mut [PollFd::from_borrowed_fd(fd, event)], None),
            done => return done,
        }
    }
}
