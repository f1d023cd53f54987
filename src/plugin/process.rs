//! One child process, with everything it starts, bounded in time and output.

use std::io;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

/// The most a plugin may write to stdout, and to stderr.
pub(super) const MAX_OUTPUT: usize = 1 << 20;
/// How long after a plugin's exit its children may hold the pipes open.
const LINGER: Duration = Duration::from_millis(250);

/// A running plugin. Dropping it kills its whole process group.
pub(super) struct Process {
    child: Child,
    group: Option<Pid>,
}

pub(super) enum Ending {
    Exited(ExitStatus),
    TimedOut,
    TooMuchOutput,
    /// It asked for a person.
    Prompted,
    Lost(io::Error),
}

pub(super) struct Output {
    pub ending: Ending,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.process_group(0).kill_on_drop(true).spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(Self { child, group })
    }

    /// Collects output until the plugin exits, runs out of time or room, or prints one of `prompts`.
    pub async fn finish(mut self, timeout: Duration, prompts: &[String]) -> Output {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let ending =
            self.watch(timeout, prompts, &mut stdout, &mut stderr).await.unwrap_or_else(Ending::Lost);
        Output { ending, stdout, stderr }
    }

    async fn watch(
        &mut self,
        timeout: Duration,
        prompts: &[String],
        stdout: &mut Vec<u8>,
        stderr: &mut Vec<u8>,
    ) -> io::Result<Ending> {
        let pipes = self.child.stdout.take().zip(self.child.stderr.take());
        let (mut out, mut err) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let (mut out_open, mut err_open, mut status) = (true, true, None);
        let mut deadline = pin!(sleep(timeout));
        while out_open || err_open || status.is_none() {
            tokio::select! {
                // Output that is already waiting is read even if the deadline has passed meanwhile.
                biased;
                read = out.read_buf(stdout), if out_open => {
                    let read = read?;
                    out_open = read > 0;
                    // A credential may hold any text.
                    if !stdout.trim_ascii_start().starts_with(b"{") && has_new_prompt(stdout, read, prompts) {
                        return Ok(Ending::Prompted);
                    }
                }
                read = err.read_buf(stderr), if err_open => {
                    let read = read?;
                    err_open = read > 0;
                    if has_new_prompt(stderr, read, prompts) {
                        return Ok(Ending::Prompted);
                    }
                }
                exited = self.child.wait(), if status.is_none() => {
                    status = Some(exited?);
                    deadline.as_mut().reset(Instant::now() + LINGER);
                }
                () = &mut deadline => break,
            }
            if stdout.len().max(stderr.len()) > MAX_OUTPUT {
                return Ok(Ending::TooMuchOutput);
            }
        }
        Ok(status.map_or(Ending::TimedOut, Ending::Exited))
    }
}

/// Whether a prompt ends within the last `read` bytes of `output`.
fn has_new_prompt(output: &[u8], read: usize, prompts: &[String]) -> bool {
    prompts.iter().any(|prompt| {
        String::from_utf8_lossy(&output[output.len().saturating_sub(read + prompt.len())..]).contains(prompt)
    })
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(group) = self.group {
            // It fails only when the group is already empty.
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
