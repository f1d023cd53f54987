//! Where things are on the shared volume.

use std::{
    env,
    ffi::OsStr,
    fs::DirBuilder,
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use rustix::process::geteuid;

/// The directory that the sidecar shares with its callers.
#[derive(Clone, Debug)]
pub struct Volume {
    dir: PathBuf,
    /// A default in a place where anyone could have made it first.
    must_be_private: bool,
}

/// Whether this process runs in a pod.
pub fn in_pod() -> bool {
    env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty())
}

impl Volume {
    /// The directory given, else the one that this binary was published in, else `$KUBEPORTER_DIR`, else the default.
    ///
    /// The published kubeconfigs and the ssh block name only that binary, and a variable left in the caller's
    /// environment must not send them to another sidecar's identities.
    pub fn locate(given: Option<PathBuf>) -> io::Result<Self> {
        let chosen = (given.or_else(published_in).or_else(|| path_in("KUBEPORTER_DIR")))
            .or_else(|| in_pod().then(|| "/run/kubeporter".into()));
        let must_be_private = chosen.is_none();
        let dir = chosen.unwrap_or_else(|| match path_in("XDG_RUNTIME_DIR") {
            Some(runtime) => runtime.join("kubeporter"),
            None => env::temp_dir().join(format!("kubeporter-{}", geteuid().as_raw())),
        });
        let volume = Self { dir: std::path::absolute(dir)?, must_be_private };
        if volume.dir.as_os_str().len() > LONGEST_DIR {
            return Err(io::Error::other(format!(
                "{:?} is too long to hold a unix socket; choose a --dir of at most {LONGEST_DIR} bytes",
                volume.dir
            )));
        }
        volume.check_owner()?;
        Ok(volume)
    }

    /// Makes the directory if it is missing.
    pub fn create(&self) -> io::Result<()> {
        let mode = if self.must_be_private { 0o700 } else { 0o755 };
        DirBuilder::new().recursive(true).mode(mode).create(&self.dir)?;
        self.check_owner()
    }

    fn check_owner(&self) -> io::Result<()> {
        match self.dir.symlink_metadata() {
            Ok(dir)
                if self.must_be_private && (dir.uid() != geteuid().as_raw() || dir.mode() & 0o077 != 0) =>
            {
                Err(io::Error::other(format!(
                    "{:?} is not private to you; choose another with --dir",
                    self.dir
                )))
            }
            _ => Ok(()),
        }
    }

    /// The directory itself.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The API.
    pub fn socket(&self) -> PathBuf {
        self.dir.join("api.sock")
    }

    /// Held by the running sidecar.
    pub fn lock(&self) -> PathBuf {
        self.dir.join(LOCK)
    }

    /// The kubeconfig that names the real servers.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    /// The kubeconfig that names the API proxy.
    pub fn proxy_kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig-proxy")
    }

    /// The published copy of this binary.
    pub fn binary(&self) -> PathBuf {
        self.dir.join("bin/kubeporter")
    }

    /// The same binary, under the name that makes it the kubectl front.
    pub fn front(&self) -> PathBuf {
        self.dir.join("bin/kubectl")
    }

    /// The token files.
    pub fn tokens(&self) -> PathBuf {
        self.dir.join("tokens")
    }
}

const LOCK: &str = ".kubeporter.lock";
/// A socket's path has at most 107 bytes, and ours is first bound under a draft's name.
const LONGEST_DIR: usize = 107 - "/.api.sock~".len();

fn path_in(variable: &str) -> Option<PathBuf> {
    let value = env::var_os(variable)?;
    Some(OsStr::from_bytes(value.as_bytes().trim_ascii())).filter(|path| !path.is_empty()).map(Into::into)
}

fn published_in() -> Option<PathBuf> {
    let binary = env::current_exe().ok()?;
    let dir = binary.parent()?.parent()?;
    dir.join(LOCK).exists().then(|| dir.into())
}
