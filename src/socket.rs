//! A caller's stream socket, unix or TCP, with the control over closing that tunnels need.

mod listen;
mod tcp_peer;

use std::{
    collections::VecDeque,
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use bytes::{Buf, Bytes};
pub use listen::{Families, accept_each, listen};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use tokio::io::{Interest, unix::AsyncFd};

/// One end of a connection.
pub struct Socket {
    fd: AsyncFd<socket2::Socket>,
    tcp: bool,
}

impl Socket {
    /// Takes over `fd`. Until [`Self::close_cleanly`], closing a TCP socket resets it, even if we are killed.
    pub fn new(fd: impl Into<OwnedFd>) -> io::Result<Self> {
        let socket = socket2::Socket::from(fd.into());
        if socket.r#type()? != socket2::Type::STREAM {
            return Err(io::Error::other("not a stream socket"));
        }
        let tcp = socket.domain()? != socket2::Domain::UNIX;
        socket.set_nonblocking(true)?;
        if tcp {
            socket.set_tcp_nodelay(true)?;
            socket.set_linger(Some(Duration::ZERO))?;
        }
        Ok(Self { fd: register(socket, Interest::READABLE | Interest::WRITABLE)?, tcp })
    }

    /// Up to `most` bytes that have already arrived, after `room` spare ones. Only `room` means the end.
    pub fn read_now(&self, room: usize, most: usize) -> io::Result<Vec<u8>> {
        let mut buffer = Vec::with_capacity(room + most);
        buffer.resize(room, 0);
        rustix::io::read(self.fd.get_ref(), rustix::buffer::spare_capacity(&mut buffer))?;
        Ok(buffer)
    }

    /// Like [`Self::read_now`], but waits, and holds no buffer while it does.
    pub async fn read(&self, room: usize, most: usize) -> io::Result<Vec<u8>> {
        self.fd.async_io(Interest::READABLE, |_| self.read_now(room, most)).await
    }

    /// Writes some of `parts`, takes that off them, and returns how much it was.
    pub async fn write(&self, parts: &mut VecDeque<Bytes>) -> io::Result<usize> {
        let written = {
            let slices: Vec<_> = parts.iter().take(64).map(|part| IoSlice::new(part)).collect();
            self.fd.async_io(Interest::WRITABLE, |socket| socket.send_vectored(&slices)).await?
        };
        let mut left = written;
        while let Some(whole) = parts.pop_front_if(|part| part.len() <= left) {
            left -= whole.len();
        }
        parts.front_mut().into_iter().for_each(|part| part.advance(left));
        Ok(written)
    }

    /// Returns once the peer has closed both directions, and not merely stopped sending.
    /// Ask again after reading the end.
    pub fn hung_up(&self) -> impl Future<Output = ()> + use<> {
        let (by_kernel, socket) = (hung_up(self.fd.as_fd()), self.fd.get_ref());
        // A TCP peer that has closed may still have bytes on their way, so its FIN must have come too.
        let addresses = (self.tcp && self.is_shut())
            .then(|| socket.local_addr().ok()?.as_socket().zip(socket.peer_addr().ok()?.as_socket()));
        async move {
            match addresses.flatten() {
                Some((ours, theirs)) => tokio::select! {
                    () = by_kernel => {}
                    () = tcp_peer::closed(ours, theirs) => {}
                },
                None => by_kernel.await,
            }
        }
    }

    /// Whether the peer can send no more, so that what is left to read is bounded.
    pub fn is_shut(&self) -> bool {
        self.is_now(PollFlags::RDHUP)
    }

    fn is_now(&self, state: PollFlags) -> bool {
        let mut asked = [PollFd::new(self.fd.get_ref(), state)];
        rustix::event::poll(&mut asked, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// Writes a few bytes to a socket that is known to have room, or gives up.
    pub fn write_now(&self, bytes: &[u8]) {
        _ = self.fd.get_ref().send(bytes);
    }

    /// Returns once nothing that was written is still waiting for the peer to make room.
    pub async fn sent_everything(&self) {
        // With this mark, a TCP socket is writable only when it has nothing unsent.
        if self.tcp && self.fd.get_ref().set_tcp_notsent_lowat(1).is_ok() {
            let writable =
                |_: &_| self.is_now(PollFlags::OUT).then_some(()).ok_or(io::ErrorKind::WouldBlock.into());
            _ = self.fd.async_io(Interest::WRITABLE, writable).await;
        }
    }

    /// Makes the close that follows an ordinary end of file.
    pub fn close_cleanly(&self) {
        _ = self.fd.get_ref().set_linger(None);
        _ = self.fd.get_ref().shutdown(std::net::Shutdown::Write);
    }

    /// Receives the socket that the peer passes with [`pass`].
    pub async fn receive_socket(&self) -> io::Result<Self> {
        let receive = |socket: &socket2::Socket| {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            rustix::net::recvmsg(
                socket,
                &mut [IoSliceMut::new(&mut [0])],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )?;
            let passed = control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
                _ => None,
            });
            passed.ok_or_else(|| io::Error::other("no descriptor was passed"))
        };
        Self::new(self.fd.async_io(Interest::READABLE, receive).await?)
    }
}

#[expect(
    deprecated,
    reason = "its successor is unsafe only for a descriptor that is not owned, as this one is"
)]
fn register(socket: socket2::Socket, interest: Interest) -> io::Result<AsyncFd<socket2::Socket>> {
    AsyncFd::with_interest(socket, interest)
}

/// Passes `fd` to the process at the other end of the unix socket `over`.
pub fn pass(fd: BorrowedFd<'_>, over: BorrowedFd<'_>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, fds) = (SendAncillaryBuffer::new(&mut space), [fd]);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    rustix::net::sendmsg(over, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Returns once the kernel reports both directions of `fd` shut. It neither reads nor disturbs whoever does.
pub fn hung_up(fd: BorrowedFd<'_>) -> impl Future<Output = ()> + use<> {
    // A second registration that asks for neither reading nor writing is woken by a hang-up alone.
    let watch = fd.try_clone_to_owned().and_then(|copy| register(copy.into(), Interest::PRIORITY));
    async move {
        let Ok(watch) = watch else { return std::future::pending().await };
        while let Ok(mut event) = watch.ready(Interest::PRIORITY).await
            && !event.ready().is_read_closed()
        {
            event.clear_ready();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        net::{Shutdown, TcpListener, TcpStream},
        os::unix::net::UnixStream,
    };

    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_half_close_is_told_from_a_full_one() {
        let mut pairs = vec![UnixStream::pair().map(|(a, b)| (OwnedFd::from(a), OwnedFd::from(b))).unwrap()];
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        pairs.push((listener.accept().unwrap().0.into(), peer.into()));
        for (ours, peer) in pairs {
            let (ours, peer) = (Socket::new(ours).unwrap(), socket2::Socket::from(peer));
            peer.shutdown(Shutdown::Write).unwrap();
            assert!(ours.read(0, 1).await.unwrap().is_empty());
            assert!(timeout(Duration::from_millis(200), ours.hung_up()).await.is_err());
            drop(peer);
            timeout(Duration::from_secs(20), ours.hung_up()).await.unwrap();
        }
    }
}
