//! glibc keeps freed memory unless asked, so one burst of tunnels would raise the sidecar's size for good.

use std::time::Duration;

#[allow(unsafe_code, reason = "no library wraps this call; it takes no pointer and has no precondition")]
unsafe extern "C" {
    safe fn malloc_trim(keep: usize) -> std::ffi::c_int;
}

/// Gives free pages back to the system, for ever. It costs microseconds when there are none.
pub async fn keep_trimmed() {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        malloc_trim(0);
    }
}
