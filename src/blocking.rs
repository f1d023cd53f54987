//! Blocking work, each piece on a thread that ends with it. tokio's pool panics at the pod's limit of
//! processes, and its idle threads hold on to freed memory.

use std::{io, thread};

use tokio::{
    runtime::Handle,
    sync::{Semaphore, oneshot},
};

/// A name look-up that hangs outlives its caller, so their number needs a bound.
static THREADS: Semaphore = Semaphore::const_new(512);

/// What `work` returns. It runs to its end even if this future is dropped.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    let (place, runtime) = (THREADS.acquire().await, Handle::current());
    let (sender, receiver) = oneshot::channel();
    let started = thread::Builder::new().spawn(move || {
        let _held = (place, runtime.enter());
        _ = sender.send(work());
    });
    started.map_err(no_thread)?;
    receiver.await.map_err(io::Error::other)
}

/// Explains a failure to start a thread.
#[allow(clippy::needless_pass_by_value, reason = "for `map_err`")]
pub fn no_thread(error: io::Error) -> io::Error {
    io::Error::other(format!("cannot start a thread: {error}; check the pod's limit of processes"))
}
