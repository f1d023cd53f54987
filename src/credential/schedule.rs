//! When to renew and when to stop serving, as pure functions of time.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

/// No renewal follows another sooner than this.
pub const FLOOR: Duration = Duration::from_millis(250);
/// After a failure, callers get its error for this long before one of them may cause another run.
pub const HOLD_FAILURE: Duration = Duration::from_secs(1);
/// Reports of a refused credential cause at most one run in this time.
pub const REFRESH_GAP: Duration = Duration::from_secs(2);
/// How often a credential with no expiry is renewed.
pub const NO_EXPIRY_RENEWAL: Duration = Duration::from_secs(300);

/// A reading of both clocks. The wall clock can be set back, and the steady one stops while a machine sleeps.
#[derive(Clone, Copy)]
pub struct Moment {
    pub steady: Instant,
    pub wall: Timestamp,
}

impl Moment {
    /// The time since `earlier`, by whichever clock says more.
    pub fn since(self, earlier: Self) -> Duration {
        let by_wall = Duration::try_from(self.wall.duration_since(earlier.wall)).unwrap_or_default();
        by_wall.max(self.steady - earlier.steady)
    }

    pub fn until(self, expires: Timestamp) -> Duration {
        Duration::try_from(expires.duration_since(self.wall)).unwrap_or_default()
    }
}

/// The wait before renewing a credential with `left` to live. `jitter` is in `0..1`.
pub fn renew_after(left: Option<Duration>, unchanged: bool, jitter: f64) -> Duration {
    let wait = match left {
        None => NO_EXPIRY_RENEWAL,
        // Several plugins hand back the same token until it expires.
        Some(left) if unchanged => left / 2,
        Some(left) => left / 3 * 2,
    };
    wait.mul_f64(1.0 - jitter / 10.0).max(FLOOR)
}

/// How long a credential with `left` to live is served: it must still be good when it reaches the server.
pub fn serve_for(left: Duration) -> Duration {
    left - (left / 10).clamp(Duration::from_millis(100), Duration::from_secs(10)).min(left / 2)
}

/// The wait after the `failures`th failure in a row, while a credential with `left` to live is in hand.
pub fn retry_after(failures: u32, left: Option<Duration>) -> Duration {
    let backoff = (HOLD_FAILURE * (1 << failures.saturating_sub(1).min(6))).min(Duration::from_secs(60));
    left.map_or(backoff, |left| backoff.min((left / 2).max(HOLD_FAILURE)))
}

/// How long renewal goes on with no caller. A client that caches asks only once per `lifetime`.
pub fn idle_limit(lifetime: Duration) -> Duration {
    lifetime.saturating_mul(3).max(Duration::from_secs(60))
}
