//! Standing forwards: a loopback port or a unix socket that always leads to one target.

use std::{io, net::Ipv4Addr, os::fd::OwnedFd, str::FromStr, sync::Arc};

use super::premises::{bind_tcp, bind_unix};
use crate::{
    api::TunnelQuery,
    server::Api,
    socket::{Socket, accept_each},
    text::is_file_name,
    tunnel::{Port, Target},
    volume::Volume,
};

/// `listen=PORT|NAME.sock,target=TARGET,port=PORT[,namespace=NS][,context=C]`.
#[derive(Clone, Debug)]
pub struct Forward {
    listen: Listen,
    query: TunnelQuery,
}

#[derive(Clone, Debug, PartialEq)]
enum Listen {
    Port(u16),
    Socket(String),
}

impl FromStr for Forward {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write listen=PORT|NAME.sock,target=TARGET,port=PORT[,namespace=NS][,context=C]";
        let (mut listen, mut target, mut port, mut namespace, mut context) = (None, None, None, None, None);
        for field in text.split(',') {
            let (key, value) = field.trim().split_once('=').ok_or(FORM)?;
            let slot = match key {
                "listen" => &mut listen,
                "target" => &mut target,
                "port" => &mut port,
                "namespace" => &mut namespace,
                "context" => &mut context,
                _ => return Err(format!("{key:?} is not a field; {FORM}")),
            };
            if value.is_empty() {
                return Err(format!("{key} is empty; give it a value, or leave it out"));
            }
            if slot.replace(value.to_owned()).is_some() {
                return Err(format!("{key} is given twice"));
            }
        }
        let ((listen, target), port) = listen.zip(target).zip(port).ok_or(FORM)?;
        target.parse::<Target>().and(port.parse::<Port>())?;
        let listen = match listen.parse() {
            Ok(port @ 1..) => Listen::Port(port),
            _ if is_file_name(&listen) && listen.ends_with(".sock") && listen != "api.sock" => {
                Listen::Socket(listen)
            }
            _ => {
                return Err(
                    "listen must be a port, or a file name that ends in .sock and is not api.sock".into()
                );
            }
        };
        Ok(Self { listen, query: TunnelQuery { context, namespace, target, port, ..TunnelQuery::default() } })
    }
}

pub fn start_all(forwards: &[Forward], api: &Arc<Api>, volume: &Volume, socket_mode: u32) -> io::Result<()> {
    for (index, Forward { listen, query }) in forwards.iter().enumerate() {
        if forwards[..index].iter().any(|earlier| earlier.listen == *listen) {
            return Err(io::Error::other(format!("two forwards listen on {listen:?}; keep one")));
        }
        let (api, query) = (api.clone(), Arc::new(query.clone()));
        match listen {
            Listen::Port(port) => {
                let listener = bind_tcp((Ipv4Addr::LOCALHOST, *port).into(), "--forward")?;
                tokio::spawn(async move {
                    accept_each(
                        || listener.accept(),
                        |(stream, _)| carry(&api, &query, None, stream.into_std()),
                    )
                    .await;
                });
            }
            Listen::Socket(name) => {
                let listener = bind_unix(&volume.dir().join(name), socket_mode)?;
                tokio::spawn(async move {
                    let handle = |(stream, _): (tokio::net::UnixStream, _)| match stream
                        .peer_cred()
                        .map(|it| it.uid())
                    {
                        Ok(uid) if api.admits(uid) => carry(&api, &query, Some(uid), stream.into_std()),
                        uid => tracing::warn!(
                            uid = uid.ok(),
                            "a standing forward refused a caller; see --allow-uid"
                        ),
                    };
                    accept_each(|| listener.accept(), handle).await;
                });
            }
        }
    }
    Ok(())
}

fn carry(api: &Arc<Api>, query: &Arc<TunnelQuery>, uid: Option<u32>, stream: io::Result<impl Into<OwnedFd>>) {
    let Ok(socket) = stream.and_then(Socket::new) else { return };
    let (api, query) = (api.clone(), query.clone());
    tokio::spawn(async move {
        // Its callers cannot be told to try again.
        _ = tokio::time::timeout(std::time::Duration::from_secs(10), api.registry.loaded()).await;
        if let Err(cause) = api.forward(&query, uid, socket).await {
            tracing::warn!(
                uid,
                target = query.target,
                port = query.port,
                "a standing forward failed: {cause}"
            );
        }
    });
}
