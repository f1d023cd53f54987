//! Running programs, to their end or in the background.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process};

use super::{PATIENCE, eventually_some};

/// Ways to run a [`Command`] that cannot hang a test.
pub trait Run {
    /// Starts it with all three streams piped.
    fn start(&mut self) -> Process;

    /// Runs it to its end, with `input` on stdin.
    #[track_caller]
    fn run_with(&mut self, input: impl Into<Vec<u8>>) -> Finished {
        let mut process = self.start();
        let (mut stdin, input) = (process.stdin.take().unwrap(), input.into());
        thread::spawn(move || stdin.write_all(&input));
        process.finish()
    }

    /// Runs it to its end.
    #[track_caller]
    fn run(&mut self) -> Finished {
        self.start().finish()
    }

    /// It must succeed. Gives its stdout, trimmed.
    #[track_caller]
    fn ok(&mut self) -> String {
        self.run().ok()
    }

    /// It must fail. Gives its stderr.
    #[track_caller]
    fn fails(&mut self) -> String {
        self.run().fails()
    }

    /// It must succeed and print JSON.
    #[track_caller]
    fn json(&mut self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }
}

impl Run for Command {
    fn start(&mut self) -> Process {
        let name: String = format!("{self:?}").chars().take(1000).collect();
        let spawned = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));

        let (send_line, lines) = channel();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        thread::spawn(move || {
            let mut line = Vec::new();
            while stdout.read_until(b'\n', &mut line).is_ok_and(|length| length > 0)
                && send_line.send(std::mem::take(&mut line)).is_ok()
            {}
        });

        let stderr = Arc::new(Mutex::new(Vec::new()));
        let (mut pipe, collected) = (child.stderr.take().unwrap(), Arc::clone(&stderr));
        let stderr_reader = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                collected.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Process { name, stdin: child.stdin.take(), child, lines, stderr, stderr_reader }
    }
}

/// A running program, killed when dropped.
pub struct Process {
    name: String,
    child: Child,
    stdin: Option<ChildStdin>,
    lines: Receiver<Vec<u8>>,
    stderr: Arc<Mutex<Vec<u8>>>,
    stderr_reader: JoinHandle<()>,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Writes to its stdin.
    pub fn send(&mut self, input: impl AsRef<[u8]>) {
        self.stdin.as_mut().unwrap().write_all(input.as_ref()).unwrap();
    }

    /// The next line of its stdout, without the line ending.
    #[track_caller]
    pub fn line(&self) -> String {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => String::from_utf8_lossy(&line).trim_end().to_owned(),
            Err(error) => panic!("no line from {}: {error}\n{}", self.name, self.stderr()),
        }
    }

    /// Its stderr so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr.lock().unwrap()).into_owned()
    }

    /// Closes its stdin and waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.stdin = None;
        self.wait()
    }

    /// Waits for it to end by itself, with its stdin still open.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let stdout =
            std::iter::from_fn(|| self.lines.recv_timeout(PATIENCE).ok()).collect::<Vec<_>>().concat();
        let status = eventually_some(&format!("the end of {}", self.name), || {
            self.child.try_wait().unwrap().filter(|_| self.stderr_reader.is_finished())
        });
        let stderr = self.stderr();
        self.stderr.lock().unwrap().clear();
        Finished { name: self.name.clone(), status, stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() && !self.stderr().is_empty() {
            eprintln!("--- stderr of {}\n{}", self.name, self.stderr());
        }
    }
}

/// A program that has ended.
#[derive(Debug)]
pub struct Finished {
    name: String,
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    /// Its stdout, trimmed.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).trim().to_owned()
    }

    /// It must have succeeded. Gives its stdout, trimmed.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert!(
            self.status.success(),
            "{}: {}\n{}\n{:.4000}",
            self.name,
            self.status,
            self.stderr,
            self.text()
        );
        self.text()
    }

    /// It must have failed. Gives its stderr.
    #[track_caller]
    pub fn fails(&self) -> String {
        assert!(
            !self.status.success(),
            "{} should have failed, and printed:\n{:.4000}",
            self.name,
            self.text()
        );
        self.stderr.clone()
    }
}
