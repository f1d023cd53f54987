//! Runs invocations, a bounded number at a time.

use std::collections::HashMap;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::process::Command;
use tokio::sync::Semaphore;

use super::home::{self, Home, Homes};
use super::invocation::Invocation;
use super::process::{Ending, Output, Process};
use super::program;
use super::redact::Secrets;
use super::reply::{self, Reply};
use super::vet::Variables;

/// Runs that may be starting at once, which is when they use the processor.
const MAX_STARTING: usize = 8;
/// After this long a run is taken to be waiting on something, and another may start.
const STARTING_TIME: Duration = Duration::from_secs(1);
const MAX_RUNNING: usize = 32;
/// Fewer than all, so that one provider's outage leaves room for the others.
const MAX_RUNNING_PER_PLUGIN: usize = 24;

/// A run that gave no credential. Each `stderr` is a closing clause with the end of what the plugin
/// said, secrets blanked, or is empty.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// No program for the plugin was found.
    #[error(
        "plugin {plugin} is not installed: there is no executable `{program}`; copy it into the sidecar's \
         image, on its PATH{install_hint}"
    )]
    NotInstalled {
        /// The plugin's name.
        plugin: String,
        /// What was looked for.
        program: String,
        /// The stanza's `installHint` as a closing clause, or nothing.
        install_hint: String,
    },

    /// The plugin's home directory could not be made.
    #[error("cannot make a plugin's home in {}: {cause}; make --state-dir a writable directory", path.display())]
    Home {
        /// The directory of all homes.
        path: PathBuf,
        /// The system's error.
        cause: String,
    },

    /// The program could not be started or followed.
    #[error(
        "cannot run plugin {plugin}: {cause}; check that it, and any interpreter it needs, runs in this image"
    )]
    Start {
        /// The plugin's name.
        plugin: String,
        /// The system's error.
        cause: String,
    },

    /// The deadline passed.
    #[error(
        "plugin {plugin} timed out after {timeout:?} and was killed; check that it needs no person and can \
         reach its provider, or raise --plugin-timeout{stderr}"
    )]
    TimedOut {
        /// The plugin's name.
        plugin: String,
        /// The deadline.
        timeout: Duration,
        /// What it said.
        stderr: String,
    },

    /// The output cap was passed.
    #[error(
        "plugin {plugin} printed more than 1 MiB and was killed; keep its stdout to an ExecCredential, and its stderr short"
    )]
    TooMuchOutput {
        /// The plugin's name.
        plugin: String,
    },

    /// The plugin asked someone to log in.
    #[error("plugin {plugin}: the login needs a person; {fix}{stderr}")]
    NeedsPerson {
        /// The plugin's name.
        plugin: String,
        /// What to do instead.
        fix: String,
        /// What it said.
        stderr: String,
    },

    /// The plugin exited with an error, or was killed by something else.
    #[error("plugin {plugin} failed ({status}); {fix}{stderr}")]
    Failed {
        /// The plugin's name.
        plugin: String,
        /// Its exit status.
        status: std::process::ExitStatus,
        /// The catalog's advice for what it said, or general advice.
        fix: String,
        /// What it said.
        stderr: String,
    },

    /// The plugin's stdout is not a usable `ExecCredential`.
    #[error("the plugin's output {problem}; run it by hand to see what it prints{stderr}")]
    Reply {
        /// What is wrong with it.
        problem: String,
        /// What it said.
        stderr: String,
    },
}

/// Runs plugins, each in its own home directory and process group.
pub struct Runner {
    setting: Arc<Setting>,
    starting: Semaphore,
    running: Semaphore,
    running_by_plugin: Mutex<HashMap<String, Arc<Semaphore>>>,
}

/// What the blocking parts of a run need.
struct Setting {
    homes: Homes,
    pod: Variables,
    timeout: Duration,
}

impl Runner {
    /// A runner that keeps plugins' files under `homes`, which it makes when first needed, and gives
    /// each run `timeout`, not counting any wait for its turn.
    pub fn new(homes: PathBuf, timeout: Duration) -> Runner {
        Self::in_pod(homes, timeout, home::pod_variables())
    }

    fn in_pod(homes: PathBuf, timeout: Duration, pod: Variables) -> Runner {
        Runner {
            setting: Arc::new(Setting { homes: Homes::new(homes), pod, timeout }),
            starting: Semaphore::new(MAX_STARTING),
            running: Semaphore::new(MAX_RUNNING),
            running_by_plugin: Mutex::default(),
        }
    }

    /// Runs the plugin once. However this ends, dropping the future included, its process group is killed.
    /// No error shows `earlier`, the token of its last good run.
    pub async fn run(
        &self,
        invocation: &Invocation,
        earlier: Option<SecretString>,
    ) -> Result<Reply, RunError> {
        let new_lane = || Arc::new(Semaphore::new(MAX_RUNNING_PER_PLUGIN));
        let lane =
            self.running_by_plugin.lock().entry(invocation.name().into()).or_insert_with(new_lane).clone();
        let _running = (lane.acquire().await, self.running.acquire().await);
        let starting = self.starting.acquire().await;

        let (process, home) = self.blocking(invocation, Setting::start).await?;
        let prompts = invocation.entry.login.as_ref().map_or(&[][..], |login| &login.prompts);
        let mut finish = pin!(process.finish(self.setting.timeout, prompts));
        let quick = tokio::time::timeout(STARTING_TIME, &mut finish).await;
        drop(starting);
        let output = match quick {
            Ok(output) => output,
            Err(_) => finish.await,
        };
        self.blocking(invocation, move |setting, invocation| {
            setting.conclude(invocation, &output, &home, earlier.as_ref())
        })
        .await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        invocation: &Invocation,
        work: impl FnOnce(&Setting, &Invocation) -> Result<T, RunError> + Send + 'static,
    ) -> Result<T, RunError> {
        let (setting, owned) = (self.setting.clone(), invocation.clone());
        let done = crate::blocking::run(move || work(&setting, &owned)).await;
        done.map_err(|e| RunError::Start { plugin: invocation.name().into(), cause: e.to_string() })?
    }
}

impl Setting {
    fn start(&self, invocation: &Invocation) -> Result<(Process, Home), RunError> {
        let Invocation { entry, given } = invocation;
        let search = self.pod.get("PATH").map_or("", String::as_str).as_ref();
        let programs = entry.programs();
        let program = program::find_any(&programs, search).ok_or_else(|| RunError::NotInstalled {
            plugin: entry.name.clone(),
            program: programs.first().map(|program| program.display().to_string()).unwrap_or_default(),
            install_hint: given.install_hint.0.clone(),
        })?;
        let home = self.homes.prepare(invocation, &self.pod);
        let home =
            home.map_err(|e| RunError::Home { path: self.homes.root.clone(), cause: e.to_string() })?;
        let instead =
            given.without.as_ref().filter(|without| program::find(&without.program, search).is_none());

        let mut command = Command::new(program);
        command
            .args(&entry.subcommand)
            .args(&entry.add)
            .args(instead.map(|without| &without.add))
            .args(&given.args);
        command.env_clear().envs(&entry.defaults);
        let is_passed = |name: &String| !home::is_reserved(name) && !given.withheld.contains(name);
        command.envs(self.pod.iter().filter(|(name, _)| is_passed(name)));
        command.envs(home.env.clone()).envs(&given.env).env("KUBERNETES_EXEC_INFO", &given.exec_info);
        let process = Process::spawn(command.current_dir(&home.path));
        let process =
            process.map_err(|e| RunError::Start { plugin: entry.name.clone(), cause: e.to_string() })?;
        Ok((process, home))
    }

    fn conclude(
        &self,
        invocation: &Invocation,
        output: &Output,
        home: &Home,
        earlier: Option<&SecretString>,
    ) -> Result<Reply, RunError> {
        let Invocation { entry, given } = invocation;
        let plugin = entry.name.clone();
        let stderr = || match self.secrets(invocation, output, home, earlier).tail(&output.stderr) {
            tail if tail.is_empty() => tail,
            // What the file held can no longer be blanked.
            _ if home.mirror.has_lost_a_file() => {
                "; one of its files changed during the run, so try again".into()
            }
            tail => format!("; it said: {tail}"),
        };
        Err(match output.ending {
            Ending::Exited(status) if status.success() => {
                match reply::parse(&output.stdout, &given.api_version) {
                    Ok(reply) => return Ok(reply),
                    Err(problem) => RunError::Reply { problem, stderr: stderr() },
                }
            }
            Ending::Exited(status) => {
                let said = String::from_utf8_lossy(&output.stderr);
                let hint = entry.hints.iter().find(|(sign, _)| said.contains(*sign));
                let fix =
                    hint.map_or("check the identity and files that the sidecar has for it", |(_, fix)| fix);
                RunError::Failed { plugin, status, fix: fix.into(), stderr: stderr() }
            }
            Ending::Prompted => {
                let fix = entry.login.as_ref().map(|login| login.fix.clone()).unwrap_or_default();
                RunError::NeedsPerson { plugin, fix, stderr: stderr() }
            }
            Ending::TimedOut => RunError::TimedOut { plugin, timeout: self.timeout, stderr: stderr() },
            Ending::TooMuchOutput => RunError::TooMuchOutput { plugin },
            Ending::Lost(ref cause) => RunError::Start { plugin, cause: cause.to_string() },
        })
    }

    /// Everything that the plugin was given, could read or printed.
    fn secrets(
        &self,
        invocation: &Invocation,
        output: &Output,
        home: &Home,
        earlier: Option<&SecretString>,
    ) -> Secrets {
        let given = &invocation.given;
        let mut secrets = Secrets::default();
        given.args.iter().for_each(|arg| secrets.add_argument(arg));
        given.env.values().for_each(|value| secrets.add(value));
        secrets.add_output(&String::from_utf8_lossy(&output.stdout));
        secrets.add(earlier.map_or("", ExposeSecret::expose_secret));
        // The cluster's exec extension may hold a secret.
        let info: serde_json::Value = serde_json::from_str(&given.exec_info).unwrap_or_default();
        if let Some(extension) = info.pointer("/spec/cluster/config").filter(|config| !config.is_null()) {
            secrets.add_output(&extension.to_string());
        }
        self.pod.values().for_each(|value| secrets.add_ambient(value));
        let named =
            self.pod.iter().filter(|(name, _)| names_a_file(name)).map(|(_, path)| PathBuf::from(path));
        named.chain(home.files()).for_each(|path| secrets.add_file(&path));
        secrets
    }
}

/// Whether a variable is like `AWS_WEB_IDENTITY_TOKEN_FILE` or `GOOGLE_APPLICATION_CREDENTIALS`.
fn names_a_file(variable: &str) -> bool {
    ["_FILE", "_PATH", "_CREDENTIALS"].iter().any(|suffix| variable.ends_with(suffix))
}

#[cfg(test)]
mod tests;
