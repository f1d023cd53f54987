//! When glibc gives freed memory back. By itself it does so between any two frames of a transfer, which costs
//! page faults, and never after a burst of tunnels, which would raise the sidecar's size for good.

use std::{ffi::c_int, time::Duration};

const M_TRIM_THRESHOLD: c_int = -1;
const M_MMAP_THRESHOLD: c_int = -3;
const M_ARENA_MAX: c_int = -8;

#[allow(unsafe_code, reason = "no library wraps these calls; they take no pointer")]
unsafe extern "C" {
    safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
    safe fn malloc_trim(keep: usize) -> c_int;
}

/// Keeps a transfer's buffers on the heap, and gives free pages back on a timer. Call it before threads start.
pub fn manage() {
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 2 << 20);
    // A trim leaves the top of any other arena alone, and each thread that runs a plugin would get one.
    mallopt(M_ARENA_MAX, 1);
    tokio::spawn(async {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            malloc_trim(0);
        }
    });
}
