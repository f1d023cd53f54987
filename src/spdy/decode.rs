//! The frames that a client reads.

use bytes::{Buf, Bytes, BytesMut};

use super::{CONTROL, FIN, GOAWAY, HEADER, PING, RST_STREAM, SYN_REPLY, VERSION};

/// Real ones are tens of bytes.
const LONGEST_CONTROL_FRAME: usize = 64 * 1024;

/// What the peer said.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Frame {
    /// All or part of a data frame: parts are given as they arrive, so none is ever held whole.
    Data {
        stream: u32,
        payload: Bytes,
        fin: bool,
    },
    /// The stream exists. That does not mean that the port accepted a connection.
    Reply {
        stream: u32,
        fin: bool,
    },
    Reset {
        stream: u32,
    },
    Ping(u32),
    /// The peer takes no more streams.
    GoAway,
}

/// The peer is not speaking SPDY/3.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("the server sent a frame of SPDY version {0}")]
    Version(u32),
    #[error("the server sent a control frame of {0} bytes")]
    Length(usize),
}

/// Splits a link's bytes into frames.
#[derive(Default)]
pub struct Decoder {
    unfinished: Option<Unfinished>,
}

struct Unfinished {
    stream: u32,
    left: usize,
    fin: bool,
}

impl Decoder {
    /// Takes the next frame off `input`, or gives `None` if that needs more bytes.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, Error> {
        while self.unfinished.is_none() {
            let Some(mut header) = input.get(..HEADER) else { return Ok(None) };
            let (first_word, fin, length) =
                (header.get_u32(), header.get_u8() & FIN != 0, header.get_uint(3) as usize);
            if first_word & CONTROL == 0 {
                input.advance(HEADER);
                self.unfinished = Some(Unfinished { stream: first_word, left: length, fin });
                break;
            }
            let version = (first_word & !CONTROL) >> 16;
            if version != VERSION {
                return Err(Error::Version(version));
            }
            if !(4..=LONGEST_CONTROL_FRAME).contains(&length) {
                return Err(Error::Length(length));
            }
            let Some(mut body) = input.get(HEADER..HEADER + length) else { return Ok(None) };
            let id = body.get_u32();
            input.advance(HEADER + length);
            // Replies carry no header that we need, so their blocks are never inflated.
            return Ok(Some(match first_word as u16 {
                SYN_REPLY => Frame::Reply { stream: id & !CONTROL, fin },
                RST_STREAM => Frame::Reset { stream: id & !CONTROL },
                PING => Frame::Ping(id),
                GOAWAY => Frame::GoAway,
                _ => continue,
            }));
        }
        Ok(self.next_part(input))
    }

    fn next_part(&mut self, input: &mut BytesMut) -> Option<Frame> {
        let Unfinished { stream, left, fin } =
            self.unfinished.take_if(|data| data.left == 0 || !input.is_empty())?;
        let payload = input.split_to(left.min(input.len())).freeze();
        let left = left - payload.len();
        self.unfinished = (left > 0).then_some(Unfinished { stream, left, fin });
        Some(Frame::Data { stream, payload, fin: fin && left == 0 })
    }
}
