//! What the sidecar needs from the system before it serves: its directories, sockets and descriptors.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io,
    net::SocketAddr,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::Mode,
    process::{Resource, Rlimit, getrlimit, setrlimit, umask},
};
use tokio::net::{TcpListener, UnixListener};

use crate::{
    atomic_file, tunnel,
    volume::{Volume, in_pod},
};

/// Takes the volume for this sidecar alone, for as long as the returned file is open.
pub fn claim(volume: &Volume, sources: &[PathBuf]) -> io::Result<File> {
    let dir = volume.dir();
    // Callers with other uids must be able to enter `bin`, whatever mask we were started with.
    umask(Mode::from_raw_mode(0o022));
    let unwritable = |error| {
        io::Error::other(format!(
            "cannot write to {dir:?}: {error}; mount a writable emptyDir there, or change --dir"
        ))
    };
    volume.create().map_err(unwritable)?;
    refuse_own_output(volume, sources)?;
    refuse_strangers_files(volume)?;
    let lock =
        File::options().create(true).append(true).mode(0o600).open(volume.lock()).map_err(unwritable)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            io::Error::other(format!("another sidecar is already serving {dir:?}; stop it, or change --dir"))
        }
        TryLockError::Error(error) => error,
    })?;
    Ok(lock)
}

fn refuse_own_output(volume: &Volume, sources: &[PathBuf]) -> io::Result<()> {
    let real = |path: &Path| {
        let unwritten =
            || Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(unwritten)
    };
    let ours = [volume.kubeconfig(), volume.proxy_kubeconfig()].map(|path| real(&path));
    match sources.iter().find(|source| ours.contains(&real(source))) {
        Some(source) => Err(io::Error::other(format!(
            "{source:?} is the file that the sidecar writes, so it cannot also be the one it reads; \
             change --kubeconfig or --dir"
        ))),
        None => Ok(()),
    }
}

/// Files under our names are ours to replace only where a sidecar has been before.
fn refuse_strangers_files(volume: &Volume) -> io::Result<()> {
    if volume.lock().exists() {
        return Ok(());
    }
    let tokens = fs::read_dir(volume.tokens()).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut ours = [volume.kubeconfig(), volume.proxy_kubeconfig(), volume.binary(), volume.front()]
        .into_iter()
        .chain(tokens);
    match ours.find(|path| path.symlink_metadata().is_ok()) {
        Some(path) => Err(io::Error::other(format!(
            "{path:?} was not made by a sidecar, and would be replaced; move it, or give --dir an empty directory"
        ))),
        None => Ok(()),
    }
}

/// The private directory. In a pod it is never on the shared volume, which a caller that is root can read.
pub fn state_dir(given: Option<PathBuf>, volume: &Volume) -> PathBuf {
    given
        .unwrap_or_else(|| if in_pod() { "/var/lib/kubeporter".into() } else { volume.dir().join("private") })
}

pub fn private(dir: &Path) -> io::Result<&Path> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map(|()| dir).map_err(|error| {
        io::Error::other(format!(
            "cannot make {dir:?}: {error}; mount an emptyDir there, or change --state-dir"
        ))
    })
}

/// Replaces any stale socket, and is never reachable with other permissions than `mode`.
pub fn bind_unix(path: &Path, mode: u32) -> io::Result<UnixListener> {
    atomic_file::replace_with(path, |draft| {
        let socket = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM.nonblocking(), None)?;
        socket.bind(&socket2::SockAddr::unix(draft)?)?;
        fs::set_permissions(draft, Permissions::from_mode(mode))?;
        socket.listen(i32::MAX)?;
        UnixListener::from_std(socket.into())
    })
}

pub fn bind_tcp(address: SocketAddr, flag: &str) -> io::Result<TcpListener> {
    crate::socket::listen(address, crate::socket::Families::Both)
        .map_err(|error| io::Error::other(format!("cannot listen on {address} for {flag}: {error}")))
}

/// Connections on one listener: every tunnel may be opening at once, beside other work.
pub fn most_connections(tunnels: usize) -> usize {
    tunnels + 512
}

/// Raises the descriptor limit to fit the settings, and returns how many tunnels do fit.
pub fn fit_descriptors(settings: &tunnel::Settings) -> usize {
    /// The caller, a copy to watch it by, the process that passed it, and the link.
    const PER_TUNNEL: usize = 4;
    let besides = settings.max_spares + 512;
    let for_tunnels = settings.max_tunnels * PER_TUNNEL + besides;
    // The two HTTP listeners: each connection, and one more descriptor to watch or serve it.
    let wanted = (for_tunnels + 4 * most_connections(settings.max_tunnels)) as u64;

    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < wanted) {
        let raised = Rlimit { current: Some(wanted), maximum: maximum.map(|maximum| maximum.max(wanted)) };
        _ = setrlimit(Resource::Nofile, raised)
            .or_else(|_| setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }));
    }
    match getrlimit(Resource::Nofile).current.map(|limit| limit as usize) {
        Some(limit) if limit < for_tunnels => {
            let fitting = (limit.saturating_sub(besides) / PER_TUNNEL).max(1);
            tracing::warn!(
                "the descriptor limit of {limit} fits only {fitting} tunnels; raise it, or lower --max-tunnels"
            );
            fitting
        }
        _ => settings.max_tunnels,
    }
}
