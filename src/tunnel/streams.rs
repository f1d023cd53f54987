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

    /// After the last upload: sends pings whose answers prove that all of it was taken, and has not wedged
    /// the link. Returns whether it had to. One frame that the pod has answered needs no proof.
    pub fn probe_upload(&mut self, link: &mut Link) -> bool {
        let needed = !self.probed && self.frames_sent > u32::from(self.downloaded > self.uploaded);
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
mod tests {
    use super::*;

    const ERROR: u32 = 5;
    const DATA: u32 = 7;
    const REFUSED: &str =
        "error forwarding port 81 to pod 1f, uid : dial tcp4 127.0.0.1:81: connect: connection refused";

    fn data(stream: u32, text: &'static str) -> Frame {
        Frame::Data { stream, payload: text.into(), fin: false }
    }

    fn fin(stream: u32) -> Frame {
        Frame::Data { stream, payload: Bytes::new(), fin: true }
    }

    fn reset(stream: u32) -> Frame {
        Frame::Reset { stream }
    }

    /// The reason, having checked that no frame before the last looked like the end.
    fn reason(frames: &[Frame]) -> Option<Reason> {
        let mut streams = Streams::new(Pair { error: ERROR, data: DATA }, 81);
        for frame in frames {
            assert!(!streams.have_ended());
            streams.receive(frame.clone());
        }
        assert!(streams.have_ended());
        streams.failure().map(|end| end.reason)
    }

    #[test]
    fn containerd_1_7_closes_the_data_before_it_reports() {
        assert_eq!(reason(&[data(DATA, "hi"), fin(DATA), fin(ERROR)]), None);
        assert_eq!(reason(&[fin(DATA), data(ERROR, REFUSED), fin(ERROR)]), Some(Reason::Refused));
        let gone = data(ERROR, "failed to find sandbox \"1f\" in store: not found");
        assert_eq!(reason(&[gone, fin(ERROR), fin(DATA)]), Some(Reason::PodGone));
    }

    #[test]
    fn containerd_2_1_resets_after_it_reports() {
        assert_eq!(reason(&[fin(DATA), data(ERROR, REFUSED), reset(ERROR)]), Some(Reason::Refused));
        let closed = data(ERROR, "network namespace for sandbox \"1f\" is closed");
        assert_eq!(reason(&[closed, reset(DATA), reset(ERROR)]), Some(Reason::PodGone));
        let broken = data(ERROR, "writeto tcp4: read: connection reset by peer");
        assert_eq!(reason(&[fin(DATA), broken, reset(ERROR)]), Some(Reason::PodReset));
    }

    #[test]
    fn cri_o_has_its_own_words() {
        let refused =
            data(ERROR, "port forward into network namespace \"/x\": failed to connect: connection refused");
        assert_eq!(reason(&[fin(DATA), refused, reset(ERROR)]), Some(Reason::Refused));
        for gone in [
            "PodSandbox with ID starting with 1f not found",
            "could not find sandbox 1f",
            "sandbox 1f is not running",
        ] {
            assert_eq!(reason(&[data(ERROR, gone), fin(ERROR), fin(DATA)]), Some(Reason::PodGone));
        }
    }

    #[test]
    fn a_reset_with_no_text_is_no_clean_end() {
        assert_eq!(reason(&[reset(DATA), fin(ERROR)]), Some(Reason::PodReset));
        assert_eq!(reason(&[fin(DATA), reset(ERROR)]), Some(Reason::PodReset));
    }

    #[test]
    fn frames_of_an_earlier_tunnel_reach_nobody() {
        let mut streams = Streams::new(Pair { error: ERROR, data: DATA }, 81);
        assert_eq!(streams.receive(data(3, "late")), None);
        assert_eq!(reason(&[data(1, REFUSED), reset(3), reset(1), fin(DATA), fin(ERROR)]), None);
    }
}
