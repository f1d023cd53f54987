//! A private home directory for each invocation.
//!
//! Plugins cache under `$HOME` or beside `$KUBECONFIG`, by keys that leave out who is asking. With a
//! home each, two users cannot be handed one token.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::entry::Mounted;
use super::invocation::Invocation;
use super::mounted::{Files, Mirror};
use super::vet::Variables;
use crate::text::digest;

/// Variables that would lead a plugin out of its home, or back to the sidecar. Neither the pod's nor a
/// stanza's reach it.
const RESERVED: [&str; 12] = [
    "HOME",
    "KUBECONFIG",
    "KUBECACHEDIR",
    "KUBERNETES_EXEC_INFO",
    "KUBEPORTER_DIR",
    "KUBEPORTER_KUBECONFIG",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
];
/// Holds the version of the pod's files. Its time is the home's last use.
const STAMP: &str = ".kubeporter-stamp";
const KEEP_UNUSED: Duration = Duration::from_secs(7 * 24 * 3600);
const SWEEP_EVERY: Duration = Duration::from_secs(3600);

pub(super) fn is_reserved(variable: &str) -> bool {
    RESERVED.contains(&variable)
}

/// The sidecar's variables that are text.
pub(super) fn pod_variables() -> Variables {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

/// The directory of all homes.
pub(super) struct Homes {
    pub root: PathBuf,
    /// Held while a home is prepared, so that two runs never build one at once.
    last_sweep: Mutex<Option<Instant>>,
}

/// A home that is ready for a run.
pub(super) struct Home {
    pub path: PathBuf,
    /// The variables that lead the plugin to it.
    pub env: Vec<(String, PathBuf)>,
    /// The pod's files that it shows.
    pub mirror: Mirror,
}

impl Home {
    /// The files that a plugin may have read: the pod's, and those that it keeps here. It blocks.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut own = Mirror::default();
        own.add(&self.path, &self.path, Files::Copied, &self.path.join(".kube/config"));
        own.sources().chain(self.mirror.sources()).collect()
    }
}

impl Homes {
    pub fn new(root: PathBuf) -> Self {
        Self { root: std::path::absolute(&root).unwrap_or(root), last_sweep: Mutex::new(None) }
    }

    /// Makes or updates the invocation's home. It blocks.
    pub fn prepare(&self, invocation: &Invocation, pod: &Variables) -> io::Result<Home> {
        let mut last_sweep = self.last_sweep.lock();
        if last_sweep.is_none_or(|at| at.elapsed() > SWEEP_EVERY) {
            *last_sweep = Some(Instant::now());
            self.sweep();
        }

        let path = self.root.join(invocation.home_name());
        let pod_path = |name: &str| std::path::absolute(pod.get(name)?).ok();
        let (pod_home, pod_config) = (pod_path("HOME"), pod_path("XDG_CONFIG_HOME"));
        let (kubeconfig, temporary) = (path.join(".kube/config"), path.join(".tmp"));
        let mut env = vec![
            ("HOME".into(), path.clone()),
            ("KUBECONFIG".into(), kubeconfig.clone()),
            ("TMPDIR".into(), temporary.clone()),
        ];
        // Or a plugin installed with `pip install --user` would lose its modules.
        if let Some(home) = pod_home.as_ref().filter(|_| !pod.contains_key("PYTHONUSERBASE")) {
            env.push(("PYTHONUSERBASE".into(), home.join(".local")));
        }

        let mut mirror = Mirror::default();
        for Mounted { path: within, variable } in &invocation.entry.files {
            let moved = variable.as_deref().and_then(pod_path);
            let in_config =
                pod_config.as_ref().zip(within.strip_prefix(".config").ok()).map(|(c, rest)| c.join(rest));
            let in_home = pod_home.as_ref().map(|home| home.join(within));
            if let Some(source) = moved.or(in_config.filter(|path| path.exists())).or(in_home) {
                mirror.add(&source, &path.join(within), Files::Copied, &self.root);
            }
            env.extend(variable.clone().map(|name| (name, path.join(within))));
        }
        if invocation.given.trusted {
            // A user with no home directory is given `/`.
            let pod_home = pod_home.filter(|home| home.parent().is_some());
            for (source, to) in [(pod_config, path.join(".config")), (pod_home, path.clone())] {
                source.inspect(|source| mirror.add(source, &to, Files::Linked, &self.root));
            }
        }

        // What the plugin cached came from the old files, so it goes when they change.
        let version = digest([mirror.version()]);
        if path.exists() && fs::read_to_string(path.join(STAMP)).ok().as_ref() != Some(&version) {
            fs::remove_dir_all(&path)?;
        }
        for directory in [&temporary, &path.join(".kube")] {
            DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        }
        // Made first, so that the pod's own, which may be the published one, is not linked in its place.
        if fs::symlink_metadata(&kubeconfig).is_err() {
            fs::write(&kubeconfig, "apiVersion: v1\nkind: Config\n")?;
        }
        fs::write(path.join(STAMP), version)?;
        mirror.apply().inspect_err(|_| drop(fs::remove_dir_all(&path)))?;
        Ok(Home { path, env, mirror })
    }

    /// Removes the homes of stanzas that were edited away. A failure costs only disk space.
    fn sweep(&self) {
        let unused = |home: &Path| fs::metadata(home.join(STAMP)).ok()?.modified().ok()?.elapsed().ok();
        for home in fs::read_dir(&self.root).into_iter().flatten().flatten() {
            if unused(&home.path()).is_some_and(|time| time > KEEP_UNUSED) {
                let _ = fs::remove_dir_all(home.path());
            }
        }
    }
}
