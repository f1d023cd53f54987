//! Tells a dead link from a quiet one, and both from a pod that is not reading.
//!
//! The peer hands frames to five workers: a stream's to one of them, and pings to each in turn. A pod that
//! does not read blocks its worker, and once that worker's queue of 50 frames is full, every other frame too.
//! So five answered pings prove that all that was sent before them has been taken, and silence proves nothing
//! while that queue may be full.

use std::time::Duration;

use tokio::time::Instant;

const WORKERS: u32 = 5;
/// Well short of the queue's length, since pings wait in it too.
const FRAMES_THAT_MAY_JAM: u32 = 32;
/// Less than this fits in the pod's socket buffers, read or not.
const BYTES_THAT_MAY_BLOCK: u64 = 64 * 1024;
/// Pings queue behind data, so on a slow path each such amount of it earns them one more timeout.
const BYTES_PER_TIMEOUT: u64 = 256 * 1024;

pub struct Pulse {
    interval: Duration,
    timeout: Duration,
    next_probe: Instant,
    /// When we first asked and have heard nothing since.
    silent_since: Option<Instant>,
    unanswered: u32,
    /// Timeouts that have passed in this silence.
    timeouts: u64,
    /// The tunnel's upload: all of it, what the pings in flight cover, and what the peer is known to have taken.
    bytes: u64,
    bytes_probed: u64,
    bytes_taken: u64,
    /// Data frames that the peer is not known to have taken, and how many of them the pings in flight cover.
    frames: u32,
    frames_probed: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Fine,
    Ping(u32),
    Dead,
    /// Silent, but a pod that is not reading, or a slow path, would explain it.
    DeadOrBlocked,
}

impl Pulse {
    pub fn new(interval: Duration, timeout: Duration, now: Instant) -> Self {
        Self {
            interval,
            timeout,
            next_probe: now + interval,
            silent_since: None,
            unanswered: 0,
            timeouts: 0,
            bytes: 0,
            bytes_probed: 0,
            bytes_taken: 0,
            frames: 0,
            frames_probed: 0,
        }
    }

    /// When [`Self::check`] next has something to say.
    pub fn deadline(&self) -> Instant {
        self.silent_since.map_or(self.next_probe, |since| since + self.timeout)
    }

    pub fn check(&mut self, now: Instant) -> Verdict {
        let may_block = self.bytes > BYTES_THAT_MAY_BLOCK;
        let may_jam = may_block && self.frames + self.unanswered >= FRAMES_THAT_MAY_JAM;
        if now < self.deadline() {
            Verdict::Fine
        } else if self.silent_since.is_none() {
            Verdict::Ping(self.probe(now, may_block))
        } else if may_jam || self.timeouts < (self.bytes - self.bytes_taken) / BYTES_PER_TIMEOUT {
            self.timeouts += 1;
            self.silent_since = Some(now);
            Verdict::DeadOrBlocked
        } else {
            Verdict::Dead
        }
    }

    /// Counts, and returns, the pings to send now. A thorough probe reaches every worker.
    pub fn probe(&mut self, now: Instant, thorough: bool) -> u32 {
        let pings = if thorough { WORKERS } else { 1 };
        if thorough {
            (self.frames_probed, self.bytes_probed) = (self.frames, self.bytes);
        }
        self.unanswered += pings;
        self.silent_since.get_or_insert(now);
        self.next_probe = now + self.interval;
        pings
    }

    pub fn sent(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        self.frames = self.frames.saturating_add(1);
    }

    /// Something arrived; or we have not been reading, and so cannot say that nothing did.
    pub fn heard(&mut self) {
        (self.silent_since, self.timeouts) = (None, 0);
    }

    pub fn ponged(&mut self) {
        self.unanswered = self.unanswered.saturating_sub(1);
        if self.unanswered == 0 {
            self.frames -= std::mem::take(&mut self.frames_probed);
            self.bytes_taken = self.bytes_probed;
        }
    }

    /// Whether the peer may still hold data that the pod has had no room for.
    pub fn may_be_blocked(&self) -> bool {
        self.bytes > BYTES_THAT_MAY_BLOCK && self.frames > 0
    }

    pub fn is_silent(&self) -> bool {
        self.silent_since.is_some()
    }

    pub fn all_answered(&self) -> bool {
        self.unanswered == 0
    }

    pub fn start_tunnel(&mut self) {
        (self.bytes, self.bytes_probed, self.bytes_taken, self.frames, self.frames_probed) = (0, 0, 0, 0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_deadline(pulse: &mut Pulse) -> Verdict {
        assert_eq!(pulse.check(pulse.deadline() - Duration::from_millis(1)), Verdict::Fine);
        pulse.check(pulse.deadline())
    }

    fn after_sending(frames: u32, bytes: usize) -> Pulse {
        let mut pulse = Pulse::new(Duration::from_secs(10), Duration::from_secs(10), Instant::now());
        (0..frames).for_each(|_| pulse.sent(bytes));
        pulse
    }

    #[test]
    fn silence_after_little_traffic_is_death() {
        let mut pulse = after_sending(1000, 1);
        assert_eq!([at_deadline(&mut pulse), at_deadline(&mut pulse)], [Verdict::Ping(1), Verdict::Dead]);
    }

    #[test]
    fn silence_behind_a_large_upload_may_be_backpressure() {
        let mut pulse = after_sending(100, 32_000);
        assert_eq!(at_deadline(&mut pulse), Verdict::Ping(5));
        (0..100).for_each(|_| assert_eq!(at_deadline(&mut pulse), Verdict::DeadOrBlocked));
    }

    #[test]
    fn a_ping_behind_a_few_large_frames_gets_time_to_match() {
        let mut pulse = after_sending(4, 256 * 1024);
        assert_eq!(at_deadline(&mut pulse), Verdict::Ping(5));
        (0..4).for_each(|_| assert_eq!(at_deadline(&mut pulse), Verdict::DeadOrBlocked));
        assert_eq!(at_deadline(&mut pulse), Verdict::Dead);
    }

    #[test]
    fn an_upload_that_was_taken_excuses_no_later_silence() {
        let mut pulse = after_sending(100, 32_000);
        at_deadline(&mut pulse);
        pulse.heard();
        (0..5).for_each(|_| pulse.ponged());
        assert_eq!([at_deadline(&mut pulse), at_deadline(&mut pulse)], [Verdict::Ping(5), Verdict::Dead]);
    }
}
