//! Wires the parts together, owns their tasks, and shuts them down.

mod forward;
mod init;
#[cfg(target_env = "gnu")]
mod memory;
mod premises;
mod reload;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

pub use forward::Forward;
pub use init::supervise;
pub use premises::state_dir;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    cluster::Registry,
    drain::Drain,
    kubeconfig::{Loader, Server},
    plugin::Runner,
    proxy::Keys,
    publish::{self, TokenFile},
    server::{self, Api},
    tunnel::{self, Tunnels},
    volume::Volume,
};

/// Who may call, and where.
pub struct Listeners {
    /// The permissions of the unix sockets.
    pub socket_mode: u32,
    /// The uids that may call; any, if empty.
    pub allowed_uids: Vec<u32>,
    /// The loopback port of the API proxy.
    pub proxy_port: Option<u16>,
    /// The address for probes and metrics.
    pub health: Option<SocketAddr>,
    /// The standing forwards.
    pub forwards: Vec<Forward>,
}

/// Everything that `serve` was told.
pub struct Sidecar {
    /// The shared volume.
    pub volume: Volume,
    /// The private directory.
    pub state_dir: PathBuf,
    /// The kubeconfig.
    pub loader: Loader,
    /// Runs its plugins.
    pub runner: Runner,
    /// Who may call, and where.
    pub listeners: Listeners,
    /// The tunnels' limits and timers.
    pub tunnels: tunnel::Settings,
    /// Where tunnels may go.
    pub tunnel_policy: tunnel::Policy,
    /// The tokens to keep in files.
    pub token_files: Vec<TokenFile>,
    /// How long open tunnels may delay a shutdown.
    pub drain_timeout: Duration,
}

impl Sidecar {
    /// Serves until SIGTERM or SIGINT, then drains. A second signal cuts the drain short.
    pub async fn run(mut self) -> io::Result<()> {
        #[cfg(target_env = "gnu")]
        memory::manage();
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

        let (volume, listeners) = (&self.volume, &self.listeners);
        let _lock = premises::claim(volume, self.loader.paths())?;
        self.tunnels.max_tunnels = premises::fit_descriptors(&self.tunnels);
        let most_connections = premises::most_connections(self.tunnels.max_tunnels);
        publish::binary(volume)?;

        let drain = Drain::default();
        let api = Arc::new(Api {
            registry: Arc::new(Registry::new(self.runner, self.tunnels.max_spares > 0)),
            tunnels: Tunnels::new(self.tunnels, self.tunnel_policy, drain.clone()),
            proxy_keys: listeners
                .proxy_port
                .map(|_| premises::private(&self.state_dir).and_then(Keys::open))
                .transpose()?,
            allowed_uids: listeners.allowed_uids.clone(),
            published: false.into(),
            drain,
        });

        let mut proxy = None;
        if let Some((port, keys)) = listeners.proxy_port.zip(api.proxy_keys.as_ref()) {
            let listener = premises::bind_tcp((Ipv4Addr::LOCALHOST, port).into(), "--proxy-port")?;
            let address =
                Server::at(&format!("https://{}", listener.local_addr()?)).map_err(io::Error::other)?;
            proxy = Some(Server { ca: keys.ca.clone(), ..address });
            tokio::spawn(server::serve_proxy(api.clone(), listener, most_connections));
        }
        if let Some(address) = listeners.health {
            tokio::spawn(server::serve_health(api.clone(), premises::bind_tcp(address, "--health-address")?));
        }
        forward::start_all(&listeners.forwards, &api, volume, listeners.socket_mode)?;
        publish::keep_token_files(&self.token_files, volume, &api.registry)?;
        let socket = premises::bind_unix(&volume.socket(), listeners.socket_mode)?;
        tokio::spawn(server::serve_socket(api.clone(), socket, most_connections));
        tracing::info!(version = env!("CARGO_PKG_VERSION"), socket = ?volume.socket(), "listening");
        reload::start(self.loader, api.clone(), volume.clone(), proxy)?;

        stop().await;
        tracing::info!("draining");
        api.drain.run(async { _ = tokio::time::timeout(self.drain_timeout, stop()).await }).await;
        _ = std::fs::remove_file(volume.socket());
        Ok(())
    }
}
