//! A TCP relay on loopback that plays a slow or faulty network in front of a server.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;

use super::Cluster;

/// Stops listening and cuts its connections when dropped.
pub struct Relay {
    listener: TcpListener,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    settings: Mutex<Settings>,
    accepted: AtomicUsize,
    lost_bytes: AtomicUsize,
    connections: Mutex<Vec<Weak<Connection>>>,
}

#[derive(Clone, Copy, Default)]
struct Settings {
    round_trip: Duration,
    silence_limit: Option<Duration>,
    swallow_new: bool,
    refuse_new: bool,
}

struct Connection {
    client: TcpStream,
    server: TcpStream,
    last_traffic: Mutex<Instant>,
    lose_requests: AtomicBool,
    lose_replies: AtomicBool,
}

impl Relay {
    /// In front of a cluster's API server.
    pub fn new(cluster: &Cluster) -> Self {
        Self::to(cluster.address().parse().unwrap())
    }

    /// In front of any server of the test's own.
    pub fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        rustix::net::listen(&listener, 4096).unwrap();
        let shared = Arc::new(Shared::default());
        let (incoming, state) = (listener.try_clone().unwrap(), Arc::clone(&shared));
        thread::spawn(move || {
            while let Ok((client, _)) = incoming.accept() {
                state.admit(client, target);
            }
        });
        let state = Arc::downgrade(&shared);
        thread::spawn(move || {
            while state.upgrade().map(|state| state.cut_silent()).is_some() {
                thread::sleep(Duration::from_millis(100));
            }
        });
        Self { listener, shared }
    }

    pub fn port(&self) -> u16 {
        self.listener.local_addr().unwrap().port()
    }

    pub fn server(&self) -> String {
        format!("https://127.0.0.1:{}", self.port())
    }

    /// A kubeconfig's `cluster` entry that leads through the relay.
    pub fn entry(&self, cluster: &Cluster) -> Value {
        cluster.entry_at(&self.server())
    }

    /// Adds a round-trip time, to the TCP handshake too. It models latency, not bandwidth.
    pub fn delay(&self, round_trip: Duration) {
        self.shared.settings.lock().round_trip = round_trip;
    }

    /// Cuts any connection that carries nothing for this long, as some gateways do.
    pub fn cut_silent_after(&self, limit: Duration) {
        self.shared.settings.lock().silence_limit = Some(limit);
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        self.shared.open().iter().for_each(|connection| connection.cut());
    }

    /// Closes every open connection, and each new one at once, until [`heal`](Self::heal).
    pub fn refuse(&self) {
        self.shared.settings.lock().refuse_new = true;
        self.cut();
    }

    /// Silently loses all that open connections carry, for good. So it is for each new one, until
    /// [`heal`](Self::heal).
    pub fn black_hole(&self) {
        self.shared.settings.lock().swallow_new = true;
        self.shared.open().iter().for_each(|connection| connection.lose_requests.store(true, SeqCst));
        self.lose_replies();
    }

    /// On the connections open now, the server still hears the client but is no longer heard.
    pub fn lose_replies(&self) {
        self.shared.open().iter().for_each(|connection| connection.lose_replies.store(true, SeqCst));
    }

    /// Lets new connections work again.
    pub fn heal(&self) {
        let mut settings = self.shared.settings.lock();
        (settings.swallow_new, settings.refuse_new) = (false, false);
    }

    /// How many connections it has ever accepted.
    pub fn accepted(&self) -> usize {
        self.shared.accepted.load(SeqCst)
    }

    /// How many bytes it has lost on purpose.
    pub fn lost_bytes(&self) -> usize {
        self.shared.lost_bytes.load(SeqCst)
    }

    /// How many connections are open now.
    pub fn open(&self) -> usize {
        self.shared.open().len()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // This also wakes the thread that waits in `accept`.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        self.refuse();
    }
}

impl Shared {
    fn open(&self) -> Vec<Arc<Connection>> {
        let mut connections = self.connections.lock();
        connections.retain(|connection| connection.strong_count() > 0);
        connections.iter().filter_map(Weak::upgrade).collect()
    }

    fn cut_silent(&self) {
        let Some(limit) = self.settings.lock().silence_limit else { return };
        let open = self.open();
        open.iter().filter(|it| it.last_traffic.lock().elapsed() > limit).for_each(|it| it.cut());
    }

    fn admit(self: &Arc<Self>, client: TcpStream, target: SocketAddr) {
        self.accepted.fetch_add(1, SeqCst);
        // Held to the end, so that a fault that begins meanwhile cannot miss this connection.
        let settings = self.settings.lock();
        if settings.refuse_new {
            return;
        }
        let Ok(server) = TcpStream::connect(target) else { return };
        let _ = (client.set_nodelay(true), server.set_nodelay(true));
        let connection = Arc::new(Connection {
            client,
            server,
            last_traffic: Mutex::new(Instant::now()),
            lose_requests: settings.swallow_new.into(),
            lose_replies: settings.swallow_new.into(),
        });
        self.connections.lock().push(Arc::downgrade(&connection));
        let handshake_done = Instant::now() + settings.round_trip;
        for upstream in [true, false] {
            let (shared, connection) = (Arc::clone(self), Arc::clone(&connection));
            thread::spawn(move || shared.carry(&connection, upstream, handshake_done));
        }
    }

    /// One direction. This thread reads and stamps each chunk, and another delivers it when it is due.
    fn carry(&self, connection: &Connection, upstream: bool, not_before: Instant) {
        let (mut from, mut to, lost) = match upstream {
            true => (&connection.client, &connection.server, &connection.lose_requests),
            false => (&connection.server, &connection.client, &connection.lose_replies),
        };
        let (in_flight, arrivals) = sync_channel::<(Instant, Vec<u8>)>(256);
        thread::scope(|scope| {
            scope.spawn(move || {
                for (due, chunk) in arrivals {
                    thread::sleep(due.saturating_duration_since(Instant::now()));
                    match (lost.load(SeqCst), chunk.is_empty()) {
                        (false, false) if to.write_all(&chunk).is_err() => return connection.cut(),
                        (false, true) => drop(to.shutdown(Shutdown::Write)),
                        // A client that has left a lost connection needs it no longer.
                        (true, true) if upstream => connection.cut(),
                        (true, _) => drop(self.lost_bytes.fetch_add(chunk.len(), SeqCst)),
                        (false, false) => {}
                    }
                }
            });
            let mut buffer = vec![0; 64 * 1024];
            loop {
                let length = from.read(&mut buffer).unwrap_or(0);
                *connection.last_traffic.lock() = Instant::now();
                let due = Instant::now().max(not_before) + self.settings.lock().round_trip / 2;
                if in_flight.send((due, buffer[..length].to_vec())).is_err() || length == 0 {
                    break;
                }
            }
            drop(in_flight);
        });
    }
}

impl Connection {
    fn cut(&self) {
        let _ = (self.client.shutdown(Shutdown::Both), self.server.shutdown(Shutdown::Both));
    }
}
