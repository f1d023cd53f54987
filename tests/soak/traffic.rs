//! Tunnels whose every byte is checked, and whose every break must have a reason.

use std::io::{self, Read, Write};
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::credentials::ask;
use crate::scene::{CONTEXTS, PODS, Scene};
use crate::support::{Tunnel, port, random_bytes};

pub const OPENERS: usize = 16;
pub const SHORT_TUNNELS: &str = "short tunnels that echoed";
pub const BUSY_BROKEN: &str = "busy tunnels that broke";
const RETRY: Duration = Duration::from_millis(250);

/// Reads as much as `expected` holds. It is `InvalidData` if any byte differs, even before a break.
pub fn expect(stream: &mut impl Read, expected: &[u8]) -> io::Result<()> {
    let mut received = Vec::with_capacity(expected.len());
    let outcome = stream.take(expected.len() as u64).read_to_end(&mut received);
    if !expected.starts_with(&received) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    if outcome? < expected.len() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}

/// A tunnel that holds the sidecar to account when it fails.
pub struct Checked<'a> {
    scene: &'a Scene,
    pub tunnel: Tunnel,
    kills: usize,
}

impl<'a> Checked<'a> {
    pub fn open(scene: &'a Scene, context: &str, pod: &str, port: u16) -> Option<Self> {
        let kills = scene.kills.now();
        match Tunnel::open(&scene.socket, &format!("context={context}&target={pod}&port={port}"), b"") {
            Ok(Ok(tunnel)) => return Some(Self { scene, tunnel, kills }),
            Ok(Err(refusal)) => scene.judge_refusal("tunnel", &refusal),
            Err(error) => scene.judge_silence("tunnel", kills, &error),
        }
        None
    }

    fn echoes(&mut self, bytes: &[u8]) -> bool {
        // A failed write shows in the read, after whatever did come back has been checked.
        let _ = self.tunnel.write_all(bytes);
        self.receives(bytes)
    }

    pub fn receives(&mut self, bytes: &[u8]) -> bool {
        let Err(error) = expect(&mut self.tunnel, bytes) else {
            self.scene.tally.add("bytes checked", bytes.len());
            return true;
        };
        let (scene, id) = (self.scene, self.tunnel.response.header("kubeporter-tunnel-id").unwrap());
        let record = ask(&scene.socket, &format!("GET /v1/tunnels/{id}"), "").map(|answer| answer.json());
        let end = record.as_ref().map(|record| record["end"].clone()).unwrap_or_default();
        if error.kind() == io::ErrorKind::InvalidData {
            scene.violation(format!("wrong bytes on a tunnel: {record:?}"));
        } else if end["clean"] == false && end["message"].as_str().is_some_and(|text| !text.is_empty()) {
            scene.tally.add(&format!("breaks with the reason {}", end["reason"]), 1);
        } else if end.is_null() && !scene.kills.is_steady_since(self.kills) {
            scene.tally.add("breaks by SIGKILL, which leaves no record", 1);
        } else {
            scene.violation(format!("bytes missing with no reason: {error}: {}", record.unwrap_or_default()));
        }
        false
    }
}

fn open_echo<'a>(scene: &'a Scene, index: usize) -> Option<Checked<'a>> {
    Checked::open(scene, CONTEXTS[index % CONTEXTS.len()], PODS[index % PODS.len()], port::ECHO)
}

/// Keeps one tunnel echoing about twice a second, and replaces it when it breaks.
pub fn keep_busy(scene: &Scene, index: usize) {
    let mut random = Rng::with_seed(scene.form.seed << 32 | index as u64);
    while scene.is_running() {
        sleep(RETRY + RETRY.mul_f64(random.f64() * 3.0));
        let Some(mut tunnel) = open_echo(scene, index) else { continue };
        scene.busy.fetch_add(1, SeqCst);
        while scene.is_running() {
            let sent = Instant::now();
            if !tunnel.echoes(&random_bytes(random.u64(..), 1 << random.u32(0..16))) {
                scene.tally.add(BUSY_BROKEN, 1);
                break;
            }
            scene.last_echo.lock()[index] = sent;
            sleep(Duration::from_millis(random.u64(250..750)));
        }
        scene.busy.fetch_sub(1, SeqCst);
    }
}

/// Opens a tunnel, echoes once and closes it, at its share of the form's pace.
pub fn keep_opening(scene: &Scene, index: usize) {
    let mut random = Rng::with_seed(!(scene.form.seed << 32 | index as u64));
    let period = Duration::from_secs(OPENERS as u64) / scene.form.opens_per_second;
    while scene.is_running() {
        let (began, bytes) = (Instant::now(), random_bytes(random.u64(..), random.usize(1..2048)));
        if open_echo(scene, random.usize(..)).is_some_and(|mut tunnel| tunnel.echoes(&bytes)) {
            scene.tally.add(SHORT_TUNNELS, 1);
        } else {
            sleep(RETRY);
        }
        sleep(period.mul_f64(0.5 + random.f64()).saturating_sub(began.elapsed()));
    }
}

/// Whether a new tunnel leads to `pod`, which says its own name.
pub fn reaches(scene: &Scene, context: &str, pod: &str) -> bool {
    Checked::open(scene, context, pod, port::HOSTNAME)
        .is_some_and(|mut tunnel| tunnel.receives(format!("{pod}\n").as_bytes()))
}
