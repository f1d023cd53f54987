//! The client of the socket API, for the commands that callers run.

use std::{
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    net::UnixStream,
    time::{Instant, sleep},
};

use crate::{
    api::{Status, TUNNEL_ID, TunnelQuery},
    text::causes,
    volume::Volume,
};

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(
        "no sidecar answers at {socket:?}: {cause}; start `kubeporter serve`, or name its directory with --dir"
    )]
    Absent { socket: PathBuf, cause: String },
    #[error("{0}")]
    Denied(String),
    /// The sidecar is starting or stopping.
    #[error("{0}")]
    NotYet(String),
    #[error("{0}")]
    Refused(String),
}

/// A tunnel's connection, just after the upgrade.
pub struct Upgraded {
    /// The tunnel's id.
    pub id: String,
    /// The connection.
    pub stream: UnixStream,
    /// What had already arrived on it.
    pub early: Bytes,
}

/// Calls one sidecar.
#[derive(Clone)]
pub struct Client {
    socket: PathBuf,
    patience: Duration,
}

impl Client {
    /// A client that waits up to `patience` for a sidecar that is absent, starting or stopping.
    pub fn new(volume: &Volume, patience: Duration) -> Self {
        Self { socket: volume.socket(), patience }
    }

    /// The body of `GET path?query`.
    pub async fn get(&self, path: &str, query: &impl Serialize) -> Result<Bytes, Error> {
        self.patiently(|| async { self.body(self.send(path, query, None).await?).await }).await
    }

    /// The same, read as JSON.
    pub async fn get_json<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
    ) -> Result<T, Error> {
        let body = self.get(path, query).await?;
        serde_json::from_slice(&body)
            .map_err(|_| Error::Refused(format!("the answer to {path} is not understood")))
    }

    /// Opens a tunnel with the `Upgrade` called `protocol`.
    pub async fn tunnel(&self, query: &TunnelQuery, protocol: &str) -> Result<Upgraded, Error> {
        let response = self.patiently(|| self.send("/v1/tunnel", query, Some(protocol))).await?;
        let id = response.headers().get(TUNNEL_ID).and_then(|id| id.to_str().ok()).unwrap_or_default().into();
        let upgraded = hyper::upgrade::on(response).await.map_err(|error| self.absent(&error))?;
        let parts = upgraded.downcast::<TokioIo<UnixStream>>().expect("that is what was connected");
        Ok(Upgraded { id, stream: parts.io.into_inner(), early: parts.read_buf })
    }

    async fn patiently<T, F: Future<Output = Result<T, Error>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T, Error> {
        let (deadline, mut pause) = (Instant::now() + self.patience, Duration::from_millis(2));
        loop {
            match call().await {
                Err(Error::Absent { .. } | Error::NotYet(_)) if Instant::now() < deadline => {
                    sleep(pause).await;
                }
                settled => return settled,
            }
            pause = (pause * 3 / 2).min(Duration::from_millis(100));
        }
    }

    async fn send(
        &self,
        path: &str,
        query: &impl Serialize,
        upgrade: Option<&str>,
    ) -> Result<Response<Incoming>, Error> {
        let unsendable =
            |error: &dyn std::error::Error| Error::Refused(format!("cannot make the request: {error}"));
        let query = serde_urlencoded::to_string(query).map_err(|error| unsendable(&error))?;
        let mut request = Request::get(format!("{path}?{query}")).header(header::HOST, "kubeporter");
        if let Some(protocol) = upgrade {
            request = request.header(header::CONNECTION, "Upgrade").header(header::UPGRADE, protocol);
        }
        let request = request.body(Empty::<Bytes>::new()).map_err(|error| unsendable(&error))?;

        let stream = UnixStream::connect(&self.socket).await.map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => Error::Denied(denial(&self.socket)),
            _ => self.absent(&error),
        })?;
        let (mut sender, driver) =
            http1::handshake(TokioIo::new(stream)).await.map_err(|error| self.absent(&error))?;
        tokio::spawn(driver.with_upgrades());
        let response = sender.send_request(request).await.map_err(|error| self.absent(&error))?;
        let code = response.status();
        if code.is_success() || code == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let passing = response.headers().contains_key(header::RETRY_AFTER);
        let status = serde_json::from_slice::<Status>(&self.body(response).await?);
        let message = status.map_or_else(|_| format!("the sidecar answered {code}"), |status| status.message);
        Err(if passing { Error::NotYet(message) } else { Error::Refused(message) })
    }

    async fn body(&self, response: Response<Incoming>) -> Result<Bytes, Error> {
        Ok(response.into_body().collect().await.map_err(|error| self.absent(&error))?.to_bytes())
    }

    fn absent(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::Absent { socket: self.socket.clone(), cause: causes(error) }
    }
}

fn denial(socket: &Path) -> String {
    let group = socket.metadata().map_or("the sidecar's group".into(), |it| format!("group {}", it.gid()));
    format!(
        "permission denied on {socket:?}: this process, uid {}, is not in {group}; \
         add that group to the pod's securityContext.supplementalGroups, or set its securityContext.fsGroup",
        rustix::process::geteuid().as_raw(),
    )
}
