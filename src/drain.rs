//! Shutting down in three steps: take no new work, let what is open finish, then end it.

use std::time::Duration;

use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// The work that a shutdown waits for.
#[derive(Clone, Default)]
pub struct Drain {
    tasks: TaskTracker,
    forced: CancellationToken,
}

impl Drain {
    /// Runs `work`, which must end soon after [`Self::until_forced`] gives `None`.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(work);
    }

    /// Runs `work` until it ends or the shutdown's deadline passes.
    pub async fn until_forced<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.forced.run_until_cancelled(work).await
    }

    /// Whether new work should be refused.
    pub fn has_begun(&self) -> bool {
        self.tasks.is_closed()
    }

    /// Waits for the work until `deadline`, then ends it.
    pub async fn run(&self, deadline: impl Future<Output = ()>) {
        self.tasks.close();
        tokio::select! {
            () = self.tasks.wait() => {}
            () = deadline => self.forced.cancel(),
        }
        self.tasks.wait().await;
        // Callers ask why their tunnel ended just after it has.
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
