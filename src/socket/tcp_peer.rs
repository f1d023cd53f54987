//! On the wire, a TCP peer that has closed looks like one that has only stopped sending. For a peer
//! on this machine the kernel's socket table knows: a closed socket has no inode.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use bytes::BufMut;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

/// Returns once the peer has closed its socket. Never returns if that cannot be known.
pub async fn closed(ours: SocketAddr, theirs: SocketAddr) {
    let mut pause = Duration::from_millis(2);
    while let Some(open) = peer_is_open(ours, theirs) {
        if !open {
            return;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(1));
    }
    std::future::pending::<()>().await;
}

fn peer_is_open(ours: SocketAddr, theirs: SocketAddr) -> Option<bool> {
    // A passed socket may belong to another network namespace, whose table we do not see.
    let visible = (theirs.ip().is_loopback() || theirs.ip() == ours.ip()) && has_owner(ours, theirs).ok()?;
    visible.then(|| has_owner(theirs, ours).ok())?
}

/// Asks sock_diag(7) about the one socket with these addresses.
fn has_owner(local: SocketAddr, remote: SocketAddr) -> io::Result<bool> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const REQUEST_LENGTH: u32 = 72;
    const IPPROTO_TCP: u8 = 6;
    const REPLY_KIND: std::ops::Range<usize> = 4..6;
    const REPLY_ERRNO: std::ops::Range<usize> = 16..20;
    const REPLY_INODE: std::ops::Range<usize> = 84..88;

    let family = if local.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let mut request = Vec::new();
    request.put_u32_ne(REQUEST_LENGTH);
    request.put_u16_ne(SOCK_DIAG_BY_FAMILY);
    request.put_u16_ne(NLM_F_REQUEST);
    request.put_u64(0); // sequence number and port id
    request.put_slice(&[family.as_raw() as u8, IPPROTO_TCP, 0, 0]);
    request.put_u32(!0); // in any state
    request.put_u16(local.port());
    request.put_u16(remote.port());
    for address in [local, remote] {
        match address.ip() {
            IpAddr::V4(ip) => request.put_u128(u128::from(ip.to_bits()) << 96),
            IpAddr::V6(ip) => request.put_u128(ip.to_bits()),
        }
    }
    request.put_u32(0); // on any interface
    request.put_u64(!0); // with any cookie

    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let kernel =
        rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(netlink::SOCK_DIAG))?;
    rustix::net::send(&kernel, &request, SendFlags::empty())?;
    let mut reply = [0; 128];
    rustix::net::recv(&kernel, &mut reply, RecvFlags::empty())?;
    if reply[REPLY_KIND] == SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        Ok(reply[REPLY_INODE] != [0; 4])
    } else if reply[REPLY_ERRNO] == (-rustix::io::Errno::NOENT.raw_os_error()).to_ne_bytes() {
        Ok(false)
    } else {
        Err(io::ErrorKind::Unsupported.into())
    }
}
