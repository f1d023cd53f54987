//! `/v1/tunnel`, `/v1/target` and `/v1/tunnels`.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{Either, Full};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use super::{
    Api, query,
    respond::{Answer, Problem, json},
};
use crate::{
    api::{self, TUNNEL_ID, TunnelQuery, UPGRADE_BYTES, UPGRADE_DESCRIPTOR},
    cluster::{Body, Context},
    socket::Socket,
    tunnel::{Caller, Opened},
};

impl Api {
    pub(super) async fn tunnel(&self, request: Request<Incoming>, uid: u32) -> Answer {
        let asked = request.headers().get(header::UPGRADE).map(HeaderValue::as_bytes).unwrap_or_default();
        let known = [UPGRADE_BYTES, UPGRADE_DESCRIPTOR]
            .into_iter()
            .find(|name| asked.eq_ignore_ascii_case(name.as_bytes()));
        let protocol = known.filter(|_| request.version() == http::Version::HTTP_11).ok_or_else(|| {
            Problem::new(
                StatusCode::UPGRADE_REQUIRED,
                "send `Connection: Upgrade` and `Upgrade: tcp`, in HTTP/1.1",
            )
        })?;
        let opened = self.open(&query(&request)?, Some(uid)).await?;
        let response = Response::builder()
            .status(StatusCode::SWITCHING_PROTOCOLS)
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, protocol)
            .header(TUNNEL_ID, opened.id())
            .body(Either::Left(Full::default()));
        opened.carry(caller(hyper::upgrade::on(request), protocol == UPGRADE_DESCRIPTOR));
        Ok(response.expect("these headers are valid"))
    }

    /// Opens a tunnel for a caller that did not come by HTTP, or says why not.
    pub async fn forward(&self, query: &TunnelQuery, uid: Option<u32>, socket: Socket) -> Result<(), String> {
        let opened = self.open(query, uid).await.map_err(Problem::into_message)?;
        opened.carry(std::future::ready(Ok(Caller { socket, early: Bytes::new(), owner: None })));
        Ok(())
    }

    async fn open(&self, query: &TunnelQuery, uid: Option<u32>) -> Result<Opened, Problem> {
        let context = self.context_for(query)?;
        let opened = self.tunnels.open(&context, context.cluster()?, query, uid).await;
        opened.map_err(Problem::within(&context))
    }

    pub(super) async fn target(&self, query: &TunnelQuery) -> Answer {
        let context = self.context_for(query)?;
        let destination = Box::pin(self.tunnels.locate(&context, context.cluster()?, query)).await;
        Ok(json(&destination.map_err(Problem::within(&context))?))
    }

    fn context_for(&self, query: &TunnelQuery) -> Result<Arc<Context>, Problem> {
        self.taking_work()?;
        let context = self.registry.context(query.context.as_deref())?;
        if let Some(seal) = &query.server_seal
            && !context.cluster()?.access.server.fits(seal)
        {
            let cause =
                "it leads to another cluster than when this forward began; restart the forward to follow it";
            return Err(Problem::new(StatusCode::CONFLICT, format!("context {:?}: {cause}", context.name)));
        }
        Ok(context)
    }

    pub(super) fn list_tunnels(&self) -> Response<Body> {
        json(&api::Tunnels { tunnels: self.tunnels.ledger.list() })
    }

    pub(super) fn describe_tunnel(&self, id: &str) -> Answer {
        self.tunnels.ledger.get(id).map(|tunnel| json(&tunnel)).ok_or_else(|| {
            Problem::new(
                StatusCode::NOT_FOUND,
                "no such tunnel: it ended long ago, or the sidecar has restarted",
            )
        })
    }
}

async fn caller(upgrade: OnUpgrade, passes_socket: bool) -> io::Result<Caller> {
    let arrival = async {
        let upgraded = upgrade.await.map_err(io::Error::other)?.downcast::<TokioIo<UnixStream>>();
        let parts = upgraded.map_err(|_| io::Error::other("not a unix socket"))?;
        let connection = Socket::new(parts.io.into_inner().into_std()?)?;
        // A copy, so that the connection's buffer can go.
        let early = Bytes::copy_from_slice(&parts.read_buf);
        Ok(match passes_socket {
            true => Caller {
                socket: connection.receive_socket().await?,
                early: Bytes::new(),
                owner: Some(connection),
            },
            false => Caller { socket: connection, early, owner: None },
        })
    };
    tokio::time::timeout(Duration::from_secs(10), arrival).await?
}
