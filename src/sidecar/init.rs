//! The work of PID 1. The sidecar runs as its child, so that reaping orphans never steals a plugin's exit status.

use std::{env, io, os::unix::process::CommandExt, process::Command};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

/// Runs this command again as a child, passes signals on, reaps every process, and returns the child's exit code.
pub async fn supervise() -> io::Result<u8> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut child_ended = signal(SignalKind::child())?;
    let sidecar = Command::new(env::current_exe()?).args(env::args_os().skip(1)).process_group(0).spawn()?;
    let sidecar = Pid::from_child(&sidecar);
    loop {
        tokio::select! {
            _ = terminate.recv() => kill_process(sidecar, Signal::TERM)?,
            _ = interrupt.recv() => kill_process(sidecar, Signal::INT)?,
            _ = child_ended.recv() => while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
                if pid == sidecar {
                    let by_signal = || 128 + status.terminating_signal().unwrap_or_default();
                    return Ok(status.exit_status().unwrap_or_else(by_signal) as u8);
                }
            },
        }
    }
}
