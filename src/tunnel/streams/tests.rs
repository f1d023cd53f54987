use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::{
    spdy,
    tunnel::{Settings, pool::Address},
};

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

/// The first tunnel of a link, with the test as the node.
struct Ending {
    streams: Streams,
    link: Link,
    node: DuplexStream,
    from_node: Vec<u8>,
}

impl Ending {
    fn after_uploading(frames: u32, size: usize) -> Self {
        let (near, node) = duplex(16 << 20);
        let address = Address { cluster: 0, namespace: "n".into(), pod: "p".into() };
        let long = Duration::from_secs(300);
        let settings = Settings {
            max_tunnels: 1,
            max_spares: 0,
            link_max_age: long,
            ping_interval: long,
            ping_timeout: long,
            half_close_wait: long,
        };
        let mut link =
            Link::new(Box::new(near), address, Instant::now(), CancellationToken::new(), &settings);
        let mut streams = Streams::new(link.open(81), 81);
        streams.receive(Frame::Reply { stream: streams.pair.data, fin: false });
        for _ in 0..frames {
            streams.count_upload();
            link.send(streams.pair.data, vec![0; spdy::HEADER + size]);
        }
        Self { streams, link, node, from_node: Vec::new() }
    }

    async fn answered(mut self) -> Self {
        tokio::time::advance(Duration::from_millis(1)).await;
        self.streams.receive(data(self.streams.pair.data, "reply"));
        self
    }

    fn node_answers_pings(mut self, count: u32) -> Self {
        (0..count).for_each(|index| spdy::write_ping(&mut self.from_node, index * 2 + 1));
        self
    }

    fn node_sends(&mut self, stream: u32, payload: &[u8]) {
        let mut frame = [&[0; spdy::HEADER], payload].concat();
        spdy::frame_payload(&mut frame, stream);
        self.from_node.extend(frame);
    }

    fn node_ends(mut self, error: &str) -> Self {
        let pair = self.streams.pair;
        spdy::write_fin(&mut self.from_node, pair.data);
        self.node_sends(pair.error, error.as_bytes());
        spdy::write_fin(&mut self.from_node, pair.error);
        self
    }

    /// Whether the link is reused, or why the tunnel was not clean; and how many seconds that took to tell.
    async fn outcome(mut self) -> (Result<bool, Reason>, u64) {
        self.node.write_all(&self.from_node).await.unwrap();
        let started = Instant::now();
        let outcome = self.streams.wind_up(&mut self.link, true).await;
        (outcome.map_err(|end| end.reason), started.elapsed().as_secs())
    }
}

#[tokio::test(start_paused = true)]
async fn one_answered_frame_frees_the_link_with_no_word_from_the_node() {
    assert_eq!(Ending::after_uploading(1, 10).answered().await.outcome().await, (Ok(true), 0));
}

#[tokio::test(start_paused = true)]
async fn a_longer_upload_is_taken_only_once_every_worker_has_answered() {
    for (pings, outcome) in [(5, (Ok(true), 0)), (4, (Err(Reason::CutShort), 60))] {
        let ending = Ending::after_uploading(2, 10).answered().await;
        assert_eq!(ending.node_answers_pings(pings).outcome().await, outcome);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_upload_waits_for_the_verdict_of_a_runtime_that_discards() {
    let taken = || Ending::after_uploading(1, 10).node_answers_pings(5);
    assert_eq!(taken().node_ends("").outcome().await, (Ok(true), 0));
    assert_eq!(taken().node_ends(REFUSED).outcome().await, (Err(Reason::Refused), 0));
    assert_eq!(taken().outcome().await, (Ok(false), 5));
}

#[tokio::test(start_paused = true)]
async fn a_reset_after_a_reply_is_harmless_unless_an_upload_may_be_stuck() {
    for (size, outcome) in [(10, Ok(false)), (1 << 20, Err(Reason::PodReset))] {
        let ending = Ending::after_uploading(2, size).answered().await;
        assert_eq!(ending.node_ends("read: connection reset by peer").outcome().await, (outcome, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_talks_on_after_the_caller_has_closed_costs_the_link() {
    let mut ending = Ending::after_uploading(0, 0);
    ending.node_sends(ending.streams.pair.data, &vec![0; 2 << 20]);
    assert_eq!(ending.node_ends("").outcome().await, (Ok(false), 0));
}
