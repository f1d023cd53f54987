//! The real `kubeporter serve`, in a directory of its own.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::http::exchange;
use super::{
    Plugin, Response, Tunnel, clean_command, eventually, eventually_some, kubeporter, write_atomically,
};

/// A sidecar that has not started yet.
pub struct SidecarBuilder {
    root: TempDir,
    serve: Command,
}

impl SidecarBuilder {
    /// Writes the kubeconfig: a [`Kubeconfig`](super::Kubeconfig), or any text.
    pub fn kubeconfig(self, kubeconfig: &(impl Display + ?Sized)) -> Self {
        write_atomically(&self.path(SOURCE), kubeconfig.to_string());
        self
    }

    pub fn plugin(self, plugin: &Plugin) -> Self {
        self.args([plugin.allow_flag()])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.serve.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.serve.env(name, value);
        self
    }

    /// See [`Sidecar::path`].
    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    /// Starts it, and waits until it is ready.
    #[track_caller]
    pub fn start(self) -> Sidecar {
        let mut sidecar = self.spawn();
        sidecar.wait_for("/readyz");
        sidecar
    }

    /// Starts it, and waits for nothing.
    pub fn spawn(mut self) -> Sidecar {
        Sidecar { child: self.serve.spawn().unwrap(), root: self.root, serve: self.serve }
    }
}

/// Killed when dropped. It prints its log if the test is failing.
pub struct Sidecar {
    root: TempDir,
    serve: Command,
    child: Child,
}

const SOURCE: &str = "config/kubeconfig";

impl Sidecar {
    /// Its environment is `PATH`, `HOME` and `KUBECONFIG`, and its one flag is `--dir`.
    pub fn builder() -> SidecarBuilder {
        let root = TempDir::new().unwrap();
        let path = |relative| root.path().join(relative);
        fs::create_dir(path("config")).unwrap();
        fs::create_dir(path("home")).unwrap();
        let log = fs::File::options().create(true).append(true).open(path("log")).unwrap();
        let mut serve = clean_command(kubeporter());
        serve.arg("serve").arg("--dir").arg(path("run")).current_dir(root.path());
        serve.env("HOME", path("home")).env("KUBECONFIG", path(SOURCE));
        serve.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        SidecarBuilder { root, serve }
    }

    /// A ready sidecar with default settings.
    #[track_caller]
    pub fn start(kubeconfig: &(impl Display + ?Sized)) -> Self {
        Self::builder().kubeconfig(kubeconfig).start()
    }

    /// A path in its temporary directory, which holds `config/kubeconfig`, `home/`, `log`, and the shared
    /// volume `run/`.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    /// The shared volume.
    pub fn dir(&self) -> PathBuf {
        self.path("run")
    }

    pub fn socket(&self) -> PathBuf {
        self.dir().join("api.sock")
    }

    /// The kubeconfig that it reads.
    pub fn source(&self) -> PathBuf {
        self.path(SOURCE)
    }

    /// The kubeconfig that it writes.
    pub fn published(&self) -> PathBuf {
        self.dir().join("kubeconfig")
    }

    /// Replaces the kubeconfig with a different one, and waits until it has been loaded or refused.
    #[track_caller]
    pub fn reload(&self, kubeconfig: &(impl Display + ?Sized)) {
        // The first load is counted just after the sidecar becomes ready.
        eventually("the first load", || self.metric("kubeporter_reloads_total") > 0.0);
        let before = self.metric("kubeporter_reloads_total");
        write_atomically(&self.source(), kubeconfig.to_string());
        eventually("a reload", || self.metric("kubeporter_reloads_total") > before);
    }

    /// `kubeporter ARGS`, pointed at this sidecar.
    pub fn cli(&self, args: &[&str]) -> Command {
        let mut command = clean_command(kubeporter());
        command.args(args).env("KUBEPORTER_DIR", self.dir());
        command
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.request("GET", path, &[], b"")
    }

    #[track_caller]
    pub fn post(&self, path: &str) -> Response {
        self.request("POST", path, &[], b"")
    }

    #[track_caller]
    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Response {
        self.try_request(method, path, headers, body).unwrap()
    }

    /// For a sidecar that may be down.
    pub fn try_request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> std::io::Result<Response> {
        let length = body.len().to_string();
        let mut headers = headers.to_vec();
        if !body.is_empty() {
            headers.push(("Content-Length", &length));
        }
        Ok(exchange(&self.socket(), &format!("{method} {path}"), &headers, body)?.0)
    }

    /// The bearer token of a context.
    #[track_caller]
    pub fn token(&self, context: &str) -> String {
        let answer = self.get(&format!("/v1/token?context={}", super::encode(context))).ok();
        answer["token"].as_str().unwrap().to_owned()
    }

    /// A tunnel in the current context and its namespace, which must be granted.
    #[track_caller]
    pub fn tunnel(&self, target: &str, port: impl Display) -> Tunnel {
        match self.try_tunnel(&format!("target={target}&port={port}")) {
            Ok(tunnel) => tunnel,
            Err(refusal) => panic!("no tunnel to {target}:{port}: {} {}", refusal.status, refusal.text()),
        }
    }

    /// A tunnel for any query string, or the refusal.
    #[track_caller]
    pub fn try_tunnel(&self, query: &str) -> Result<Tunnel, Response> {
        Tunnel::open(&self.socket(), query, b"").unwrap()
    }

    /// The sum of the series that match `name` or `name{label="value",...}`; 0 when there is none.
    #[track_caller]
    pub fn metric(&self, selector: &str) -> f64 {
        fn parts(series: &str) -> Vec<&str> {
            series.split(['{', ',', '}']).filter(|part| !part.is_empty()).collect()
        }
        let (wanted, page) = (parts(selector), self.get("/metrics").text());
        let samples = page.lines().filter_map(|line| line.rsplit_once(' '));
        let matching = samples.filter(|(series, _)| wanted.iter().all(|part| parts(series).contains(part)));
        matching.fold(0.0, |sum, (_, value)| sum + value.parse::<f64>().unwrap())
    }

    /// Everything it has logged, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap()).into_owned()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Resident memory now.
    pub fn rss_kib(&self) -> u64 {
        self.status_kib("VmRSS:")
    }

    /// The same without the program's own pages, which the kernel loads and drops as it likes.
    pub fn heap_kib(&self) -> u64 {
        self.status_kib("RssAnon:")
    }

    /// The most resident memory it has ever had.
    pub fn peak_rss_kib(&self) -> u64 {
        self.status_kib("VmHWM:")
    }

    fn status_kib(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status.split_whitespace().skip_while(|word| *word != field).nth(1).unwrap().parse().unwrap()
    }

    /// How many descriptors it has open.
    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until it exits.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually_some("the sidecar's exit", || self.child.try_wait().unwrap())
    }

    /// Ends it with SIGKILL, and leaves its directory as it is.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Kills it if it still runs, starts it again in the same directory, and waits until it is ready.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.child = self.serve.spawn().unwrap();
        self.wait_for("/readyz");
    }

    /// Waits until `/healthz` or `/readyz` answers 200.
    #[track_caller]
    pub fn wait_for(&mut self, route: &str) {
        eventually(route, || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the sidecar exited");
            self.try_request("GET", route, &[], b"").is_ok_and(|response| response.status == 200)
        });
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the end of the sidecar's log\n{}",
                lines[lines.len().saturating_sub(100)..].join("\n")
            );
        }
    }
}
