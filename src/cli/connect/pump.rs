//! Moves one direction's bytes between descriptors of any kind, blocking or not.

use std::os::fd::BorrowedFd;

use rustix::{
    buffer::spare_capacity,
    event::{PollFd, PollFlags, poll},
    io::{Errno, retry_on_intr},
    net::sockopt::set_socket_send_buffer_size,
    pipe::{SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, splice},
};

const CHUNK: usize = 1 << 20;
/// A user's pipes share a quota, so buffers are enlarged only once they have carried this much.
const BUSY: usize = 4 << 20;

pub enum Stop {
    /// The source has ended.
    End,
    /// The destination was closed, with nothing waiting to go there.
    Unwanted,
    Read(Errno),
    Write(Errno),
}

/// Moves bytes until something stops it. Through a pipe, as ssh gives us, the kernel does so with no copy.
pub fn pump(from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> Stop {
    let mut pipe = [from, to].into_iter().find(|fd| fcntl_getpipe_size(fd).is_ok());
    let (mut buffer, mut moved) = (Vec::new(), 0usize);
    loop {
        let mut watched =
            [PollFd::from_borrowed_fd(from, PollFlags::IN), PollFd::from_borrowed_fd(to, PollFlags::empty())];
        if retry_on_intr(|| poll(&mut watched, None)).is_ok() && watched[0].revents().is_empty() {
            return Stop::Unwanted;
        }
        if let Some(fd) = pipe {
            // Never blocking: a blocked splice holds the pipe's lock, and so its other user too.
            match splice(from, None, to, None, CHUNK, SpliceFlags::NONBLOCK) {
                Ok(0) => return Stop::End,
                Ok(count) => {
                    if moved < BUSY && moved + count >= BUSY {
                        _ = fcntl_setpipe_size(fd, CHUNK);
                        // The kernel doubles it.
                        _ = set_socket_send_buffer_size(to, CHUNK / 2);
                    }
                    moved = moved.saturating_add(count);
                }
                Err(Errno::AGAIN | Errno::INTR) => await_room(to),
                // A splice does not say which side failed; a read and a write will.
                Err(_) => pipe = None,
            }
            continue;
        }
        buffer.clear();
        buffer.reserve(CHUNK / 4);
        match rustix::io::read(from, spare_capacity(&mut buffer)).map(|count| (count, write_all(to, &buffer)))
        {
            Ok((0, _)) => return Stop::End,
            Ok((_, Err(error))) => return Stop::Write(error),
            Ok(_) | Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Stop::Read(error),
        }
    }
}

pub fn write_all(to: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes) {
            Err(Errno::AGAIN | Errno::INTR) => await_room(to),
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

fn await_room(fd: BorrowedFd<'_>) {
    _ = poll(&mut [PollFd::from_borrowed_fd(fd, PollFlags::OUT)], None);
}
