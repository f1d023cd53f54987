//! One tunnel's pair of streams, and what the way they end says about the tunnel.
//!
//! Runtimes differ. All close the data stream first. Then containerd up to 2.0 writes any error and closes
//! its stream; later ones, and CRI-O, reset it after the text; and 1.7, if the pod reset, resets it with no text.
//! So no end is clean until the error stream has ended, empty.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::link::Link;
use crate::{
    api::{End, Reason},
    spdy::{Frame, Pair},
    text::one_line,
};

/// What runtimes say when the pod's sandbox is gone, before they have dialled anything.
const SANDBOX_GONE: [&str; 7] = [
    "PodSandbox with ID starting with",
    "failed to find sandbox",
    "could not find sandbox",
    "network namespace for sandbox",
    "network namespace path of sandbox",
    "is not running",
    "failed to Statfs",
];

#[derive(Default)]
pub struct Streams {
    pub pair: Pair,
    pub port: u16,
    /// When the runtime acknowledged the data stream.
    pub replied: Option<Instant>,
    /// When the first of the two streams ended.
    pub ending: Option<Instant>,
    /// When we ended our side.
    pub finished: Option<Instant>,
    /// When the pod last sent something.
    pub downloaded: Option<Instant>,
    /// When we last did.
    pub uploaded: Option<Instant>,
    pub frames_sent: u32,
    probed: bool,
    data_ended: bool,
    error_ended: bool,
    reset: bool,
    error: Vec<u8>,
}

impl Streams {
    pub fn new(pair: Pair, port: u16) -> Self {
        Self { pair, port, ..Self::default() }
    }

    /// Takes in `frame`, and returns its payload if that is this tunnel's. Earlier tunnels' frames are dropped.
    pub fn receive(&mut self, frame: Frame) -> Option<Bytes> {
        let (stream, payload, ended) = match frame {
            Frame::Data { stream, payload, fin } => (stream, payload, fin),
            Frame::Reply { stream, fin } => (stream, Bytes::new(), fin),
            Frame::Reset { stream } => {
                self.reset |= stream == self.pair.data || stream == self.pair.error;
                (stream, Bytes::new(), true)
            }
            Frame::Ping(_) | Frame::GoAway => return None,
        };
        let mut delivered = None;
        if stream == self.pair.data {
            self.replied.get_or_insert_with(Instant::now);
            delivered = Some(payload).filter(|payload| !payload.is_empty() && !self.data_ended);
            self.downloaded = delivered.as_ref().map(|_| Instant::now()).or(self.downloaded);
            self.data_ended |= ended;
        } else if stream == self.pair.error {
            self.error.extend(payload.iter().take(4096usize.saturating_sub(self.error.len())));
            self.error_ended |= ended;
        }
        if self.data_ended || self.error_ended {
            self.ending.get_or_insert_with(Instant::now);
        }
        delivered
    }

    pub fn have_ended(&self) -> bool {
        self.data_ended && self.error_ended
    }

    /// The failure that the runtime has reported, if any.
    pub fn failure(&self) -> Option<End> {
        let (port, text) = (self.port, one_line(&String::from_utf8_lossy(&self.error)));
        Some(if text.to_ascii_lowercase().contains("connection refused") {
            let fix = "start the program, and have it listen on localhost or on all addresses";
            End::new(
                Reason::Refused,
                format!("connection refused: nothing listens on port {port} in the pod; {fix}"),
            )
        } else if SANDBOX_GONE.iter().any(|words| text.contains(words)) {
            End::new(Reason::PodGone, format!("the pod is gone: {text}"))
        } else if !text.is_empty() {
            End::new(Reason::PodReset, format!("the connection to port {port} failed in the pod: {text}"))
        } else if self.reset {
            End::new(
                Reason::PodReset,
                format!("the node reset the connection to port {port}: the pod reset it, or closed it early"),
            )
        } else {
            return None;
        })
    }

    pub fn count_upload(&mut self) {
        self.uploaded = Some(Instant::now());
        self.frames_sent = self.frames_sent.saturating_add(1);
    }

    /// Whether the pod has sent anything since we last did.
    pub fn is_answered(&self) -> bool {
        self.downloaded > self.uploaded
    }

    /// After the last upload: sends pings whose answers prove that all of it was taken, and has not wedged
    /// the link. Returns whether it had to. One frame that the pod has answered needs no proof.
    pub fn probe_upload(&mut self, link: &mut Link) -> bool {
        let needed = !self.probed && self.frames_sent > u32::from(self.is_answered());
        if needed {
            self.probed = true;
            link.probe();
        }
        needed
    }

    /// Ends our side.
    pub fn finish(&mut self, link: &mut Link) {
        if self.finished.is_none() {
            self.finished = Some(Instant::now());
            link.finish(self.pair.data);
            self.probe_upload(link);
        }
    }

    /// Whether the end would be called clean with some of the upload still unaccounted for.
    pub fn upload_is_in_doubt(&self, link: &Link) -> bool {
        self.frames_sent > 0 && (!self.have_ended() || link.pulse.may_be_blocked())
    }

    /// Sees the tunnel out once no more is carried. Returns whether the link may carry another, or why
    /// the last of the upload did not reach the pod.
    ///
    /// The runtime ends the streams a second after we do. If the tunnel was `quiet`, the link need not wait for that.
    pub async fn wind_up(mut self, link: &mut Link, quiet: bool) -> Result<bool, End> {
        /// How long a slow pod has to read what the caller left behind.
        const LINGER: Duration = Duration::from_secs(60);
        /// A pod that sends this much more to a caller that has closed would get a reset from TCP too.
        const MOST_DISCARDED: usize = 1 << 20;

        let is_taken = |link: &Link| link.is_flushed() && link.pulse.all_answered();
        let given_up = |link: &Link| match is_taken(link) {
            true => Ok(false),
            false => Err(End::new(Reason::CutShort, "the pod did not take the last of what the caller sent")),
        };

        self.finish(link);
        let (started, mut discarded) = (Instant::now(), 0);
        loop {
            match link.frame() {
                Ok(Some(frame)) => {
                    discarded += self.receive(frame).map_or(0, |payload| payload.len());
                    continue;
                }
                Ok(None) if discarded <= MOST_DISCARDED => {}
                _ => return given_up(link),
            }
            if let Some(failure) = self.failure().filter(|_| self.have_ended() && self.frames_sent > 0) {
                // Many programs answer a caller's last words with a reset.
                let harmless = failure.reason == Reason::PodReset
                    && self.downloaded.is_some()
                    && !link.pulse.may_be_blocked();
                return if harmless { Ok(false) } else { Err(failure) };
            }
            // Some runtimes discard an upload that they could not deliver, so pings alone do not prove a connection.
            let connected = self.downloaded.is_some() || (self.frames_sent == 0 && self.replied.is_some());
            let settled = quiet && discarded == 0 && connected && self.ending.is_none();
            if is_taken(link) && (self.have_ended() || settled) {
                return Ok(true);
            }
            let deadline =
                if self.have_ended() || self.frames_sent <= 1 { Duration::from_secs(5) } else { LINGER };
            if !matches!(timeout_at(started + deadline, link.turn(true)).await, Ok(Ok(()))) {
                return given_up(link);
            }
        }
    }
}

#[cfg(test)]
mod tests;
