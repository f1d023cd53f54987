//! Port-forward tunnels. A *link* is one upgraded connection to a pod; a *tunnel* is one TCP connection
//! carried on it. A link carries one tunnel at a time, since SPDY here has no flow control.

mod caller;
mod directory;
mod ledger;
mod link;
mod objects;
mod policy;
mod pool;
mod pulse;
mod relay;
mod resolve;
mod streams;
mod target;
mod transport;
mod websocket;

use std::{sync::Arc, time::Duration};

pub use caller::Caller;
use http::StatusCode;
pub use ledger::Ledger;
pub use policy::{Policy, PortRange};
pub use target::{Port, Target};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use self::{
    directory::Directory,
    ledger::Record,
    link::Link,
    pool::{Address, Pool},
    relay::{Outcome, Relay},
    resolve::{Request, Resolved, Resolver},
    streams::Streams,
};
use crate::{
    api::{self, End, Reason, TunnelQuery},
    cluster::{self, Cluster, Context},
    drain::Drain,
};

/// How many links one tunnel may try, when each provably delivered nothing.
const ATTEMPTS: usize = 3;

/// Why a tunnel did not open.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotAllowed(String),
    #[error("{0} tunnels are open, which is the limit; close some, or raise --max-tunnels")]
    TooMany(usize),
    #[error("{0}")]
    NotFound(String),
    /// It may yet be, so it is worth waiting for.
    #[error("{0}")]
    NotReady(String),
    #[error("{0}")]
    Finished(String),
    #[error("{text}{}", advice(*.code))]
    Refused { code: StatusCode, text: String },
    #[error("the API server did not answer in time; check the network to it, and from it to the node")]
    Silent,
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
}

fn advice(code: StatusCode) -> &'static str {
    match code {
        StatusCode::UNAUTHORIZED => "; the server rejects the credential: run `kubeporter check`",
        StatusCode::FORBIDDEN => "; grant that to this user in a Role",
        StatusCode::NOT_FOUND => "; check the name and the namespace",
        _ => "",
    }
}

/// The limits and timers of tunnels.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The most tunnels open at once.
    pub max_tunnels: usize,
    /// The most idle links, over all pods.
    pub max_spares: usize,
    /// A link takes no new tunnel after this, because the server authorizes it only once.
    pub link_max_age: Duration,
    /// The time between pings.
    pub ping_interval: Duration,
    /// How long an answer may take.
    pub ping_timeout: Duration,
    /// How long the pod must be silent before a caller's half-close is passed on.
    pub half_close_wait: Duration,
}

/// Opens tunnels and keeps their records.
pub struct Tunnels {
    /// Live and recent tunnels.
    pub ledger: Ledger,
    settings: Settings,
    policy: Policy,
    directory: Directory,
    pool: Arc<Pool>,
    capacity: Arc<Semaphore>,
    drain: Drain,
}

/// A tunnel that has its link and is waiting for its caller's socket.
pub struct Opened {
    tunnels: Arc<Tunnels>,
    cluster: Arc<Cluster>,
    request: Request,
    resolved: Resolved,
    link: Link,
    record: Arc<Record>,
    asked: Instant,
    _permit: OwnedSemaphorePermit,
}

impl Tunnels {
    /// No tunnels yet.
    pub fn new(settings: Settings, policy: Policy, drain: Drain) -> Arc<Self> {
        Arc::new(Self {
            ledger: Ledger::default(),
            directory: Directory::default(),
            pool: Pool::new(settings),
            capacity: Arc::new(Semaphore::new(settings.max_tunnels)),
            drain,
            settings,
            policy,
        })
    }

    /// Finds the pod and takes a link to it. The pod sees nothing until [`Opened::carry`].
    pub async fn open(
        self: &Arc<Self>,
        context: &Context,
        cluster: &Arc<Cluster>,
        query: &TunnelQuery,
        uid: Option<u32>,
    ) -> Result<Opened, Error> {
        let asked = Instant::now();
        let request = Request::parse(query, context.namespace())?;
        let permit = self
            .capacity
            .clone()
            .try_acquire_owned()
            .map_err(|_| Error::TooMany(self.settings.max_tunnels))?;
        let (resolved, link) = self.reach(cluster, &request, false).await?;
        let record = self.ledger.record(uid, &context.name, &request, &resolved);
        Ok(Opened {
            tunnels: self.clone(),
            cluster: cluster.clone(),
            request,
            resolved,
            link,
            record,
            asked,
            _permit: permit,
        })
    }

    /// Where a tunnel would go now. It proves that one may, and leaves a link warm for it.
    pub async fn locate(
        &self,
        context: &Context,
        cluster: &Arc<Cluster>,
        query: &TunnelQuery,
    ) -> Result<api::Destination, Error> {
        let request = Request::parse(query, context.namespace())?;
        let (resolved, link) = self.reach(cluster, &request, false).await?;
        self.pool.put(link);
        let Resolved { pod, port, requested_port, .. } = resolved;
        Ok(api::Destination {
            context: context.name.clone(),
            namespace: request.namespace,
            pod,
            port,
            requested_port,
            server_seal: cluster.access.server.seal(),
        })
    }

    async fn reach(
        &self,
        cluster: &Arc<Cluster>,
        request: &Request,
        mut fresh: bool,
    ) -> Result<(Resolved, Link), Error> {
        self.policy.check_namespace(&request.namespace)?;
        let address = |pod: &str| Address {
            cluster: cluster.id,
            namespace: request.namespace.clone(),
            pod: pod.into(),
        };
        if let Some(pod) = request.target.pod() {
            if let Port::Number(port) = request.port {
                self.policy.check_port(port)?;
            }
            // The upgrade then shares its round trip with the look-up.
            self.pool.prepare(cluster, &address(pod));
        }
        loop {
            let resolved = self.resolver(cluster, request).await_pod(fresh).await?;
            self.policy.check_port(resolved.port)?;
            match self.pool.take(cluster, &address(&resolved.pod), resolved.uid.as_deref()).await {
                // The watch can be a moment behind.
                Err(Error::Refused { code: StatusCode::NOT_FOUND, .. }) if !fresh => fresh = true,
                link => return Ok((resolved, link?)),
            }
        }
    }

    fn resolver<'a>(&'a self, cluster: &'a Arc<Cluster>, request: &'a Request) -> Resolver<'a> {
        Resolver { directory: &self.directory, cluster, request }
    }
}

impl Opened {
    /// Its name in the ledger.
    pub fn id(&self) -> &str {
        &self.record.id
    }

    /// Carries bytes, in a task of its own, from when `caller` arrives until one side ends.
    pub fn carry(self, caller: impl Future<Output = std::io::Result<Caller>> + Send + 'static) {
        let tunnels = self.tunnels.clone();
        tunnels.drain.spawn(async move {
            let (tunnels, record) = (self.tunnels.clone(), self.record.clone());
            match caller.await {
                Ok(caller) => self.run(caller).await,
                Err(error) => {
                    tunnels
                        .ledger
                        .end(&record, End::new(Reason::CallerLost, format!("the caller left: {error}")));
                    tunnels.pool.put(self.link);
                }
            }
        });
    }

    async fn run(mut self, caller: Caller) {
        let (tunnels, cluster, request, record) = (&self.tunnels, &self.cluster, &self.request, &self.record);
        let mut relay = Relay::new(caller, record, cluster, tunnels.settings, self.asked);
        let mut attempt = 1;
        let carried = tunnels.drain.until_forced(async {
            loop {
                let Outcome { end, retriable } = relay.run(&mut self.link, self.resolved.port).await;
                if matches!(end.reason, Reason::PodGone | Reason::LinkLost) {
                    tunnels.pool.discard(&self.link);
                }
                if !retriable || attempt == ATTEMPTS {
                    return self.resolved.unless_pod_gone(end, tunnels.resolver(cluster, request)).await;
                }
                attempt += 1;
                match Box::pin(tunnels.reach(cluster, request, true)).await {
                    Ok(reached) => (self.resolved, self.link) = reached,
                    Err(error) => return End::new(end.reason, format!("{}; then: {error}", end.message)),
                }
                record.redirect(&self.resolved);
            }
        });
        let stopped = || End::new(Reason::Shutdown, "the sidecar stopped");
        let mut end = carried.await.unwrap_or_else(stopped);
        let (caller, mut streams) = relay.into_parts(&end);
        let in_doubt = streams.take_if(|streams| end.clean && streams.upload_is_in_doubt(&self.link));
        let mut link = Some(self.link);
        let mut wind_up = async |streams: Option<Streams>, quiet| {
            let Some((streams, mut link)) = streams.and_then(|it| Some((it, link.take()?))) else {
                return Ok(());
            };
            let reusable = tunnels.drain.until_forced(streams.wind_up(&mut link, quiet)).await;
            if reusable.ok_or_else(stopped)?? {
                tunnels.pool.put(link);
            }
            Ok(())
        };
        if let Err(loss) = wind_up(in_doubt, true).await {
            end = loss;
        }
        // The record first: a caller asks for it as soon as it sees the end.
        tunnels.ledger.end(record, end.clone());
        _ = tokio::join!(tunnels.drain.until_forced(caller.release(&end)), wind_up(streams, end.clean));
    }
}
