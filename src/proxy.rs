//! The API proxy: relays a caller's request to a cluster under that cluster's credential.

mod keys;
mod splice;

use std::time::Duration;

use http::{HeaderMap, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Body as _;
use hyper_util::rt::TokioIo;
pub use keys::{Bearer, Keys};
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::splice::splice;
use crate::{
    cluster::{self, Body, Cluster, Upload},
    drain::Drain,
    text::{causes, digest},
};

/// A body up to the API server's own limit is held, so that it can be sent again after a 401.
const LARGEST_HELD: u64 = 3 << 20;
/// The bytes that all held bodies may take together. Past that, bodies are streamed.
static ROOM_TO_HOLD: Semaphore = Semaphore::const_new(32 << 20);
const BODY_DEADLINE: Duration = Duration::from_secs(60);

/// Why a request was not relayed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("it impersonates a user, and callers may not change whom; drop --as and --as-group")]
    Impersonation,
    #[error("the path has a `.` or `..` segment, or is not valid; send the plain path")]
    Path,
    #[error("the request's body did not arrive: {0}")]
    Body(String),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
}

/// The path under which the TCP listener serves the cluster entry called `name`.
/// Clients key their discovery cache by it, and no client rewrites these characters.
pub fn cluster_prefix(name: &str) -> String {
    format!("/clusters/{}", &digest([name])[..16])
}

/// Relays `request` to `path_and_query` on `cluster`.
pub async fn relay(
    cluster: &Cluster,
    mut request: Request<Upload>,
    path_and_query: &str,
    drain: &Drain,
) -> Result<Response<Body>, Error> {
    let caller = request.headers().contains_key(header::UPGRADE).then(|| hyper::upgrade::on(&mut request));
    let (mut head, body) = request.into_parts();
    // They hold the caller's place on its listener, which an upgraded session must keep.
    let extensions = std::mem::take(&mut head.extensions);
    head.uri = path_and_query.try_into().map_err(|_| Error::Path)?;
    if !head.uri.path().starts_with('/') || escapes_prefix(head.uri.path()) {
        return Err(Error::Path);
    }
    if cluster.access.impersonation.is_some()
        && head.headers.keys().any(|name| name.as_str().starts_with("impersonate-"))
    {
        return Err(Error::Impersonation);
    }
    drop_hop_by_hop(&mut head.headers, caller.is_some());
    head.headers.remove(header::EXPECT);

    // A read can be asked again; the caller of a write would not know whether it had happened.
    let _answering = (!head.method.is_safe()).then(|| delay_shutdown(drain));
    let length = body.size_hint().exact().filter(|length| *length <= LARGEST_HELD);
    let room = length.and_then(|length| ROOM_TO_HOLD.try_acquire_many(length as u32).ok());
    let body = if room.is_some() { hold(body).await? } else { Either::Right(body) };
    let mut response = cluster.send(Request::from_parts(head, body)).await?;
    let upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    drop_hop_by_hop(response.headers_mut(), upgraded);
    if let Some(caller) = caller.filter(|_| upgraded) {
        let (server, held) = (hyper::upgrade::on(&mut response), drain.clone());
        drain.spawn(async move {
            let _place = extensions;
            if let Ok((caller, server)) = tokio::try_join!(caller, server) {
                held.until_forced(splice(TokioIo::new(caller), TokioIo::new(server))).await;
            }
        });
    }
    Ok(response.map(Either::Right))
}

/// Moves a redirect to a path from under the server's prefix to under the one that the caller used.
pub fn rebase_redirect(headers: &mut HeaderMap, theirs: &str, ours: &str) {
    let location = headers.get(header::LOCATION).and_then(|location| location.to_str().ok());
    let Some(path) = location.filter(|it| it.starts_with('/') && !it.starts_with("//")) else { return };
    let rest = path.strip_prefix(theirs).filter(|rest| rest.starts_with('/')).unwrap_or(path);
    if let Ok(location) = format!("{ours}{rest}").try_into() {
        headers.insert(header::LOCATION, location);
    }
}

/// Makes a shutdown wait, up to its deadline, until the guard is dropped.
fn delay_shutdown(drain: &Drain) -> DropGuard {
    let (done, held) = (CancellationToken::new(), drain.clone());
    let guard = done.clone().drop_guard();
    drain.spawn(async move { _ = held.until_forced(done.cancelled()).await });
    guard
}

/// Behind a gateway such as Rancher's, `..` would lead to another cluster.
fn escapes_prefix(path: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    decoded.split('/').any(|segment| segment == "." || segment == "..")
}

async fn hold(body: Upload) -> Result<Body<Upload>, Error> {
    let whole = tokio::time::timeout(BODY_DEADLINE, body.collect()).await;
    let whole = whole.map_err(|_| Error::Body("it took over a minute".into()))?;
    Ok(Either::Left(Full::new(whole.map_err(|error| Error::Body(causes(&error)))?.to_bytes())))
}

fn drop_hop_by_hop(headers: &mut HeaderMap, upgrading: bool) {
    for name in ["connection", "keep-alive", "proxy-connection", "proxy-authorization", "te"] {
        headers.remove(name);
    }
    if upgrading {
        headers.insert(header::CONNECTION, header::HeaderValue::from_static("Upgrade"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_redirect_to_a_path_is_rebased() {
        for (given, expected) in [
            ("/k8s/c1/api/?a=b", "/ours/api/?a=b"),
            ("/k8s/c12", "/ours/k8s/c12"),
            ("//elsewhere/k8s/c1/", "//elsewhere/k8s/c1/"),
            ("https://elsewhere/", "https://elsewhere/"),
            ("next/", "next/"),
        ] {
            let mut headers = HeaderMap::from_iter([(header::LOCATION, given.try_into().unwrap())]);
            rebase_redirect(&mut headers, "/k8s/c1", "/ours");
            assert_eq!(headers[header::LOCATION], expected);
        }
    }
}
