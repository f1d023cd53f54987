//! `serve`, and the flags that it shares with `check` and `plugins`.

use std::{ffi::OsString, io, net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use clap::{Args, ValueEnum, value_parser};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::Outcome;
use crate::{
    kubeconfig::{Loader, Pod, Policy, ServerPattern, listed_paths},
    plugin::{Catalog, CatalogError, Runner},
    publish::TokenFile,
    sidecar::{self, Forward, Listeners, Sidecar},
    text::{duration, is_dns_label},
    tunnel::{self, PortRange},
    volume::{Volume, in_pod},
};

#[derive(Args)]
#[command(next_help_heading = "Plugins")]
pub struct CatalogFlags {
    /// Trust one more command, with any arguments
    #[arg(long, env = "KUBEPORTER_ALLOW_PLUGIN", value_name = "NAME[=PATH]", value_delimiter = ',')]
    allow_plugin: Vec<String>,
    /// Add the entries of a file to the plugin catalog
    #[arg(long, env = "KUBEPORTER_CATALOG", value_name = "FILE", value_delimiter = ',')]
    catalog: Vec<PathBuf>,
}

impl CatalogFlags {
    pub fn load(&self) -> Result<Catalog, CatalogError> {
        Catalog::load(&self.catalog, &self.allow_plugin)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Kubeconfig")]
pub struct KubeconfigFlags {
    /// The files to load, separated by `:` [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, env = "KUBEPORTER_KUBECONFIG", value_name = "PATHS")]
    kubeconfig: Option<OsString>,
    /// Send credentials only to these servers, each HOST or *.SUFFIX, with or without :PORT
    #[arg(long, env = "KUBEPORTER_ALLOW_SERVER", value_name = "HOST", value_delimiter = ',')]
    allow_server: Vec<ServerPattern>,
    /// Let a tokenFile, or in a pod a client-key, be here, as well as in its kubeconfig's directory
    #[arg(long, env = "KUBEPORTER_ALLOW_TOKEN_DIR", value_name = "DIR", value_delimiter = ',')]
    allow_token_dir: Vec<PathBuf>,
    /// Where plugins' caches and the proxy's key go [default: /var/lib/kubeporter in a pod, else DIR/private]
    #[arg(long, env = "KUBEPORTER_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    catalog: CatalogFlags,
    /// How long a plugin may run
    #[arg(long, env = "KUBEPORTER_PLUGIN_TIMEOUT", value_name = "DURATION", default_value = "60s", value_parser = positive)]
    plugin_timeout: Duration,
}

impl KubeconfigFlags {
    pub fn loader(&self) -> Result<Loader, CatalogError> {
        let (servers, token_dirs) = (self.allow_server.clone(), self.allow_token_dir.clone());
        Ok(Loader::new(
            self.kubeconfig.as_deref().and_then(listed_paths),
            Policy { catalog: self.catalog.load()?, servers, token_dirs, confine_keys: in_pod() },
            Pod::detect(),
        ))
    }

    fn state_dir(&self, volume: &Volume) -> io::Result<PathBuf> {
        std::path::absolute(sidecar::state_dir(self.state_dir.clone(), volume))
    }

    pub fn runner(&self, volume: &Volume) -> io::Result<Runner> {
        Ok(Runner::new(self.state_dir(volume)?.join("plugins"), self.plugin_timeout))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Tunnels")]
struct TunnelFlags {
    /// Open tunnels only in these namespaces
    #[arg(long, env = "KUBEPORTER_ALLOW_NAMESPACE", value_name = "NAMESPACE", value_delimiter = ',', value_parser = namespace)]
    allow_namespace: Vec<String>,
    /// Open tunnels only to these ports of a pod
    #[arg(long, env = "KUBEPORTER_ALLOW_PORT", value_name = "PORT[-PORT]", value_delimiter = ',')]
    allow_port: Vec<PortRange>,
    /// The most tunnels open at once
    #[arg(long, env = "KUBEPORTER_MAX_TUNNELS", value_name = "COUNT", default_value_t = 2048, value_parser = value_parser!(u32).range(1..=1_000_000))]
    max_tunnels: u32,
    /// The most idle links kept warm; 0 opens nothing ahead of need
    #[arg(long, env = "KUBEPORTER_MAX_SPARES", value_name = "COUNT", default_value_t = 256)]
    max_spares: u16,
    /// How long after the server authorized a link it may take new tunnels
    #[arg(long, env = "KUBEPORTER_LINK_MAX_AGE", value_name = "DURATION", default_value = "5m", value_parser = positive)]
    link_max_age: Duration,
    /// The time between pings on a link
    #[arg(long, env = "KUBEPORTER_PING_INTERVAL", value_name = "DURATION", default_value = "10s", value_parser = positive)]
    ping_interval: Duration,
    /// How long a link may be silent after a ping or an open
    #[arg(long, env = "KUBEPORTER_PING_TIMEOUT", value_name = "DURATION", default_value = "10s", value_parser = positive)]
    ping_timeout: Duration,
    /// How long the pod must be silent before a caller's half-close is passed on; six times this if it has yet to reply
    #[arg(long, env = "KUBEPORTER_HALF_CLOSE_WAIT", value_name = "DURATION", default_value = "5s", value_parser = duration)]
    half_close_wait: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Callers")]
struct CallerFlags {
    /// The permissions of the unix sockets, in octal
    #[arg(long, env = "KUBEPORTER_SOCKET_MODE", value_name = "MODE", default_value = "0660", value_parser = mode)]
    socket_mode: u32,
    /// Serve only these uids on the unix sockets, besides the sidecar's own
    #[arg(long, env = "KUBEPORTER_ALLOW_UID", value_name = "UID", value_delimiter = ',')]
    allow_uid: Vec<u32>,
    /// Serve the API proxy on this loopback port, and publish kubeconfig-proxy
    #[arg(long, env = "KUBEPORTER_PROXY_PORT", value_name = "PORT")]
    proxy_port: Option<u16>,
    /// Serve /healthz, /readyz and /metrics, and nothing else, on this address
    #[arg(long, env = "KUBEPORTER_HEALTH_ADDRESS", value_name = "IP:PORT")]
    health_address: Option<SocketAddr>,
    /// A standing forward: listen=PORT|NAME.sock,target=TARGET,port=PORT[,namespace=NS][,context=C]
    #[arg(long, env = "KUBEPORTER_FORWARD", value_name = "FIELDS", value_delimiter = ';')]
    forward: Vec<Forward>,
    /// Keep a context's token in DIR/tokens/NAME
    #[arg(long, env = "KUBEPORTER_TOKEN_FILE", value_name = "NAME[=CONTEXT]", value_delimiter = ',')]
    token_file: Vec<TokenFile>,
}

#[derive(Args)]
pub struct Serve {
    /// How long open tunnels may delay a shutdown
    #[arg(long, env = "KUBEPORTER_DRAIN_TIMEOUT", value_name = "DURATION", default_value = "25s", value_parser = duration)]
    drain_timeout: Duration,
    /// The form of the log on stderr
    #[arg(long, env = "KUBEPORTER_LOG_FORMAT", value_enum, default_value_t = LogFormat::Text)]
    log_format: LogFormat,
    /// error, warn, info or debug
    #[arg(long, env = "KUBEPORTER_LOG_LEVEL", value_name = "LEVEL", default_value = "info", value_parser = level)]
    log_level: LevelFilter,
    #[command(flatten)]
    kubeconfig: KubeconfigFlags,
    #[command(flatten)]
    callers: CallerFlags,
    #[command(flatten)]
    tunnels: TunnelFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Serve {
    pub async fn run(self, volume: Volume) -> Outcome {
        if std::process::id() == 1 {
            return Ok(sidecar::supervise().await?.into());
        }
        self.start_logging();
        let Self { kubeconfig, callers, tunnels, drain_timeout, .. } = self;
        let sidecar = Sidecar {
            state_dir: kubeconfig.state_dir(&volume)?,
            loader: kubeconfig.loader()?,
            runner: kubeconfig.runner(&volume)?,
            listeners: Listeners {
                socket_mode: callers.socket_mode,
                allowed_uids: callers.allow_uid,
                proxy_port: callers.proxy_port,
                health: callers.health_address,
                forwards: callers.forward,
            },
            tunnels: tunnel::Settings {
                max_tunnels: tunnels.max_tunnels as usize,
                max_spares: tunnels.max_spares.into(),
                link_max_age: tunnels.link_max_age,
                ping_interval: tunnels.ping_interval,
                ping_timeout: tunnels.ping_timeout,
                half_close_wait: tunnels.half_close_wait,
            },
            tunnel_policy: tunnel::Policy { namespaces: tunnels.allow_namespace, ports: tunnels.allow_port },
            token_files: callers.token_file,
            drain_timeout,
            volume,
        };
        sidecar.run().await?;
        Ok(ExitCode::SUCCESS)
    }

    fn start_logging(&self) {
        let layer = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
        let layer = match self.log_format {
            LogFormat::Text => layer.boxed(),
            LogFormat::Json => layer.json().flatten_event(true).boxed(),
        };
        // Libraries stay silent at every level, because they log headers and bodies.
        tracing_subscriber::registry()
            .with(layer)
            .with(Targets::new().with_target("kubeporter", self.log_level))
            .init();
    }
}

fn positive(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|parsed| !parsed.is_zero()).ok_or("it must be more than zero".into())
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    is_dns_label(name)
        .then(|| name.into())
        .ok_or("it is not a namespace's name; separate several with commas")
}

/// The library would take an empty level for `error`.
fn level(text: &str) -> Result<LevelFilter, &'static str> {
    text.parse().ok().filter(|_| !text.is_empty()).ok_or("write error, warn, info or debug")
}

fn mode(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text, 8)
        .ok()
        .filter(|mode| *mode <= 0o777)
        .ok_or("write a mode in octal, such as 0660")
}
