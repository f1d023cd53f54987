//! Carries one caller's bytes over a link, and decides how the tunnel ended.

use std::{collections::VecDeque, io, pin::pin, time::Duration};

use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::time::{Instant, sleep_until};

use super::{Caller, Settings, ledger::Record, link::Link, pulse::Verdict, streams::Streams, websocket};
use crate::{
    api::{End, Reason},
    cluster::Cluster,
    metrics::METRICS,
    spdy::HEADER,
};

/// The largest upload frame. Each costs the node a hand-over between threads, so larger is faster.
const FRAME_SIZE: usize = 256 * 1024;
/// How much is kept, to send again if the pod turns out to have been replaced.
const MOST_REPLAYED: usize = 64 * 1024;
/// A runtime that cannot find the pod says so well within this time of its reply.
const VERDICT_TIME: Duration = Duration::from_millis(250);
/// The same, when an upload is being held up for it.
const HURRIED_VERDICT_TIME: Duration = Duration::from_millis(20);
/// After this much with nothing going up, and while reads are this large, throughput counts and latency does not.
const BULK: usize = 4 << 20;
const BULK_READ: usize = 8 << 10;
/// The runtime cuts a connection one second after its first side ends.
const CUT_OFF: Duration = Duration::from_millis(950);
/// After a half-close, a reply gets this many times longer to start than to pause. Ending too soon loses it,
/// and ending late only delays a pod that waits for the end of its input.
const PATIENCE_FOR_REPLY: u32 = 6;

pub struct Outcome {
    pub end: End,
    /// The pod provably received nothing, and the caller has seen nothing.
    pub retriable: bool,
}

pub struct Relay<'a> {
    caller: Caller,
    record: &'a Record,
    cluster: &'a Cluster,
    settings: Settings,
    asked: Option<Instant>,
    /// All that was uploaded, after room for a header, until it is known to have reached a pod.
    replay: Option<Vec<u8>>,
    downloads: VecDeque<Bytes>,
    /// Since when the caller has had no more to send and the pod has been silent.
    half_closed: Option<Instant>,
    /// The caller has half-closed, but the pod is not yet known to have been given everything.
    upload_queued: bool,
    /// Bytes downloaded since the latest upload.
    one_way: usize,
    streams: Option<Streams>,
}

impl<'a> Relay<'a> {
    pub fn new(
        caller: Caller,
        record: &'a Record,
        cluster: &'a Cluster,
        settings: Settings,
        asked: Instant,
    ) -> Self {
        let (downloads, half_closed, upload_queued, one_way, streams) = Default::default();
        let (asked, replay) = (Some(asked), Some(vec![0; HEADER]));
        Self {
            caller,
            record,
            cluster,
            settings,
            asked,
            replay,
            downloads,
            half_closed,
            upload_queued,
            one_way,
            streams,
        }
    }

    /// Opens a stream pair on `link` and carries bytes until something ends.
    pub async fn run(&mut self, link: &mut Link, port: u16) -> Outcome {
        let mut streams = Streams::new(link.open(port), port);
        self.upload_queued = false;
        if let Some(earlier) = self.replay.clone().filter(|earlier| earlier.len() > HEADER) {
            streams.count_upload();
            link.send(streams.pair.data, earlier);
        }
        let early = std::mem::take(&mut self.caller.early);
        if !early.is_empty() {
            self.upload([&[0; HEADER], &early[..]].concat(), &mut streams, link);
        }
        // Bytes that are already here go in the same write as the streams.
        if let size @ 1.. = self.upload_size()
            && let Ok(first) = self.caller.socket.read_now(HEADER, size)
        {
            self.upload(first, &mut streams, link);
        }
        let end = self.carry(&mut streams, link).await.unwrap_or_else(|error| {
            End::new(Reason::LinkLost, format!("the connection to the API server was lost: {error}"))
        });
        let undelivered = match end.reason {
            Reason::PodGone => true,
            Reason::LinkLost => streams.replied.is_none() && streams.frames_sent == 0,
            _ => false,
        };
        self.streams = Some(streams);
        Outcome { retriable: undelivered && self.replay.is_some(), end }
    }

    /// The caller of a tunnel that came to `end`, and its streams unless their link is lost.
    pub fn into_parts(self, end: &End) -> (Caller, Option<Streams>) {
        let lost = matches!(end.reason, Reason::LinkLost | Reason::PodGone | Reason::Shutdown);
        (self.caller, self.streams.filter(|_| !lost))
    }

    async fn carry(&mut self, streams: &mut Streams, link: &mut Link) -> io::Result<End> {
        let opened = Instant::now();
        let mut timer = pin!(sleep_until(self.deadline(streams, link, opened)));
        let mut hung_up: Option<BoxFuture<'static, ()>> = None;
        let mut was_half_closed = false;
        let mut black_holed: Option<BoxFuture<'a, bool>> = None;
        loop {
            self.take_frames(streams, link)?;
            let delivering = !self.downloads.is_empty();
            if !delivering && streams.have_ended() {
                return Ok(self.judge(streams, link));
            }
            let deadline = self.deadline(streams, link, opened);
            if deadline < timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(deadline);
            }
            // While the caller is being read, its end shows there.
            let reading = self.half_closed.is_none() && link.is_flushed() && self.upload_size() > 0;
            let half_closed = self.half_closed.is_some();
            if (hung_up.is_none() && !reading && streams.frames_sent > 1) || half_closed != was_half_closed {
                hung_up = Some(Box::pin(self.caller.socket.hung_up()));
                was_half_closed = half_closed;
            }
            let (size, socket) = (self.upload_size(), &self.caller.socket);
            tokio::select! {
                turned = link.turn(!delivering) => turned?,
                written = socket.write(&mut self.downloads), if delivering => match written {
                    Ok(count) => self.delivered(count, streams, link),
                    Err(_) => return Ok(self.caller_gone(streams, link, false)),
                },
                read = socket.read(HEADER, size), if reading => match read {
                    Ok(buffer) => self.upload(buffer, streams, link),
                    Err(_) => return Ok(self.caller_gone(streams, link, false)),
                },
                Some(()) = OptionFuture::from(hung_up.as_mut()), if !reading => {
                    return Ok(self.caller_gone(streams, link, !delivering));
                }
                () = self.caller.owner_gone() => return Ok(self.caller_gone(streams, link, false)),
                Some(silent) = OptionFuture::from(black_holed.as_mut()) => {
                    black_holed = None;
                    if silent && link.pulse.is_silent() {
                        return Err(self.silence());
                    }
                }
                () = &mut timer, if !delivering => match self.on_timer(streams, link, opened)? {
                    Timer::Ended(end) => return Ok(end),
                    Timer::Suspect => _ = black_holed.get_or_insert_with(|| Box::pin(self.cluster.is_black_holed())),
                    Timer::Fine => {}
                },
            }
        }
    }

    fn take_frames(&mut self, streams: &mut Streams, link: &mut Link) -> io::Result<()> {
        while let Some(frame) = link.frame()? {
            self.downloads.extend(streams.receive(frame));
        }
        if !self.downloads.is_empty() {
            self.replay = None;
        }
        if self.upload_queued && link.pulse.all_answered() {
            (self.upload_queued, self.half_closed) = (false, Some(Instant::now()));
        }
        if let Some((replied, asked)) =
            streams.replied.and_then(|replied| Some((replied, self.asked.take()?)))
        {
            METRICS.tunnel_open_seconds.observe((replied - asked).as_secs_f64());
        }
        Ok(())
    }

    fn upload_size(&self) -> usize {
        let frame =
            if self.cluster.uses_websocket() { websocket::LARGEST_WRITE - HEADER } else { FRAME_SIZE };
        self.replay
            .as_ref()
            .map_or(frame, |kept| (MOST_REPLAYED + HEADER).saturating_sub(kept.len()).min(frame))
    }

    fn upload(&mut self, buffer: Vec<u8>, streams: &mut Streams, link: &mut Link) {
        let payload = &buffer[HEADER..];
        if payload.is_empty() {
            self.half_closed = Some(Instant::now());
            self.upload_queued = streams.probe_upload(link);
            return;
        }
        self.record.count_up(payload.len());
        self.replay.iter_mut().for_each(|kept| kept.extend_from_slice(payload));
        self.one_way = 0;
        streams.count_upload();
        link.send(streams.pair.data, buffer);
    }

    fn delivered(&mut self, count: usize, streams: &mut Streams, link: &mut Link) {
        self.record.count_down(count);
        self.one_way = self.one_way.saturating_add(count);
        if self.one_way > BULK && count >= BULK_READ {
            link.let_gather();
        }
        // The link was not being read meanwhile, so the clocks that measure its silence start again.
        link.pulse.heard();
        for since in [&mut self.half_closed, &mut streams.ending].into_iter().flatten() {
            *since = Instant::now();
        }
    }

    /// What the caller wrote before it left is still the pod's to read.
    fn caller_gone(&mut self, streams: &mut Streams, link: &mut Link, read_everything: bool) -> End {
        self.replay = None;
        while self.half_closed.is_none()
            && self.caller.socket.is_shut()
            && let Ok(rest) = self.caller.socket.read_now(HEADER, FRAME_SIZE)
        {
            self.upload(rest, streams, link);
        }
        streams.failure().unwrap_or_else(|| match read_everything && self.half_closed.is_some() {
            true => End::new(Reason::CallerClosed, "the caller closed the connection"),
            false => End::new(Reason::CallerLost, "the caller went away with the tunnel still in use"),
        })
    }

    fn replay_deadline(&self, streams: &Streams) -> Option<Instant> {
        let wait = if self.upload_size() == 0 { HURRIED_VERDICT_TIME } else { VERDICT_TIME };
        streams.replied.filter(|_| self.replay.is_some()).map(|replied| replied + wait)
    }

    /// The runtime passes no half-close to the pod: a second after a FIN it closes both directions.
    /// So the FIN waits until the reply seems over.
    fn fin_deadline(&self, streams: &Streams) -> Option<Instant> {
        self.half_closed
            .filter(|_| streams.finished.is_none() && !self.upload_queued)
            .map(|since| since + self.half_close_wait(streams))
    }

    fn half_close_wait(&self, streams: &Streams) -> Duration {
        self.settings.half_close_wait * if streams.is_answered() { 1 } else { PATIENCE_FOR_REPLY }
    }

    /// The runtime owes us its reply, or the end of the second stream.
    fn answer_deadline(&self, streams: &Streams, opened: Instant) -> Option<Instant> {
        match streams.ending {
            Some(ending) if streams.failure().is_some() => Some(ending + VERDICT_TIME),
            Some(ending) => Some(ending + self.settings.ping_timeout),
            None => streams.replied.is_none().then(|| opened + self.settings.ping_timeout),
        }
    }

    fn deadline(&self, streams: &Streams, link: &Link, opened: Instant) -> Instant {
        let others = [
            self.replay_deadline(streams),
            self.fin_deadline(streams),
            self.answer_deadline(streams, opened),
        ];
        others.into_iter().flatten().fold(link.pulse.deadline(), Instant::min)
    }

    fn on_timer(&mut self, streams: &mut Streams, link: &mut Link, opened: Instant) -> io::Result<Timer> {
        let passed = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= Instant::now());
        if passed(self.answer_deadline(streams, opened)) {
            return streams.failure().map(Timer::Ended).ok_or_else(|| self.silence());
        }
        if passed(self.replay_deadline(streams)) {
            self.replay = None;
        }
        if passed(self.fin_deadline(streams)) {
            streams.finish(link);
        }
        match link.check_pulse() {
            Verdict::Dead => Err(self.silence()),
            Verdict::DeadOrBlocked => Ok(Timer::Suspect),
            Verdict::Fine | Verdict::Ping(_) => Ok(Timer::Fine),
        }
    }

    fn silence(&self) -> io::Error {
        self.cluster.distrust_connections();
        io::Error::other(format!("no answer in {:?}", self.settings.ping_timeout))
    }

    /// The runtime reports its one-second cut-off as a clean end, so its timing is the only sign.
    fn judge(&self, streams: &Streams, link: &Link) -> End {
        let cut_short = |message: &str| End::new(Reason::CutShort, message);
        let still_sending =
            !link.is_flushed() || streams.uploaded.is_some_and(|at| at.elapsed() < VERDICT_TIME);
        streams.failure().unwrap_or_else(|| match streams.finished {
            Some(finished) if streams.downloaded > Some(finished) && finished.elapsed() >= CUT_OFF => {
                cut_short(
                    "the pod was replying when the node cut the connection, after the caller's half-close; \
                 raise --half-close-wait",
                )
            }
            Some(_) if !streams.is_answered() => End::new(
                Reason::Unanswered,
                format!(
                    "the pod sent nothing for {:?} after the end of the caller's input; \
                     if a reply was due, keep the input open until it has come",
                    self.half_close_wait(streams)
                ),
            ),
            Some(_) => End::new(Reason::CallerClosed, "the caller finished sending, and the pod fell silent"),
            None if still_sending || self.upload_queued => {
                cut_short("the pod closed the connection while the caller was still sending")
            }
            None => End::new(Reason::PodClosed, "the pod closed the connection"),
        })
    }
}

enum Timer {
    Fine,
    /// The link is silent, perhaps only because the pod is not reading.
    Suspect,
    Ended(End),
}
