//! The record of each tunnel. The cluster's audit log sees links and not tunnels, so each also gets a log line.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use serde::Serialize;

use super::resolve::{Request, Resolved};
use crate::{
    api::{End, Reason, Tunnel},
    metrics::METRICS,
};

/// Enough that each of the default cap's tunnels can still be asked about after all have ended at once.
const RECENT: usize = 2048;

/// Live and recent tunnels.
#[derive(Default)]
pub struct Ledger(Mutex<Records>);

#[derive(Default)]
struct Records {
    live: HashMap<String, Arc<Record>>,
    /// Ended tunnels serialized end to end, and the length of each. As thousands of small allocations
    /// made at the height of a burst, they would each keep a page from going back to the system.
    ended: VecDeque<u8>,
    lengths: VecDeque<usize>,
}

impl Records {
    fn keep(&mut self, tunnel: &Tunnel) {
        if let Some(oldest) = (self.lengths.len() == RECENT).then(|| self.lengths.pop_front()).flatten() {
            self.ended.drain(..oldest);
        }
        let bytes = serialized(tunnel);
        // A ring comes to touch all of its capacity, so that must not double.
        if self.ended.capacity() - self.ended.len() < bytes.len() {
            self.ended.reserve_exact(bytes.len().max(self.ended.len() / 8));
        }
        self.lengths.push_back(bytes.len());
        self.ended.extend(bytes);
    }

    /// The ended tunnels whose bytes start with `prefix`, newest first. The id comes first.
    fn recent<'a>(&'a self, prefix: &'a [u8]) -> impl Iterator<Item = Tunnel> + 'a {
        let mut end = self.ended.len();
        self.lengths.iter().rev().filter_map(move |length| {
            end -= length;
            let bytes = self.ended.range(end..end + length);
            let wanted = bytes.clone().take(prefix.len()).eq(prefix);
            wanted.then(|| postcard::from_bytes(&Vec::from_iter(bytes.copied())).ok())?
        })
    }
}

fn serialized(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("a tunnel is plain data")
}

pub struct Record {
    pub id: String,
    tunnel: Mutex<Tunnel>,
    all_up: Counter,
    all_down: Counter,
}

impl Record {
    pub fn count_up(&self, bytes: usize) {
        self.tunnel.lock().bytes_up += bytes as u64;
        self.all_up.inc_by(bytes as u64);
    }

    pub fn count_down(&self, bytes: usize) {
        self.tunnel.lock().bytes_down += bytes as u64;
        self.all_down.inc_by(bytes as u64);
    }

    pub fn redirect(&self, resolved: &Resolved) {
        let mut tunnel = self.tunnel.lock();
        (tunnel.pod, tunnel.port) = (resolved.pod.clone(), resolved.port);
    }
}

impl Ledger {
    pub(super) fn record(
        &self,
        uid: Option<u32>,
        context: &str,
        request: &Request,
        resolved: &Resolved,
    ) -> Arc<Record> {
        // Random, so that no id means another tunnel after a restart.
        let id = format!("{:016x}", fastrand::u64(..));
        let tunnel = Mutex::new(Tunnel {
            id: id.clone(),
            uid,
            context: context.into(),
            namespace: request.namespace.clone(),
            target: request.target.to_string(),
            pod: resolved.pod.clone(),
            port: resolved.port,
            opened: Timestamp::now(),
            bytes_up: 0,
            bytes_down: 0,
            end: None,
        });
        let [all_up, all_down] =
            ["up", "down"].map(|way| METRICS.tunnel_bytes.get_or_create_owned(&[("direction", way)]));
        let record = Arc::new(Record { id: id.clone(), tunnel, all_up, all_down });
        self.0.lock().live.insert(id, record.clone());
        METRICS.tunnels_open.inc();
        record
    }

    pub(super) fn end(&self, record: &Record, end: End) {
        METRICS.tunnels_open.dec();
        METRICS.tunnels.get_or_create(&[("reason", end.reason.name())]).inc();
        let mut tunnel = record.tunnel.lock().clone();
        log(&tunnel, &end);
        tunnel.end = Some(end);
        let mut records = self.0.lock();
        records.live.remove(&record.id);
        records.keep(&tunnel);
    }

    /// The tunnel with this id, if it is live or recent.
    pub fn get(&self, id: &str) -> Option<Tunnel> {
        let records = self.0.lock();
        let live = records.live.get(id).map(|record| record.tunnel.lock().clone());
        live.or_else(|| records.recent(&serialized(&id)).next())
    }

    /// All live and recent tunnels, oldest first.
    pub fn list(&self) -> Vec<Tunnel> {
        let records = self.0.lock();
        let live = records.live.values().map(|record| record.tunnel.lock().clone());
        let mut tunnels: Vec<_> = live.chain(records.recent(&[])).collect();
        tunnels.sort_by_key(|tunnel| tunnel.opened);
        tunnels
    }
}

fn log(tunnel: &Tunnel, end: &End) {
    let Tunnel { id, uid, context, namespace, target, pod, port, opened, bytes_up, bytes_down, .. } = tunnel;
    let (reason, millis) = (end.reason.name(), Timestamp::now().duration_since(*opened).as_millis() as i64);
    macro_rules! line {
        ($level:ident) => {
            tracing::$level!(
                id,
                uid,
                context,
                namespace,
                target,
                pod,
                port,
                bytes_up,
                bytes_down,
                millis,
                reason,
                "tunnel ended: {}",
                end.message
            )
        };
    }
    if end.clean || end.reason == Reason::CallerLost { line!(info) } else { line!(warn) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_ended_tunnels_are_kept_and_found() {
        let ledger = Ledger::default();
        for number in 0..3 * RECENT {
            let tunnel = serde_json::json!({
                "id": number.to_string(), "context": "c".repeat(number % 7), "namespace": "n", "target": "t",
                "pod": "p", "port": 1, "opened": Timestamp::UNIX_EPOCH, "bytesUp": number, "bytesDown": 0,
            });
            ledger.0.lock().keep(&serde_json::from_value(tunnel).unwrap());
        }
        let found = |number: usize| ledger.get(&number.to_string()).map(|tunnel| tunnel.bytes_up as usize);
        assert_eq!([2 * RECENT, 3 * RECENT - 1].map(found), [Some(2 * RECENT), Some(3 * RECENT - 1)]);
        assert_eq!([2 * RECENT - 1, 500].map(found), [None, None]);
        assert_eq!(ledger.list().len(), RECENT);
    }
}
