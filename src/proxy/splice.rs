//! Joins the two sides of an upgraded connection: an `exec`, an `attach` or a `port-forward`.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, sink, split};

use crate::cluster::Io;

const BUFFER: usize = 32 * 1024;

/// Carries bytes both ways until both sides have ended, or the server's can no longer be delivered.
///
/// A command may exit while its caller is still sending input or pings. Its output and exit code must arrive
/// all the same, and `copy_bidirectional` would drop them at the first failed write.
pub async fn splice(caller: impl Io, server: impl Io) {
    let ((mut from_caller, mut to_caller), (mut from_server, mut to_server)) = (split(caller), split(server));
    let up = async {
        if carry(&mut from_caller, &mut to_server).await.is_err() {
            _ = to_server.shutdown().await;
            // Closing with unread input would reset the connection, and lose what is on its way.
            _ = copy(&mut from_caller, &mut sink()).await;
        }
        Ok(())
    };
    _ = tokio::try_join!(up, carry(&mut from_server, &mut to_caller));
}

/// Unlike `copy`, it reads no further until all is written, so a failed read loses nothing that came before.
async fn carry(from: &mut (impl AsyncRead + Unpin), to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER);
    while from.read_buf(&mut buffer).await? > 0 {
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
    }
    to.shutdown().await
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_caller_gets_all_the_output_of_a_server_that_has_gone() {
        let ((mut caller, near), (far, mut server)) = (duplex(16), duplex(4096));
        let spliced = tokio::spawn(splice(near, far));
        server.write_all(&[7; 4096]).await.unwrap();
        drop(server);

        caller.write_all(&[1; 100_000]).await.unwrap();
        let mut output = Vec::new();
        caller.read_to_end(&mut output).await.unwrap();
        assert_eq!(output, [7; 4096]);
        drop(caller);
        spliced.await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn the_server_can_answer_after_the_end_of_the_input() {
        let ((mut caller, near), (far, mut server)) = (duplex(16), duplex(16));
        tokio::spawn(splice(near, far));
        caller.shutdown().await.unwrap();
        assert_eq!(server.read(&mut [0]).await.unwrap(), 0);

        server.write_u8(7).await.unwrap();
        assert_eq!(caller.read_u8().await.unwrap(), 7);
    }
}
