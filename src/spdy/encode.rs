//! The frames that a client writes.

use bytes::BufMut;

use super::{CONTROL, FIN, HEADER, PING, SYN_STREAM, VERSION};

/// The two streams that make one tunnel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pair {
    /// Carries the runtime's error text, if any.
    pub error: u32,
    /// Carries the connection's bytes.
    pub data: u32,
}

/// Numbers the streams of one link.
#[derive(Default)]
pub struct Encoder {
    pairs: u32,
}

impl Encoder {
    /// Appends both SYN_STREAMs of a tunnel to `port`. They are only ever written together, because
    /// half a pair, left to time out, can crash containerd.
    pub fn write_open(&mut self, out: &mut Vec<u8>, port: u16) -> Pair {
        let pair = Pair { error: self.pairs * 4 + 1, data: self.pairs * 4 + 3 };
        let (port, request) = (port.to_string(), self.pairs.to_string());
        for (stream, kind, flags) in [(pair.error, "error", FIN), (pair.data, "data", 0)] {
            let mut body = Vec::with_capacity(96);
            body.put_u32(stream);
            // No parent, and priority 0: the priority of pings, so that none overtakes data in the peer's queues.
            body.put_bytes(0, 6);
            if stream == 1 {
                body.put_slice(&ZLIB_HEADER);
            }
            write_headers(&mut body, [("streamtype", kind), ("port", &port), ("requestid", &request)]);
            write_control(out, SYN_STREAM, flags, &body);
        }
        self.pairs += 1;
        pair
    }
}

/// Starts the one zlib stream that holds all the header blocks of a link.
const ZLIB_HEADER: [u8; 2] = [0x78, 0x01];

/// A stored deflate block and a sync flush: the headers are too short to be worth a compressor's memory.
fn write_headers(out: &mut Vec<u8>, headers: [(&str, &str); 3]) {
    let mut block = Vec::with_capacity(64);
    block.put_u32(headers.len() as u32);
    for text in headers.into_iter().flat_map(|(name, value)| [name, value]) {
        block.put_u32(text.len() as u32);
        block.put_slice(text.as_bytes());
    }
    for stored in [block.as_slice(), &[]] {
        out.put_u8(0);
        out.put_u16_le(stored.len() as u16);
        out.put_u16_le(!(stored.len() as u16));
        out.put_slice(stored);
    }
}

fn header(first_word: u32, flags: u8, length: usize) -> [u8; HEADER] {
    assert!(length < 1 << 24, "a frame's length has 24 bits");
    (u64::from(first_word) << 32 | u64::from(flags) << 24 | length as u64).to_be_bytes()
}

fn write_control(out: &mut Vec<u8>, kind: u16, flags: u8, body: &[u8]) {
    out.put_slice(&header(CONTROL | VERSION << 16 | u32::from(kind), flags, body.len()));
    out.put_slice(body);
}

/// Turns `buffer`, a payload after [`HEADER`] spare bytes, into a data frame in place.
pub fn frame_payload(buffer: &mut [u8], stream: u32) {
    let (room, payload) = buffer.split_at_mut(HEADER);
    room.copy_from_slice(&header(stream, 0, payload.len()));
}

/// Appends the end of our side of `stream`.
pub fn write_fin(out: &mut Vec<u8>, stream: u32) {
    out.put_slice(&header(stream, FIN, 0));
}

/// Appends a ping. A client's own have odd ids; it echoes the server's even ones.
pub fn write_ping(out: &mut Vec<u8>, id: u32) {
    write_control(out, PING, 0, &id.to_be_bytes());
}
