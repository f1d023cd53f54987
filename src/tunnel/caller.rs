//! The near end of a tunnel, and how it learns of the end.

use std::{future::pending, time::Duration};

use bytes::Bytes;
use tokio::time::timeout;

use crate::{api::End, socket::Socket};

/// How long a slow caller has to make room for the last bytes of a broken tunnel.
const LAST_BYTES_TIME: Duration = Duration::from_secs(10);

/// Whose bytes a tunnel carries.
pub struct Caller {
    /// The socket to read and write.
    pub socket: Socket,
    /// What was read from it before it came here.
    pub early: Bytes,
    /// The connection of the process that passed `socket` to us. The tunnel lasts no longer than it does,
    /// and it is told the [`End`].
    pub owner: Option<Socket>,
}

impl Caller {
    /// An owner has nothing more to say, so anything that can be read from it is its end.
    pub(super) async fn owner_gone(&self) {
        match &self.owner {
            Some(owner) => _ = owner.read(0, 1).await,
            None => pending().await,
        }
    }

    /// Closes the socket in a way that fits `end`.
    pub(super) async fn release(self, end: &End) {
        if let Some((owner, report)) = self.owner.zip(serde_json::to_vec(end).ok()) {
            owner.write_now(&report);
        }
        if end.clean {
            self.socket.close_cleanly();
        } else {
            // The reset would discard them, and they may be a whole reply from a pod that is shutting down.
            _ = timeout(LAST_BYTES_TIME, self.socket.sent_everything()).await;
        }
    }
}
