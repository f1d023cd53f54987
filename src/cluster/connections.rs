//! The HTTP/1.1 connections to one server: reused between requests, with spares dialled ahead of need.

use std::{sync::Arc, time::Duration};

use http::{Request, Response};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Body, Upload, dial::dial, tls};
use crate::{kubeconfig::Server, text::causes, x509::KeyPair};

/// One to look up a pod and one to reach it, at the same time.
const SPARES: usize = 2;
/// Spares are kept for this long after the latest request.
const ACTIVE_FOR: Duration = Duration::from_secs(300);
/// The API server closes a connection that has sent nothing in 32 s.
const LONGEST_IDLE: Duration = Duration::from_secs(25);
const MOST_IDLE: usize = 64;
/// The API server itself gives up on a request after a minute.
const LONGEST_ANSWER: Duration = Duration::from_secs(70);

/// How a request is to be sent.
#[derive(Clone, Copy)]
pub struct Terms {
    /// The API server itself answers it, and so within its own time limit.
    pub prompt: bool,
    /// Giving up on it costs only another attempt.
    pub repeatable: bool,
    /// It must have a new connection.
    pub fresh: bool,
}

impl Terms {
    /// How long an answer may still take on a connection whose neighbour has died.
    fn grace(self) -> Duration {
        match self {
            Self { repeatable: true, .. } => Duration::from_secs(5),
            // The longest that an admission webhook may take.
            Self { prompt: true, .. } => Duration::from_secs(30),
            _ => LONGEST_ANSWER,
        }
    }
}

pub enum Failure {
    Dial(String),
    /// The request may have arrived.
    Broken {
        reused: bool,
        cause: String,
    },
}

pub struct Connections {
    server: Arc<Server>,
    keep_spares: bool,
    retired: CancellationToken,
    state: Mutex<State>,
    black_hole: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

#[derive(Default)]
struct State {
    era: CancellationToken,
    /// A connection presents one certificate for life, so another starts everything afresh.
    tls: Option<(Option<Arc<KeyPair>>, Arc<ClientConfig>)>,
    idle: Vec<(Connection, Instant)>,
    dialling: usize,
    used: Option<Instant>,
    tended: bool,
}

struct Connection {
    sender: http1::SendRequest<Body<Upload>>,
    tls: Option<Arc<ClientConfig>>,
    era: CancellationToken,
}

impl State {
    fn config(&self) -> Option<Arc<ClientConfig>> {
        self.tls.as_ref().map(|(_, config)| config.clone())
    }

    fn prune(&mut self) {
        let current = self.tls.as_ref().map(|(_, config)| Arc::as_ptr(config));
        self.idle.retain(|(Connection { sender, tls, era }, since)| {
            let in_date = tls.as_ref().map(Arc::as_ptr) == current && !era.is_cancelled();
            in_date && !sender.is_closed() && since.elapsed() < LONGEST_IDLE
        });
    }
}

impl Connections {
    pub fn new(server: Arc<Server>, keep_spares: bool) -> Arc<Self> {
        let retired = CancellationToken::new();
        let state = Mutex::new(State { era: retired.child_token(), ..State::default() });
        Arc::new(Self { server, keep_spares, retired, state, black_hole: Default::default() })
    }

    pub async fn send(
        self: &Arc<Self>,
        mut request: Request<Body<Upload>>,
        key_pair: &Option<Arc<KeyPair>>,
        terms: Terms,
    ) -> Result<Response<Incoming>, Failure> {
        loop {
            let (idle, tls) = self.take(key_pair).map_err(|error| Failure::Dial(error.to_string()))?;
            let idle = idle.filter(|_| !terms.fresh);
            let reused = idle.is_some();
            let mut connection = match idle {
                Some(connection) => connection,
                None => self.open(tls).await.map_err(Failure::Dial)?,
            };
            let answer = tokio::select! {
                biased;
                answer = connection.sender.try_send_request(request) => answer,
                () = self.presumed_lost(&connection.era, terms.grace()) => {
                    return Err(Failure::Broken { reused, cause: "the network lost it in silence".into() });
                }
                () = sleep(LONGEST_ANSWER), if terms.prompt => {
                    self.end_era();
                    return Err(Failure::Broken { reused: false, cause: format!("no answer in {LONGEST_ANSWER:?}") });
                }
            };
            let mut error = match answer {
                Ok(response) => {
                    let this = self.clone();
                    tokio::spawn(async move { this.put_when_ready(connection).await });
                    return Ok(response);
                }
                Err(error) => error,
            };
            match error.take_message() {
                Some(unsent) if reused => request = unsent,
                _ => return Err(Failure::Broken { reused, cause: causes(&error.into_error()) }),
            }
        }
    }

    /// Returns `grace` after another connection of this era has died in silence. A reload is no such sign.
    async fn presumed_lost(&self, era: &CancellationToken, grace: Duration) {
        era.cancelled().await;
        sleep(if self.retired.is_cancelled() { Duration::MAX } else { grace }).await;
    }

    fn take(
        self: &Arc<Self>,
        key_pair: &Option<Arc<KeyPair>>,
    ) -> Result<(Option<Connection>, Option<Arc<ClientConfig>>), rustls::Error> {
        let mut state = self.state.lock();
        if self.server.tls && state.tls.as_ref().is_none_or(|(presented, _)| presented != key_pair) {
            state.tls = Some((key_pair.clone(), tls::for_server(&self.server, key_pair.as_deref())?));
        }
        state.prune();
        let idle = state.idle.pop().map(|(connection, _)| connection);
        state.used = Some(Instant::now());
        self.dial_spares(&mut state);
        if !std::mem::replace(&mut state.tended, true) {
            tokio::spawn(self.clone().tend());
        }
        Ok((idle, state.config()))
    }

    async fn open(&self, tls: Option<Arc<ClientConfig>>) -> Result<Connection, String> {
        let era = self.era();
        let stream = TokioIo::new(dial(&self.server, tls.clone()).await?);
        let (sender, driver) = http1::handshake(stream).await.map_err(|error| causes(&error))?;
        tokio::spawn(driver.with_upgrades());
        Ok(Connection { sender, tls, era })
    }

    /// A connection is ready once its response has been read, and never if it was upgraded or abandoned.
    async fn put_when_ready(&self, mut connection: Connection) {
        if connection.sender.ready().await.is_ok() {
            let mut state = self.state.lock();
            if state.idle.len() < MOST_IDLE && state.tended {
                state.idle.push((connection, Instant::now()));
            }
        }
    }

    fn dial_spares(self: &Arc<Self>, state: &mut State) {
        let active =
            state.used.is_some_and(|used| used.elapsed() < ACTIVE_FOR) && !self.retired.is_cancelled();
        while self.keep_spares && active && state.idle.len() + state.dialling < SPARES {
            state.dialling += 1;
            let (this, tls) = (self.clone(), state.config());
            tokio::spawn(async move {
                match this.open(tls).await {
                    Ok(connection) => this.put_when_ready(connection).await,
                    // A server that is down is left alone until somebody asks again.
                    Err(_) => this.state.lock().used = None,
                }
                this.state.lock().dialling -= 1;
            });
        }
    }

    async fn tend(self: Arc<Self>) {
        loop {
            self.retired.run_until_cancelled(sleep(Duration::from_secs(2))).await;
            let mut state = self.state.lock();
            state.prune();
            self.dial_spares(&mut state);
            if state.idle.is_empty() && (state.dialling == 0 || self.retired.is_cancelled()) {
                state.tended = false;
                return;
            }
        }
    }

    pub fn era(&self) -> CancellationToken {
        self.state.lock().era.clone()
    }

    pub fn end_era(&self) {
        std::mem::replace(&mut self.state.lock().era, self.retired.child_token()).cancel();
    }

    /// Requests under way go on; nothing is kept warm any more.
    pub fn retire(&self) {
        self.retired.cancel();
    }

    /// Many stalled tunnels may ask, so they share one recent answer.
    pub async fn is_black_holed(&self) -> bool {
        const PATIENCE: Duration = Duration::from_secs(8);
        let mut latest = self.black_hole.lock().await;
        if let Some((_, verdict)) = latest.filter(|(at, _)| at.elapsed() < Duration::from_secs(2)) {
            return verdict;
        }
        let tls = self.state.lock().config();
        let verdict = timeout(PATIENCE, dial(&self.server, tls)).await.is_err();
        *latest = Some((Instant::now(), verdict));
        verdict
    }
}
