//! One upgraded connection to a pod: its buffers, its frames and its pings.
//!
//! Whatever is queued stays queued if a future is dropped, so cancellation never splits a frame or a stream pair.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::BytesMut;
use tokio::{
    io::AsyncWrite,
    time::{Instant, Sleep, sleep_until},
};
use tokio_util::{io::poll_read_buf, sync::CancellationToken};

use super::{
    Settings,
    pool::Address,
    pulse::{Pulse, Verdict},
};
use crate::{
    cluster::Io,
    spdy::{self, Decoder, Encoder, Frame, Pair},
};

/// The most that is read before it is handed on. It is allocated only while bytes are arriving.
const READ_SIZE: usize = 128 * 1024;

pub struct Link {
    pub address: Address,
    /// See [`crate::cluster::Cluster::era`].
    pub era: CancellationToken,
    /// When its upgrade was asked for.
    pub born: Instant,
    pub pulse: Pulse,
    retires: Instant,
    io: Box<dyn Io>,
    encoder: Encoder,
    decoder: Decoder,
    inbox: BytesMut,
    outbox: Vec<u8>,
    written: usize,
    next_ping: u32,
    /// Whether the latest read emptied the socket, and the pause that may follow one that did.
    drained: bool,
    gathering: Option<Pin<Box<Sleep>>>,
}

impl Link {
    pub fn new(
        io: Box<dyn Io>,
        address: Address,
        born: Instant,
        era: CancellationToken,
        settings: &Settings,
    ) -> Self {
        let now = Instant::now();
        let (encoder, decoder, inbox, outbox) = Default::default();
        let (pulse, retires) =
            (Pulse::new(settings.ping_interval, settings.ping_timeout, now), now + settings.link_max_age);
        Self {
            address,
            born,
            era,
            pulse,
            retires,
            io,
            encoder,
            decoder,
            inbox,
            outbox,
            written: 0,
            next_ping: 1,
            drained: false,
            gathering: None,
        }
    }

    pub fn open(&mut self, port: u16) -> Pair {
        self.pulse.start_tunnel();
        self.encoder.write_open(&mut self.outbox, port)
    }

    /// Queues `buffer`, a payload after [`spdy::HEADER`] spare bytes.
    pub fn send(&mut self, stream: u32, mut buffer: Vec<u8>) {
        self.pulse.sent(buffer.len() - spdy::HEADER);
        spdy::frame_payload(&mut buffer, stream);
        if self.outbox.is_empty() {
            self.outbox = buffer;
        } else {
            self.outbox.extend(buffer);
        }
    }

    pub fn finish(&mut self, stream: u32) {
        spdy::write_fin(&mut self.outbox, stream);
    }

    /// Queues pings that, once answered, prove that the peer has taken all that came before.
    pub fn probe(&mut self) {
        let pings = self.pulse.probe(Instant::now(), true);
        self.ping(pings);
    }

    fn ping(&mut self, count: u32) {
        for _ in 0..count {
            spdy::write_ping(&mut self.outbox, self.next_ping);
            self.next_ping = self.next_ping.wrapping_add(2);
        }
    }

    /// Pings if it is time to, and says whether earlier pings have gone unanswered.
    pub fn check_pulse(&mut self) -> Verdict {
        let verdict = self.pulse.check(Instant::now());
        if let Verdict::Ping(count) = verdict {
            self.ping(count);
        }
        verdict
    }

    /// Leaves the next bytes in the kernel for a millisecond or so, until the timer's next tick.
    /// Waking for each of the server's small writes costs more than all the rest of a download.
    pub fn let_gather(&mut self) {
        if self.drained {
            self.gathering = Some(Box::pin(sleep_until(Instant::now())));
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.outbox.is_empty()
    }

    /// The next stream frame among the bytes that have been read.
    pub fn frame(&mut self) -> io::Result<Option<Frame>> {
        loop {
            match self.decoder.decode(&mut self.inbox).map_err(io::Error::other)? {
                Some(Frame::Ping(id)) if id % 2 == 1 => self.pulse.ponged(),
                // A peer that pings and does not read must not fill our memory.
                Some(Frame::Ping(id)) if self.outbox.len() < 512 * 1024 => {
                    spdy::write_ping(&mut self.outbox, id);
                }
                Some(Frame::Ping(_)) => {}
                Some(Frame::GoAway) => self.retires = Instant::now(),
                frame => return Ok(frame),
            }
        }
    }

    /// Writes and, if asked to, reads. Returns when the queue has just emptied or bytes have arrived.
    pub async fn turn(&mut self, read: bool) -> io::Result<()> {
        poll_fn(|cx| self.poll_turn(cx, read)).await
    }

    fn poll_turn(&mut self, cx: &mut Context<'_>, read: bool) -> Poll<io::Result<()>> {
        let flushed = !self.is_flushed() && self.poll_flush(cx)?.is_ready();
        let filled = read && self.poll_fill(cx)?.is_ready();
        if flushed || filled { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.outbox.len() {
            match ready!(Pin::new(&mut self.io).poll_write(cx, &self.outbox[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        ready!(Pin::new(&mut self.io).poll_flush(cx))?;
        (self.outbox, self.written) = (Vec::new(), 0);
        Poll::Ready(Ok(()))
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(pause) = &mut self.gathering {
            ready!(pause.as_mut().poll(cx));
            self.gathering = None;
        }
        // What is left over is a few bytes of a header; keeping it apart lets the large buffer go.
        let left_over = BytesMut::from(&self.inbox[..]);
        self.inbox = BytesMut::with_capacity(left_over.len() + READ_SIZE);
        self.inbox.extend_from_slice(&left_over);
        let stopped = loop {
            match poll_read_buf(Pin::new(&mut self.io), cx, &mut self.inbox) {
                Poll::Ready(Ok(1..)) if self.inbox.len() < self.inbox.capacity() => {}
                stopped => break stopped,
            }
        };
        self.drained = stopped.is_pending();
        // An error or the end shows again at the next read, after these bytes have been handed on.
        if self.inbox.len() > left_over.len() {
            self.pulse.heard();
            return Poll::Ready(Ok(()));
        }
        self.inbox = left_over;
        stopped.map(|result| match result {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => Err(io::Error::other("the server closed it")),
        })
    }

    /// For an idle link: answers and sends pings without waiting, and says whether it may take a tunnel.
    pub fn is_fit(&mut self) -> Result<(), Unfit> {
        if self.era.is_cancelled() || Instant::now() >= self.retires {
            return Err(Unfit::Retired);
        }
        let mut cx = Context::from_waker(Waker::noop());
        // Bounded, because an idle link has no business being talkative.
        for _ in 0..16 {
            while self.frame().map_err(|_| Unfit::Closed)?.is_some() {}
            if self.poll_turn(&mut cx, true).map_err(|_| Unfit::Closed)?.is_pending() {
                match self.check_pulse() {
                    Verdict::Fine => return Ok(()),
                    Verdict::Ping(_) => {}
                    Verdict::Dead | Verdict::DeadOrBlocked => return Err(Unfit::Silent),
                }
            }
        }
        Err(Unfit::Closed)
    }
}

#[derive(PartialEq, Eq)]
pub enum Unfit {
    Retired,
    Closed,
    Silent,
}
