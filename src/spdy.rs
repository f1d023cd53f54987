//! The part of SPDY/3.1 that port-forwarding uses: frames, with no I/O.

mod decode;
mod encode;

pub use decode::{Decoder, Error, Frame};
pub use encode::{Encoder, Pair, frame_payload, write_fin, write_ping};

/// The length of every frame's header.
pub const HEADER: usize = 8;

const CONTROL: u32 = 1 << 31;
const VERSION: u32 = 3;
const FIN: u8 = 1;

const SYN_STREAM: u16 = 1;
const SYN_REPLY: u16 = 2;
const RST_STREAM: u16 = 3;
const PING: u16 = 6;
const GOAWAY: u16 = 7;

#[cfg(test)]
mod tests;
