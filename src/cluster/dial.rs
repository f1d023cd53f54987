//! One new connection to an API server: TCP, any proxy, then TLS.

mod route;

use std::{
    env, io,
    net::{SocketAddr, ToSocketAddrs},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use http::Uri;
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            dns::Name,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Intercept,
    },
    rt::TokioIo,
};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt, service_fn};

use super::{read_ahead::ReadAhead, tls};
use crate::{blocking, kubeconfig::Server, text::causes};

const DEADLINE: Duration = Duration::from_secs(10);

/// A byte stream, whatever it is layered on.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Connects, or says what went wrong and what to try.
pub async fn dial(server: &Arc<Server>, tls: Option<Arc<ClientConfig>>) -> Result<Box<dyn Io>, String> {
    let connected = timeout(DEADLINE, Box::pin(connect(server, tls))).await;
    connected.unwrap_or_else(|_| Err("no answer in 10 s".into())).map_err(|error| {
        let from_tls = error.downcast_ref::<io::Error>().and_then(|error| error.get_ref()?.downcast_ref());
        let fix = match from_tls {
            Some(rustls::Error::InvalidCertificate(_)) => "check the cluster's certificate-authority and tls-server-name",
            _ if server.is_loopback() && server.proxy.is_none() => {
                "that is a loopback address, which inside a pod is the pod itself; if the cluster is up, \
                 give it an address that pods can reach, with tls-server-name if its certificate lacks that one"
            }
            _ => "check the cluster's server address, and the network between",
        };
        format!("{}; {fix}", causes(&*error))
    })
}

async fn connect(server: &Arc<Server>, tls: Option<Arc<ClientConfig>>) -> Result<Box<dyn Io>, BoxError> {
    let scheme = if server.tls { "https" } else { "http" };
    let address = Uri::try_from(format!("{scheme}://{}:{}", server.authority.host(), server.port()))?;
    let stream = match route::proxy_for(server, &address, |name| env::var(name).ok())? {
        Some(proxy) => {
            let through = through(&proxy, server, address).await;
            through.map_err(|error| format!("through the proxy {}: {}", proxy.uri(), causes(&*error)))?
        }
        None => tcp(address).await?,
    };
    match tls {
        Some(config) => secure(stream, config, server.tls_name.as_deref().unwrap_or(server.host())).await,
        None => Ok(stream),
    }
}

async fn tcp(address: Uri) -> Result<Box<dyn Io>, BoxError> {
    let mut connector = HttpConnector::new_with_resolver(service_fn(look_up));
    connector.enforce_http(false);
    connector.set_nodelay(true);
    // Watches and logs can be silent for hours, and have no pings of their own.
    connector.set_keepalive(Some(Duration::from_secs(15)));
    connector.set_keepalive_interval(Some(Duration::from_secs(5)));
    connector.set_keepalive_retries(Some(3));
    Ok(Box::new(ReadAhead::new(connector.oneshot(address).await?.into_inner())))
}

async fn look_up(name: Name) -> io::Result<impl Iterator<Item = SocketAddr>> {
    blocking::run(move || (name.as_str(), 0).to_socket_addrs()).await?
}

async fn secure(stream: Box<dyn Io>, config: Arc<ClientConfig>, name: &str) -> Result<Box<dyn Io>, BoxError> {
    let name = ServerName::try_from(name.trim_matches(['[', ']']))?.to_owned();
    Ok(Box::new(TlsConnector::from(config).connect(name, stream).await?))
}

async fn through(proxy: &Intercept, server: &Server, address: Uri) -> Result<Box<dyn Io>, BoxError> {
    let (uri, host) = (proxy.uri().clone(), proxy.uri().host().unwrap_or_default());
    let is_socks = uri.scheme_str().is_some_and(|scheme| scheme.starts_with("socks"));
    let mut stream = match uri.port() {
        None if is_socks => tcp(format!("http://{host}:1080").try_into()?).await?,
        _ => tcp(uri.clone()).await?,
    };
    if uri.scheme_str() == Some("https") {
        stream = secure(stream, tls::for_proxy(server)?, host).await?;
    }
    Ok(negotiate(stream, proxy, is_socks, address).await?.into_inner())
}

fn negotiate(
    stream: Box<dyn Io>,
    proxy: &Intercept,
    is_socks: bool,
    address: Uri,
) -> BoxFuture<'static, Result<TokioIo<Box<dyn Io>>, BoxError>> {
    let (uri, mut stream) = (proxy.uri().clone(), Some(TokioIo::new(stream)));
    let connected =
        service_fn(move |_| std::future::ready(stream.take().ok_or(io::Error::other("used twice"))));
    if is_socks {
        let mut socks = SocksV5::new(uri, connected);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        socks.oneshot(address).err_into().boxed()
    } else {
        let mut tunnel = Tunnel::new(uri, connected);
        if let Some(authorization) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        tunnel.oneshot(address).err_into().boxed()
    }
}
