//! Warm links, on a shelf for each pod. Links and never streams: an open stream is a real connection to the program.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, oneshot},
    time::{Instant, sleep, timeout},
};

use super::{
    Error, Settings,
    link::{Link, Unfit},
    transport,
};
use crate::{cluster::Cluster, metrics::METRICS};

/// Links kept ready for a pod in use. A used one takes a round trip to come back, so one is not enough.
const READY: usize = 2;
/// How long links beyond those, left over from a burst, wait for the next.
const BURST_KEPT_FOR: Duration = Duration::from_secs(60);
/// Callers that empty a full shelf in this time are one burst.
const BURST_TIME: Duration = Duration::from_millis(100);
/// How long a pod counts as in use after its latest tunnel opened.
const IN_USE_FOR: Duration = Duration::from_secs(300);
/// For each cluster, so that a burst does not swamp its API server. Links that come back serve those still waiting.
const MOST_UPGRADES: usize = 128;
/// How long a caller relies on an upgrade that began before it came, and that the network may have swallowed.
const EARLIER_UPGRADE_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub cluster: u64,
    pub namespace: String,
    pub pod: String,
}

pub struct Pool {
    settings: Settings,
    shelves: Mutex<HashMap<Address, Shelf>>,
}

struct Shelf {
    cluster: Arc<Cluster>,
    /// The pod that holds the name, as far as is known.
    uid: Option<String>,
    /// Links from before this may lead to an earlier pod of the same name.
    valid_from: Instant,
    /// Newest last, so that the oldest go unused and expire.
    idle: Vec<(Link, Instant)>,
    waiting: VecDeque<oneshot::Sender<Result<Link, Error>>>,
    upgrading: usize,
    /// Shared by the shelves of one cluster.
    turns: Arc<Semaphore>,
    used: Option<Instant>,
    /// When a caller last left many links behind.
    well_stocked: Option<Instant>,
}

impl Shelf {
    fn clear(&mut self) {
        self.idle.clear();
        self.valid_from = Instant::now();
    }

    /// While an upgrade waited for its turn, its caller may have left, or got a link that came back.
    fn call_off_surplus_upgrade(&mut self) -> bool {
        self.waiting.retain(|waiter| !waiter.is_closed());
        // The one more is for a caller that has given up on an earlier upgrade.
        let surplus = self.upgrading > self.waiting.len() + READY + 1;
        self.upgrading -= usize::from(surplus);
        surplus
    }

    /// Gives `result` to the caller that has waited longest, or back if none is waiting.
    fn hand_over(&mut self, mut result: Result<Link, Error>) -> Option<Result<Link, Error>> {
        while let Some(waiter) = self.waiting.pop_front() {
            result = waiter.send(result).err()?;
        }
        Some(result)
    }
}

impl Pool {
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self { settings, shelves: Mutex::default() })
    }

    /// Starts on a link to a pod that has none, before it is known to exist.
    pub fn prepare(self: &Arc<Self>, cluster: &Arc<Cluster>, address: &Address) {
        if self.settings.max_spares > 0 {
            self.with_shelf(cluster, address, |shelf| {
                if shelf.idle.is_empty() && shelf.upgrading == 0 {
                    self.start_upgrade(shelf, address);
                }
            });
        }
    }

    /// A link to the pod with `uid`: a warm one, or the next to be made or given back.
    pub async fn take(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        address: &Address,
        uid: Option<&str>,
    ) -> Result<Link, Error> {
        let (sender, mut receiver) = oneshot::channel();
        let (room, mut relies_on_earlier) = (self.has_room(), false);
        let warm = self.with_shelf(cluster, address, |shelf| {
            if uid.is_some()
                && shelf.uid.as_deref() != uid
                && std::mem::replace(&mut shelf.uid, uid.map(Into::into)).is_some()
            {
                shelf.clear();
            }
            shelf.used = Some(Instant::now());
            let warm = std::iter::from_fn(|| shelf.idle.pop())
                .find_map(|(mut link, _)| link.is_fit().is_ok().then_some(link));
            if warm.is_none() {
                shelf.waiting.push_back(sender);
                relies_on_earlier = shelf.upgrading >= shelf.waiting.len();
            }
            // A burst's own links will be back in a moment, and making more would only slow it.
            if shelf.idle.len() > 2 * READY {
                shelf.well_stocked = Some(Instant::now());
            }
            let in_burst = shelf.well_stocked.is_some_and(|at| at.elapsed() < BURST_TIME);
            self.restock(shelf, address, room && warm.is_some() && !in_burst);
            warm
        });
        METRICS.pool_takes.get_or_create(&[("result", if warm.is_some() { "hit" } else { "miss" })]).inc();
        if let Some(link) = warm {
            return Ok(link);
        }
        if relies_on_earlier {
            match timeout(EARLIER_UPGRADE_TIME, &mut receiver).await {
                Ok(result) => return result.unwrap_or(Err(Error::Silent)),
                Err(_) => self.with_shelf(cluster, address, |shelf| self.start_upgrade(shelf, address)),
            }
        }
        receiver.await.unwrap_or(Err(Error::Silent))
    }

    /// Takes back a link whose tunnel has ended completely.
    pub fn put(&self, mut link: Link) {
        if link.is_fit().is_ok() {
            self.shelve(link);
        }
    }

    /// `link` has failed in a way that its neighbours will too.
    pub fn discard(&self, link: &Link) {
        if let Some(shelf) =
            self.shelves.lock().get_mut(&link.address).filter(|shelf| link.born >= shelf.valid_from)
        {
            shelf.clear();
        }
    }

    fn shelve(&self, link: Link) {
        let room = self.has_room();
        let mut shelves = self.shelves.lock();
        if let Some(shelf) = shelves.get_mut(&link.address).filter(|shelf| link.born >= shelf.valid_from)
            && let Some(Ok(link)) = shelf.hand_over(Ok(link))
            && (room || (shelf.idle.is_empty() && self.settings.max_spares > 0))
        {
            shelf.idle.push((link, Instant::now()));
            if !room {
                evict_oldest(&mut shelves);
            }
        }
    }

    fn has_room(&self) -> bool {
        self.shelves.lock().values().map(|shelf| shelf.idle.len()).sum::<usize>() < self.settings.max_spares
    }

    fn with_shelf<T>(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        address: &Address,
        act: impl FnOnce(&mut Shelf) -> T,
    ) -> T {
        let mut shelves = self.shelves.lock();
        if let Some(shelf) = shelves.get_mut(address) {
            return act(shelf);
        }
        let neighbour = shelves.values().find(|shelf| shelf.cluster.id == cluster.id);
        let turns = neighbour.map_or_else(|| Arc::new(Semaphore::new(MOST_UPGRADES)), |it| it.turns.clone());
        act(shelves.entry(address.clone()).or_insert_with(|| {
            tokio::spawn(self.clone().tend(address.clone()));
            let (uid, idle, waiting, upgrading, used, well_stocked) = Default::default();
            Shelf {
                cluster: cluster.clone(),
                uid,
                valid_from: Instant::now(),
                idle,
                waiting,
                upgrading,
                turns,
                used,
                well_stocked,
            }
        }))
    }

    /// Makes sure of a link for each waiting caller, and of spares if `spares`.
    fn restock(self: &Arc<Self>, shelf: &mut Shelf, address: &Address, spares: bool) {
        let spares = if spares && !shelf.cluster.era().is_cancelled() {
            READY.min(self.settings.max_spares)
        } else {
            0
        };
        while shelf.idle.len() + shelf.upgrading < shelf.waiting.len() + spares {
            self.start_upgrade(shelf, address);
        }
    }

    fn start_upgrade(self: &Arc<Self>, shelf: &mut Shelf, address: &Address) {
        shelf.upgrading += 1;
        let (this, cluster, turns, address) =
            (self.clone(), shelf.cluster.clone(), shelf.turns.clone(), address.clone());
        tokio::spawn(async move {
            let _turn = turns.acquire().await;
            if this.with_shelf(&cluster, &address, Shelf::call_off_surplus_upgrade) {
                return;
            }
            let (born, era) = (Instant::now(), cluster.era());
            let failure = match transport::upgrade(&cluster, &address).await {
                Ok(stream) => {
                    this.shelve(Link::new(stream, address.clone(), born, era, &this.settings));
                    None
                }
                Err(error) => Some(error),
            };
            let room = this.has_room();
            this.with_shelf(&cluster, &address, |shelf| {
                shelf.upgrading -= 1;
                if let Some(error) = failure {
                    // No spares are made again until a caller has been served.
                    shelf.used = shelf.used.filter(|_| shelf.waiting.len() > 1);
                    if shelf.waiting.len() > shelf.upgrading {
                        shelf.hand_over(Err(error));
                    }
                    this.restock(shelf, &address, false);
                } else {
                    this.restock(shelf, &address, room && shelf.used.is_some() && born >= shelf.valid_from);
                }
            });
        });
    }

    /// Pings the idle links, drops the unfit and the unwanted, and removes the shelf once it is bare.
    async fn tend(self: Arc<Self>, address: Address) {
        loop {
            sleep(self.settings.ping_interval.min(Duration::from_secs(1))).await;
            let room = self.has_room();
            let mut shelves = self.shelves.lock();
            let Some(shelf) = shelves.get_mut(&address) else { return };
            let in_use = shelf.used.is_some_and(|used| used.elapsed() < IN_USE_FOR);
            let (mut surplus, mut aged) =
                (shelf.idle.len().saturating_sub(if in_use { READY } else { 0 }), false);
            shelf.idle.retain_mut(|(link, since)| {
                if surplus > 0 && since.elapsed() >= BURST_KEPT_FOR {
                    surplus -= 1;
                    return false;
                }
                let fitness = link.is_fit();
                match fitness {
                    Err(Unfit::Silent) => shelf.cluster.distrust_connections(),
                    Err(Unfit::Retired) => aged = true,
                    _ => {}
                }
                fitness.is_ok()
            });
            self.restock(shelf, &address, aged && in_use && room);
            if shelf.idle.is_empty()
                && shelf.upgrading == 0
                && shelf.used.is_none_or(|used| used.elapsed() > BURST_KEPT_FOR)
            {
                shelves.remove(&address);
                return;
            }
        }
    }
}

fn evict_oldest(shelves: &mut HashMap<Address, Shelf>) {
    let stocked = shelves.values_mut().filter(|shelf| !shelf.idle.is_empty());
    if let Some(shelf) = stocked.min_by_key(|shelf| shelf.idle[0].1) {
        shelf.idle.remove(0);
    }
}
