//! The listeners, and the limits that keep idle or slow callers from using them up.

use std::{convert::Infallible, os::fd::AsFd, sync::Arc, time::Duration};

use http::{Request, Response, StatusCode};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, UnixListener},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use super::{Api, respond::Problem};
use crate::{
    cluster::{Body, Io},
    socket::{accept_each, hung_up},
};

/// How long a connection may wait between requests; the API server's own figure.
const IDLE: Duration = Duration::from_secs(90);
/// The health port faces the network, and its callers ask at once.
const HEALTH_DEADLINE: Duration = Duration::from_secs(5);
const MOST_HEALTH_CONNECTIONS: usize = 512;

/// The whole API, for at most `most` connections besides the tunnels.
pub async fn serve_socket(api: Arc<Api>, listener: UnixListener, most: usize) {
    let places = Arc::new(Semaphore::new(most));
    let handle = |(stream, _): (tokio::net::UnixStream, _)| {
        let Ok(uid) = stream.peer_cred().map(|peer| peer.uid()) else { return };
        let (api, gone, place) = (api.clone(), hung_up(stream.as_fd()), places.clone().try_acquire_owned());
        tokio::spawn(async move {
            let Ok(place) = place.map(Arc::new) else { return refuse(stream, most).await };
            // A caller may half-close after its request, so reading the end does not mean that it has gone.
            let served =
                serve(stream, builder().half_close(true).clone(), move |mut request: Request<Incoming>| {
                    request.extensions_mut().insert(place.clone());
                    let api = api.clone();
                    async move { api.route(request, uid).await.unwrap_or_else(Problem::into_response) }
                });
            tokio::select! {
                biased;
                () = served => {}
                () = gone => {}
            }
        });
    };
    accept_each(|| listener.accept(), handle).await;
}

/// `/healthz`, `/readyz` and `/metrics`, and nothing else.
pub async fn serve_health(api: Arc<Api>, listener: TcpListener) {
    // The oldest makes way for the newest, so that idle callers cannot fail a probe.
    let mut open = std::collections::VecDeque::<tokio::task::JoinHandle<_>>::new();
    let handle = |(stream, _)| {
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MOST_HEALTH_CONNECTIONS {
            open.pop_front().inspect(|oldest| oldest.abort());
        }
        let (api, mut builder) = (api.clone(), builder());
        builder.keep_alive(false).max_buf_size(8192);
        let served = serve(stream, builder, move |request| {
            std::future::ready(api.route_health(request.uri().path()).unwrap_or_else(Problem::into_response))
        });
        open.push_back(tokio::spawn(timeout(HEALTH_DEADLINE, served)));
    };
    accept_each(|| listener.accept(), handle).await;
}

/// The API proxy, over TLS, for at most `most` connections.
pub async fn serve_proxy(api: Arc<Api>, listener: TcpListener, most: usize) {
    let Some(acceptor) = api.proxy_keys.as_ref().map(|keys| TlsAcceptor::from(keys.tls.clone())) else {
        return;
    };
    let places = Arc::new(Semaphore::new(most));
    let handle = |(stream, _): (tokio::net::TcpStream, _)| {
        _ = stream.set_nodelay(true);
        let (api, handshake, place) =
            (api.clone(), acceptor.accept(stream), places.clone().try_acquire_owned());
        tokio::spawn(async move {
            let patience = if place.is_ok() { Duration::from_secs(10) } else { Duration::from_secs(1) };
            let Ok(Ok(stream)) = timeout(patience, handshake).await else { return };
            let Ok(place) = place.map(Arc::new) else { return refuse(stream, most).await };
            let respond = move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(place.clone());
                let api = api.clone();
                async move { api.proxy_by_token(request.map(Into::into)).await }
            };
            serve(stream, builder(), respond).await;
        });
    };
    accept_each(|| listener.accept(), handle).await;
}

async fn refuse(stream: impl Io + 'static, most: usize) {
    let message =
        format!("{most} connections are open, which is the limit; close some, or raise --max-tunnels");
    let respond =
        move |_| std::future::ready(Problem::new(StatusCode::SERVICE_UNAVAILABLE, &message).into_response());
    _ = timeout(Duration::from_secs(1), serve(stream, builder().keep_alive(false).clone(), respond)).await;
}

fn builder() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(128 * 1024);
    builder
}

async fn serve<F: Future<Output = Response<Body>>>(
    stream: impl Io + 'static,
    builder: http1::Builder,
    respond: impl Fn(Request<Incoming>) -> F,
) {
    let service = service_fn(|request| {
        let response = respond(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await {
        tracing::debug!("a caller's connection ended: {error}");
    }
}
