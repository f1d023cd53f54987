//! Authenticated requests to one API server as one identity, shared by tunnels, watches and the proxy.

mod connections;
mod contexts;
mod dial;
mod identity;
mod read_ahead;
mod tls;
mod upload;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering},
};

use bytes::Bytes;
pub use contexts::{Context, Contexts, LookupError, Registry};
pub use dial::Io;
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri, header, request::Parts};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::Incoming;
use jiff::Timestamp;
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;
pub use upload::Upload;

use self::connections::{Connections, Failure, Terms};
use crate::{
    api::Status,
    credential::{self, Credential, Source},
    kubeconfig::Access,
    text::one_line,
};

/// A body that is held whole, so that it can be sent again, or is streamed once.
pub type Body<Stream = Incoming> = Either<Full<Bytes>, Stream>;

/// Why a request got no answer.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Credential(#[from] credential::Error),
    #[error("cannot reach {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("the connection to {server} broke before it answered: {cause}")]
    Broken { server: String, cause: String },
    #[error("the request's path is too long or not valid")]
    Path,
}

/// Why a credential cannot be handed to a caller in the form that it asked for.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum TokenError {
    #[error(transparent)]
    Credential(#[from] credential::Error),
    #[error(
        "it impersonates a user, and its bare token would act as the stronger identity; use the published kubeconfig"
    )]
    Impersonates,
    #[error("it has no bearer token; use `kubeporter credential` or the published kubeconfig")]
    NoToken,
    #[error(
        "it has no token or certificate (only a password, nothing, or an http:// server); use the API proxy"
    )]
    Inexpressible,
}

/// One server, one identity, and the connections between them.
pub struct Cluster {
    /// Never the same for two clusters.
    pub id: u64,
    /// What the kubeconfig said.
    pub access: Access,
    /// Where its credentials come from.
    pub source: Arc<Source>,
    needs_websocket: AtomicBool,
    impersonation: HeaderMap,
    connections: Arc<Connections>,
}

impl PartialEq for Cluster {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Cluster {
    fn new(access: Access, source: Arc<Source>, keep_spares: bool) -> Result<Self, String> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            impersonation: access
                .impersonation
                .as_ref()
                .map(identity::headers)
                .transpose()?
                .unwrap_or_default(),
            connections: Connections::new(access.server.clone(), keep_spares),
            needs_websocket: AtomicBool::new(false),
            access,
            source,
        })
    }

    /// The token and its expiry, if a caller that sends nothing else is then who the context says.
    pub async fn bare_token(&self) -> Result<(SecretString, Timestamp), TokenError> {
        if self.access.impersonation.is_some() {
            return Err(TokenError::Impersonates);
        }
        let credential = self.source.get().await?;
        Ok((credential.token.clone().ok_or(TokenError::NoToken)?, self.source.stated_expiry(&credential)))
    }

    /// Sends `request`, whose URI is a path. It is sent again only when the server cannot have acted on it.
    pub async fn send(&self, request: Request<Body<Upload>>) -> Result<Response<Incoming>, Error> {
        let (mut head, body) = request.into_parts();
        let subresource = subresource(head.uri.path());
        let reaches_a_program = subresource == Some(Subresource::Proxy);
        let only_reads =
            matches!(head.method, Method::GET | Method::HEAD) && !head.headers.contains_key(header::UPGRADE);
        let harmless = !reaches_a_program && (only_reads || subresource == Some(Subresource::PortForward));
        self.address(&mut head)?;

        let mut credential = self.source.get().await?;
        let (mut body, mut renewed, mut fresh) = (body, false, false);
        loop {
            let copy = match &body {
                Either::Left(whole) => Some(Either::Left(whole.clone())),
                Either::Right(_) => None,
            };
            let prompt = copy.is_some() && !reaches_a_program;
            let terms = Terms { prompt, repeatable: prompt && harmless && !fresh, fresh };
            let outcome =
                self.connections.send(signed(&head, &credential, body), &credential.key_pair, terms).await;
            body = match (outcome, copy) {
                (Ok(response), copy) if response.status() == StatusCode::UNAUTHORIZED && !renewed => {
                    renewed = true;
                    let next = self.source.refresh(Some(&credential)).await?;
                    match copy.filter(|_| !reaches_a_program && !next.is_same(&credential)) {
                        Some(copy) => {
                            credential = next;
                            copy
                        }
                        None => return Ok(response),
                    }
                }
                (Ok(response), _) => return Ok(response),
                (Err(Failure::Broken { reused: true, .. }), Some(copy)) if terms.repeatable => {
                    fresh = true;
                    copy
                }
                (Err(failure), _) => return Err(self.explain(failure)),
            };
        }
    }

    fn address(&self, head: &mut Parts) -> Result<(), Error> {
        let server = &self.access.server;
        if !server.prefix.is_empty() {
            head.uri = Uri::try_from(format!("{}{}", server.prefix, head.uri)).map_err(|_| Error::Path)?;
        }
        head.version = http::Version::HTTP_11;
        head.headers.insert(header::HOST, server.authority.as_str().try_into().map_err(|_| Error::Path)?);
        head.headers.entry(header::USER_AGENT).or_insert(identity::USER_AGENT);
        head.headers.remove(header::AUTHORIZATION);
        head.headers.extend(self.impersonation.clone());
        Ok(())
    }

    fn explain(&self, failure: Failure) -> Error {
        let server = self.access.server.to_string();
        match failure {
            Failure::Dial(cause) => Error::Unreachable { server, cause },
            Failure::Broken { cause, .. } => Error::Broken { server, cause },
        }
    }

    /// kube's client, on these connections and credentials instead of its own.
    pub fn client(self: &Arc<Self>) -> kube::Client {
        let this = self.clone();
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let this = this.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = Either::Left(Full::new(body.collect_bytes().await?));
                Ok::<_, tower::BoxError>(this.send(Request::from_parts(head, body)).await?)
            }
        });
        kube::Client::new(service, "default")
    }

    /// Whether port-forwarding last worked inside WebSocket and not as plain SPDY.
    pub fn uses_websocket(&self) -> bool {
        self.needs_websocket.load(Ordering::Relaxed)
    }

    /// Remembers which transport worked.
    pub fn remember_transport(&self, websocket: bool) {
        self.needs_websocket.store(websocket, Ordering::Relaxed);
    }

    /// Cancelled when whatever is kept warm from now on should be dropped: the kubeconfig has
    /// changed this server or identity, or the network has swallowed a connection.
    pub fn era(&self) -> CancellationToken {
        self.connections.era()
    }

    /// One connection died in silence, so its idle neighbours probably have too.
    pub fn distrust_connections(&self) {
        self.connections.end_era();
    }

    /// Whether new connections to the server also meet silence.
    pub async fn is_black_holed(&self) -> bool {
        self.connections.is_black_holed().await
    }
}

/// Those for which the method does not say whether a request may be repeated.
#[derive(PartialEq)]
enum Subresource {
    /// A 401 or a silence may come from a program that has acted.
    Proxy,
    /// Nothing reaches the pod until a stream is opened.
    PortForward,
}

fn subresource(path: &str) -> Option<Subresource> {
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).take(7).collect();
    match segments[..] {
        ["api", _, "namespaces", _, "pods" | "services", _, "proxy"]
        | ["api", _, "nodes", _, "proxy", ..] => Some(Subresource::Proxy),
        ["api", _, "namespaces", _, "pods", _, "portforward"] => Some(Subresource::PortForward),
        _ => None,
    }
}

fn signed(head: &Parts, credential: &Credential, body: Body<Upload>) -> Request<Body<Upload>> {
    let mut request = Request::from_parts(head.clone(), body);
    request
        .headers_mut()
        .extend(credential.authorization.clone().map(|value| (header::AUTHORIZATION, value)));
    request
}

/// What a server said in refusing a request.
pub async fn refusal_text(response: Response<Incoming>) -> String {
    let code = response.status();
    let body = Limited::new(response.into_body(), 64 * 1024).collect().await;
    let body = body.map(|body| body.to_bytes()).unwrap_or_default();
    match serde_json::from_slice::<Status>(&body) {
        Ok(status) if !status.message.is_empty() => one_line(&status.message),
        _ => one_line(&format!("{code} {}", String::from_utf8_lossy(&body[..body.len().min(200)]))),
    }
}
