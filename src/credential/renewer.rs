//! One plugin's credential: a single task runs the plugin, and every caller shares its results.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Credential, Error, Report,
    schedule::{self, FLOOR, HOLD_FAILURE, Moment, NO_EXPIRY_RENEWAL, REFRESH_GAP},
};

/// The longest sleep, so that a jump of the wall clock is noticed without a caller.
const CLOCK_CHECK: Duration = Duration::from_secs(15);

type Fetch = Box<dyn Fn() -> BoxFuture<'static, Result<Credential, Error>> + Send + Sync>;
type WallClock = Box<dyn Fn() -> Timestamp + Send + Sync>;

pub struct Renewer {
    fetch: Fetch,
    wall_clock: WallClock,
    state: Mutex<State>,
    wanted: Notify,
    ran: Notify,
    retired: CancellationToken,
}

#[derive(Default)]
struct State {
    lease: Option<Lease>,
    /// The latest run's error, and how many runs in a row have failed.
    failure: Option<(Error, u32)>,
    /// When the latest run ended, and how long after it the next is due.
    ran: Option<(Moment, Duration)>,
    refreshed: Option<Moment>,
    used: Option<Moment>,
    /// A caller is waiting for a run, or one is under way.
    wanted: bool,
    renewing: bool,
}

struct Lease {
    credential: Arc<Credential>,
    obtained: Moment,
    left: Option<Duration>,
    /// What `left` was when the plugin first returned this credential.
    lifetime: Duration,
}

impl State {
    fn servable(&self, now: Moment) -> Option<Arc<Credential>> {
        let Lease { credential, obtained, left, .. } = self.lease.as_ref()?;
        left.is_none_or(|left| now.since(*obtained) < schedule::serve_for(left)).then(|| credential.clone())
    }

    fn held_failure(&self, now: Moment) -> Option<Error> {
        let ((error, _), (ran, _)) = self.failure.as_ref().zip(self.ran)?;
        (!self.wanted && now.since(ran) < HOLD_FAILURE).then(|| error.clone())
    }

    fn until_due(&self, now: Moment) -> Duration {
        self.ran
            .filter(|_| !self.wanted)
            .map_or(Duration::ZERO, |(ran, due)| due.saturating_sub(now.since(ran)))
    }

    fn is_idle(&self, now: Moment) -> bool {
        let limit = schedule::idle_limit(self.lease.as_ref().map_or(Duration::ZERO, |lease| lease.lifetime));
        !self.wanted && self.used.is_none_or(|used| now.since(used) > limit)
    }

    fn record(&mut self, result: Result<Credential, Error>, now: Moment) {
        let result = result.and_then(|credential| match credential.expires {
            Some(expires) if expires <= now.wall => Err(Error::BornExpired { expires, now: now.wall }),
            _ => Ok(credential),
        });
        let due = match result {
            Ok(credential) => {
                let left = credential.expires.map(|expires| now.until(expires));
                let same = self.lease.take().filter(|old| old.credential.is_same(&credential));
                let lifetime = same.as_ref().map(|old| old.lifetime).or(left).unwrap_or(NO_EXPIRY_RENEWAL);
                self.lease = Some(Lease { credential: Arc::new(credential), obtained: now, left, lifetime });
                self.failure = None;
                schedule::renew_after(left, same.is_some(), fastrand::f64())
            }
            Err(error) => {
                let failures = self.failure.take().map_or(1, |(_, failures)| failures.saturating_add(1));
                self.failure = Some((error, failures));
                let left = self.servable(now).and_then(|held| held.expires).map(|expires| now.until(expires));
                schedule::retry_after(failures, left)
            }
        };
        self.ran = Some((now, due));
        self.wanted = false;
    }
}

impl Renewer {
    pub fn new(fetch: Fetch, wall_clock: WallClock) -> Arc<Self> {
        let (state, wanted, ran, retired) = Default::default();
        Arc::new(Self { fetch, wall_clock, state, wanted, ran, retired })
    }

    fn now(&self) -> Moment {
        Moment { steady: tokio::time::Instant::now(), wall: (self.wall_clock)() }
    }

    pub async fn get(self: &Arc<Self>) -> Result<Arc<Credential>, Error> {
        loop {
            let ran = self.ran.notified();
            {
                let (now, mut state) = (self.now(), self.state.lock());
                self.mark_used(&mut state, now);
                if let Some(answer) = state.servable(now).map(Ok).or_else(|| state.held_failure(now).map(Err))
                {
                    return answer;
                }
                self.want(&mut state);
            }
            ran.await;
        }
    }

    pub async fn refresh(self: &Arc<Self>, refused: Option<&Credential>) -> Result<Arc<Credential>, Error> {
        let ran = self.ran.notified();
        let must_wait = {
            let (now, mut state) = (self.now(), self.state.lock());
            self.mark_used(&mut state, now);
            let replaced =
                refused.zip(state.servable(now)).is_some_and(|(refused, held)| !held.is_same(refused));
            let too_soon = state.refreshed.is_some_and(|refreshed| now.since(refreshed) < REFRESH_GAP);
            let must_wait = !replaced && (state.wanted || !too_soon);
            if must_wait {
                self.want(&mut state);
            }
            must_wait
        };
        if must_wait {
            ran.await;
            let mut state = self.state.lock();
            state.refreshed = Some(self.now());
            if let Some((error, _)) = &state.failure {
                return Err(error.clone());
            }
        }
        self.get().await
    }

    pub fn report(&self) -> Report {
        let state = self.state.lock();
        Report {
            ready: state.servable(self.now()).is_some(),
            renewing: state.renewing,
            expires: state.lease.as_ref().and_then(|lease| lease.credential.expires),
            error: state.failure.as_ref().map(|(error, _)| error.clone()),
        }
    }

    /// Ends the task and any run. Only for when no caller is left.
    pub fn retire(&self) {
        self.retired.cancel();
    }

    fn mark_used(self: &Arc<Self>, state: &mut State, now: Moment) {
        state.used = Some(now);
        if !std::mem::replace(&mut state.renewing, true) {
            let this = self.clone();
            tokio::spawn(async move { this.retired.run_until_cancelled(this.renew_while_used()).await });
        }
    }

    fn want(&self, state: &mut State) {
        state.wanted = true;
        self.wanted.notify_one();
    }

    async fn renew_while_used(&self) {
        loop {
            let wait = {
                let (now, mut state) = (self.now(), self.state.lock());
                if state.is_idle(now) {
                    state.renewing = false;
                    // With no expiry and no renewal, nothing would bound its age.
                    state.lease.take_if(|lease| lease.left.is_none());
                    return;
                }
                let wait = state.until_due(now);
                state.wanted = wait.is_zero();
                wait
            };
            if wait.is_zero() {
                let result = self.run().await;
                self.state.lock().record(result, self.now());
                self.ran.notify_waiters();
            } else {
                _ = timeout(wait.min(CLOCK_CHECK), self.wanted.notified()).await;
            }
        }
    }

    /// A plugin that caches may return a credential in its last instant; it has a new one just after.
    async fn run(&self) -> Result<Credential, Error> {
        let started = self.now();
        let credential = (self.fetch)().await?;
        match credential.expires {
            Some(expires) if expires > started.wall && self.now().until(expires) < FLOOR => {
                sleep(self.now().until(expires) + Duration::from_millis(10)).await;
                (self.fetch)().await
            }
            _ => Ok(credential),
        }
    }
}

#[cfg(test)]
mod tests;
