use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering::SeqCst};

use futures_util::future::join_all;
use jiff::SignedDuration;
use tokio::time::Instant;

use super::*;
use crate::kubeconfig::Secrets;

const RUN_TIME: Duration = Duration::from_millis(20);

/// A plugin and a wall clock that follow tokio's paused clock.
struct World {
    start: Instant,
    jump: AtomicI64,
    runs: AtomicU32,
    failing: AtomicBool,
    cached: Mutex<Option<(u32, Option<Timestamp>)>>,
}

impl World {
    fn wall(&self) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + self.jump.load(SeqCst)).unwrap() + self.start.elapsed()
    }

    fn runs(&self) -> u32 {
        self.runs.load(SeqCst)
    }

    async fn run(self: Arc<Self>, lifetime: Option<i64>, caches: bool) -> Result<Credential, Error> {
        let run = self.runs.fetch_add(1, SeqCst);
        let cached = self.cached.lock().filter(|(_, expires)| caches && *expires > Some(self.wall()));
        let (run, expires) =
            cached.unwrap_or((run, lifetime.map(|it| self.wall() + SignedDuration::from_secs(it))));
        *self.cached.lock() = Some((run, expires));
        sleep(RUN_TIME).await;
        if self.failing.load(SeqCst) {
            return Err(Error::Token);
        }
        Credential::new(
            &Secrets { token: Some(format!("token-{run}").into()), ..Secrets::default() },
            expires,
        )
    }
}

fn plugin(lifetime: Option<i64>, caches: bool) -> (Arc<World>, Arc<Renewer>) {
    let (jump, runs, failing, cached) = Default::default();
    let world = Arc::new(World { start: Instant::now(), jump, runs, failing, cached });
    let (for_runs, for_clock) = (world.clone(), world.clone());
    let fetch = move || Box::pin(for_runs.clone().run(lifetime, caches)) as _;
    (world, Renewer::new(Box::new(fetch), Box::new(move || for_clock.wall())))
}

async fn seconds(count: u64) {
    sleep(Duration::from_secs(count)).await;
}

#[tokio::test(start_paused = true)]
async fn renews_at_about_two_thirds_so_that_no_caller_waits() {
    let (world, renewer) = plugin(Some(900), false);
    renewer.get().await.unwrap();
    seconds(535).await;
    assert_eq!(world.runs(), 1);
    seconds(70).await;
    assert_eq!(world.runs(), 2);
    for _ in 0..5000 {
        let asked = Instant::now();
        renewer.get().await.unwrap();
        assert_eq!(asked.elapsed(), Duration::ZERO);
        seconds(1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn two_second_tokens_are_never_served_expired() {
    for caches in [false, true] {
        let (world, renewer) = plugin(Some(2), caches);
        for pause in std::iter::repeat_n(7, 3000).chain([3_600_000, 7]) {
            sleep(Duration::from_millis(pause)).await;
            let expires = renewer.get().await.unwrap().expires.unwrap();
            assert!(expires >= world.wall() + Duration::from_millis(100), "caches: {caches}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn callers_share_one_run_which_outlives_them() {
    let (world, renewer) = plugin(Some(900), false);
    assert!(timeout(RUN_TIME / 2, renewer.get()).await.is_err());
    assert!(join_all((0..100).map(|_| renewer.get())).await.iter().all(Result::is_ok));
    assert_eq!(world.runs(), 1);
}

#[tokio::test(start_paused = true)]
async fn reports_of_one_refused_token_cause_one_run() {
    let (world, renewer) = plugin(Some(900), false);
    let refused = renewer.get().await.unwrap();
    let fresh = join_all((0..20).map(|_| renewer.refresh(None))).await;
    assert!(fresh.iter().all(|fresh| !fresh.as_ref().unwrap().is_same(&refused)));
    renewer.refresh(None).await.unwrap();
    seconds(10).await;
    renewer.refresh(Some(&refused)).await.unwrap();
    assert_eq!(world.runs(), 2);
    renewer.refresh(None).await.unwrap();
    assert_eq!(world.runs(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_unchanged_token_is_asked_for_again_at_half_the_time_left() {
    let (world, renewer) = plugin(Some(900), true);
    renewer.get().await.unwrap();
    seconds(690).await;
    assert_eq!(world.runs(), 2);
    seconds(65).await;
    assert_eq!(world.runs(), 3);
    seconds(150).await;
    assert!(world.runs() < 20 && renewer.report().ready && renewer.report().error.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_valid_credential_outlasts_failing_renewals_but_not_its_expiry() {
    let (world, renewer) = plugin(Some(900), false);
    renewer.get().await.unwrap();
    world.failing.store(true, SeqCst);
    seconds(880).await;
    assert!(renewer.get().await.is_ok() && renewer.report().error.is_some());
    seconds(21).await;
    assert!(renewer.get().await.is_err());
    assert!(world.runs() < 25, "{}", world.runs());
    world.failing.store(false, SeqCst);
    seconds(1).await;
    assert!(renewer.get().await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_expiry_in_the_past_names_clock_skew_and_bounds_the_runs() {
    let (world, renewer) = plugin(Some(-30), false);
    for _ in 0..1000 {
        assert!(renewer.get().await.err().unwrap().to_string().contains("clock skew"));
        sleep(Duration::from_millis(10)).await;
    }
    assert!(world.runs() <= 11, "{}", world.runs());
}

#[tokio::test(start_paused = true)]
async fn a_wall_clock_that_jumps_forward_expires_the_credential() {
    let (world, renewer) = plugin(Some(900), false);
    renewer.get().await.unwrap();
    world.jump.store(1000, SeqCst);
    assert!(renewer.get().await.unwrap().expires > Some(world.wall()));
    world.jump.store(1700, SeqCst);
    seconds(16).await;
    assert_eq!(world.runs(), 3, "renewed with no caller");
}

#[tokio::test(start_paused = true)]
async fn a_wall_clock_that_jumps_back_does_not_lengthen_its_life() {
    let (world, renewer) = plugin(Some(900), false);
    renewer.get().await.unwrap();
    world.jump.store(-86_400, SeqCst);
    world.failing.store(true, SeqCst);
    seconds(901).await;
    assert!(renewer.get().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn renewal_runs_on_a_timer_with_no_expiry_and_stops_with_no_caller() {
    let (world, renewer) = plugin(None, false);
    renewer.get().await.unwrap();
    seconds(301).await;
    assert_eq!(world.runs(), 2);
    seconds(86_400).await;
    assert!(world.runs() <= 4 && !renewer.report().renewing && !renewer.report().ready);
}
