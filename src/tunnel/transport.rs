//! Upgrades a connection to a pod's `portforward` subresource, by whichever transport gets through.

use std::time::Duration;

use http::{Request, Response, StatusCode, header};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;

use super::{Error, pool::Address, websocket};
use crate::{
    cluster::{self, Cluster, Io, refusal_text},
    text::causes,
};

const PROTOCOL: &str = "portforward.k8s.io";
const WEBSOCKET_PROTOCOL: &str = "SPDY/3.1+portforward.k8s.io";
const DEADLINE: Duration = Duration::from_secs(15);

/// A byte stream on which the node's container runtime speaks SPDY.
pub async fn upgrade(cluster: &Cluster, address: &Address) -> Result<Box<dyn Io>, Error> {
    // The plugin has a deadline of its own.
    cluster.source.get().await.map_err(cluster::Error::from)?;
    let websocket = cluster.uses_websocket();
    let first = match attempt(cluster, address, websocket).await {
        Err(error) if may_be_the_transport(&error) => error,
        settled => return settled,
    };
    match attempt(cluster, address, !websocket).await {
        Ok(stream) => {
            cluster.remember_transport(!websocket);
            Ok(stream)
        }
        // An answer about the pod or the user comes from the API server, and says more than a gateway's.
        Err(second) if is_verdict(&second) && !is_verdict(&first) => Err(second),
        Err(_) => Err(match first {
            // The API server and the kubelet name the pod when they refuse.
            Error::Refused { code, text } if code.is_client_error() && !text.contains("pod") => {
                let fix = "have the gateway pass SPDY, or WebSocket with Kubernetes 1.31 or later";
                Error::Refused {
                    code: StatusCode::BAD_GATEWAY,
                    text: format!("{text}; neither transport got through: {fix}"),
                }
            }
            first => first,
        }),
    }
}

fn is_verdict(error: &Error) -> bool {
    matches!(error, Error::Refused { text, .. } if text.contains("pods \""))
}

fn may_be_the_transport(error: &Error) -> bool {
    match error {
        Error::Refused { code: StatusCode::NOT_FOUND, .. } => !is_verdict(error),
        Error::Refused { code, .. } => *code != StatusCode::UNAUTHORIZED,
        other => matches!(other, Error::Cluster(cluster::Error::Broken { .. })),
    }
}

async fn attempt(
    cluster: &Cluster,
    Address { namespace, pod, .. }: &Address,
    websocket: bool,
) -> Result<Box<dyn Io>, Error> {
    let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}/portforward");
    let request = if websocket {
        Request::get(path)
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key())
            .header(header::SEC_WEBSOCKET_PROTOCOL, WEBSOCKET_PROTOCOL)
    } else {
        Request::post(path)
            .header(header::UPGRADE, "SPDY/3.1")
            .header(header::CONTENT_LENGTH, "0")
            .header("x-stream-protocol-version", PROTOCOL)
    };
    let request = request.header(header::CONNECTION, "Upgrade").body(Either::Left(Full::default()));
    let request = request.map_err(|_| cluster::Error::Path)?;
    let upgraded =
        tokio::time::timeout(DEADLINE, async { accept(cluster.send(request).await?, websocket).await });
    upgraded.await.unwrap_or_else(|_| {
        cluster.distrust_connections();
        Err(Error::Silent)
    })
}

async fn accept(response: Response<Incoming>, websocket: bool) -> Result<Box<dyn Io>, Error> {
    let bad_gateway = |text| Error::Refused { code: StatusCode::BAD_GATEWAY, text };
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(Error::Refused { code: response.status(), text: refusal_text(response).await });
    }
    if websocket
        && response.headers().get(header::SEC_WEBSOCKET_PROTOCOL).is_none_or(|it| it != WEBSOCKET_PROTOCOL)
    {
        return Err(bad_gateway(
            "the server does not carry SPDY in WebSocket, which needs Kubernetes 1.31".into(),
        ));
    }
    let stream =
        TokioIo::new(hyper::upgrade::on(response).await.map_err(|error| bad_gateway(causes(&error)))?);
    Ok(if websocket { Box::new(websocket::as_bytes(stream).await) } else { Box::new(stream) })
}
