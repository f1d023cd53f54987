//! A WebSocket's binary messages as one byte stream: SPDY frames are split across them at will.

use std::{future::ready, io};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{Role, WebSocketConfig},
    },
};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

use crate::cluster::Io;

/// The library keeps buffers as large as the largest message for good, so messages stay small.
pub const LARGEST_WRITE: usize = 16 * 1024;

pub async fn as_bytes(upgraded: impl Io + 'static) -> impl Io {
    let config = WebSocketConfig::default()
        .read_buffer_size(16 * 1024)
        .write_buffer_size(0)
        .max_frame_size(Some(512 * 1024))
        .max_message_size(Some(512 * 1024));
    let messages = WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(config)).await;
    let payloads = messages
        .sink_map_err(io::Error::other)
        .with(|payload: Bytes| ready(Ok::<_, io::Error>(Message::Binary(payload))))
        .map_err(io::Error::other)
        .filter(|message| ready(message.as_ref().map_or(true, Message::is_binary)))
        .map_ok(Message::into_data);
    SinkWriter::new(StreamReader::new(CopyToBytes::new(payloads)))
}
