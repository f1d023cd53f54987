//! Listening, and accepting.

use std::{io, net::SocketAddr, time::Duration};

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

/// Whether a listener on `::` takes IPv4 too.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Families {
    One,
    Both,
}

/// Listens with the longest backlog that the kernel allows, so that a burst of callers meets no dropped SYN.
pub fn listen(address: SocketAddr, families: Families) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(families == Families::One)?;
    }
    socket.bind(&address.into())?;
    socket.listen(i32::MAX)?;
    TcpListener::from_std(socket.into())
}

/// Hands each connection to `handle`, for ever.
pub async fn accept_each<S, A: Future<Output = io::Result<S>>>(
    accept: impl Fn() -> A,
    mut handle: impl FnMut(S),
) {
    loop {
        match accept().await {
            Ok(connection) => handle(connection),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
}
