//! The HTTP API, on the unix socket and on the optional TCP ports.

mod credentials;
mod listen;
mod proxied;
mod reports;
mod respond;
mod tunnels;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use http::{Method, Request, StatusCode};
use hyper::body::{Body, Incoming};
pub use listen::{serve_health, serve_proxy, serve_socket};
use serde::{Deserialize, de::DeserializeOwned};

use self::respond::{Answer, Problem};
use crate::{cluster::Registry, drain::Drain, proxy::Keys, tunnel::Tunnels};

/// What the routes work with.
pub struct Api {
    /// The contexts in service.
    pub registry: Arc<Registry>,
    /// The tunnels.
    pub tunnels: Arc<Tunnels>,
    /// The proxy's keys, if it has a port.
    pub proxy_keys: Option<Keys>,
    /// The uids that may call; any, if empty.
    pub allowed_uids: Vec<u32>,
    /// Set once a kubeconfig has been loaded and published.
    pub published: AtomicBool,
    /// The shutdown.
    pub drain: Drain,
}

impl Api {
    /// Whether a caller with `uid` may use the sidecar. Its own uid always may, for probes and `status`.
    pub fn admits(&self, uid: u32) -> bool {
        self.allowed_uids.is_empty()
            || self.allowed_uids.contains(&uid)
            || uid == rustix::process::geteuid().as_raw()
    }

    async fn route(&self, request: Request<Incoming>, uid: u32) -> Answer {
        if !self.admits(uid) {
            let fix = format!(
                "add --allow-uid {uid} to the sidecar, or set this container's securityContext.runAsUser"
            );
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                format!("uid {uid} may not use this socket; {fix}"),
            ));
        }
        let uri = request.uri().clone();
        let path = uri.path();
        if let Some(rest) = path.strip_prefix("/v1/proxy/") {
            return self.proxy_by_context(request.map(Into::into), rest).await;
        }
        let method = if path == "/v1/refresh" { Method::POST } else { Method::GET };
        if request.method() != method {
            return Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {method}")));
        }
        // Ignoring `curl -d context=C` would answer for the wrong cluster.
        if !request.body().is_end_stream() {
            return Err(Problem::new(StatusCode::BAD_REQUEST, "send no body; parameters go in the query"));
        }
        match path {
            "/v1/token" => self.token(&query(&request)?).await,
            "/v1/credential" => self.credential(&query(&request)?).await,
            "/v1/refresh" => self.refresh(&query(&request)?).await,
            "/v1/contexts" => query(&request).map(|NoParameters {}| self.list_contexts()),
            "/v1/source" => self.source(&query(&request)?),
            "/v1/target" => self.target(&query(&request)?).await,
            "/v1/tunnel" => Box::pin(self.tunnel(request, uid)).await,
            "/v1/tunnels" => query(&request).map(|NoParameters {}| self.list_tunnels()),
            _ => match path.strip_prefix("/v1/tunnels/") {
                Some(id) => self.describe_tunnel(id),
                None => self.route_health(path),
            },
        }
    }

    fn route_health(&self, path: &str) -> Answer {
        match path {
            "/healthz" => Ok(respond::text("ok\n")),
            "/readyz" => {
                self.taking_work()?;
                if !self.published.load(Ordering::Relaxed) {
                    let cause = self.registry.error().unwrap_or("the kubeconfig is still loading".into());
                    return Err(Problem::not_yet(cause));
                }
                Ok(respond::text("ok\n"))
            }
            "/metrics" => Ok(self.metrics()),
            _ => {
                Err(Problem::new(StatusCode::NOT_FOUND, "no such route; see the socket API's documentation"))
            }
        }
    }

    fn taking_work(&self) -> Result<(), Problem> {
        if self.drain.has_begun() {
            Err(Problem::not_yet("the sidecar is shutting down; try again"))
        } else {
            Ok(())
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoParameters {}

/// A misspelt parameter is an error: ignoring `contxt=` would answer for the wrong cluster.
fn query<T: DeserializeOwned>(request: &Request<Incoming>) -> Result<T, Problem> {
    serde_urlencoded::from_str(request.uri().query().unwrap_or_default())
        .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, format!("bad query: {error}")))
}
