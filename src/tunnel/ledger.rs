//! The record of each tunnel. The cluster's audit log sees links and not tunnels, so each also gets a log line.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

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
    by_id: HashMap<String, Arc<Record>>,
    ended: VecDeque<Arc<Record>>,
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
        self.0.lock().by_id.insert(id, record.clone());
        METRICS.tunnels_open.inc();
        record
    }

    pub(super) fn end(&self, record: &Arc<Record>, end: End) {
        METRICS.tunnels_open.dec();
        METRICS.tunnels.get_or_create(&[("reason", end.reason.name())]).inc();
        let mut tunnel = record.tunnel.lock();
        log(&tunnel, &end);
        tunnel.end = Some(end);
        drop(tunnel);
        let mut records = self.0.lock();
        records.ended.push_back(record.clone());
        if records.ended.len() > RECENT
            && let Some(oldest) = records.ended.pop_front()
        {
            records.by_id.remove(&oldest.id);
        }
    }

    /// The tunnel with this id, if it is live or recent.
    pub fn get(&self, id: &str) -> Option<Tunnel> {
        self.0.lock().by_id.get(id).map(|record| record.tunnel.lock().clone())
    }

    /// All live and recent tunnels, oldest first.
    pub fn list(&self) -> Vec<Tunnel> {
        let mut tunnels: Vec<_> =
            self.0.lock().by_id.values().map(|record| record.tunnel.lock().clone()).collect();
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
