//! The decoder agrees with a plain reading of the whole input, however the input is cut up.
#![no_main]

use bytes::BytesMut;
use kubeporter::spdy::{Decoder, Frame, HEADER};

/// Data is compared a byte at a time, since its parts follow the cuts.
#[derive(Debug, PartialEq)]
enum Event {
    Byte(u32, u8),
    Fin(u32),
    Control(Frame),
    Error,
}

fn data(events: &mut Vec<Event>, stream: u32, payload: &[u8], fin: bool) {
    events.extend(payload.iter().map(|byte| Event::Byte(stream, *byte)));
    events.extend(fin.then_some(Event::Fin(stream)));
}

fn decoded(input: &[u8], piece: usize) -> Vec<Event> {
    let (mut decoder, mut buffer, mut events) = (Decoder::default(), BytesMut::new(), Vec::new());
    for piece in input.chunks(piece) {
        buffer.extend_from_slice(piece);
        loop {
            match decoder.decode(&mut buffer) {
                Ok(Some(Frame::Data { stream, payload, fin })) => data(&mut events, stream, &payload, fin),
                Ok(Some(control)) => events.push(Event::Control(control)),
                Ok(None) => break,
                Err(_) => return events.into_iter().chain([Event::Error]).collect(),
            }
        }
        assert!(buffer.len() < HEADER || buffer[0] >= 0x80, "only a control frame may be held back");
    }
    events
}

fn expected(mut input: &[u8]) -> Vec<Event> {
    let mut events = Vec::new();
    while let Some((&[a, b, c, d, flags, x, y, z], rest)) = input.split_first_chunk() {
        let (length, fin) = (u32::from_be_bytes([0, x, y, z]) as usize, flags & 1 == 1);
        let (body, whole) = (&rest[..length.min(rest.len())], length <= rest.len());
        input = &rest[body.len()..];
        if a < 0x80 {
            data(&mut events, u32::from_be_bytes([a, b, c, d]), body, fin && whole);
        } else if [a, b] != [0x80, 3] || !(4..=65536).contains(&length) {
            events.push(Event::Error);
            break;
        } else if whole {
            let id = u32::from_be_bytes(*body.first_chunk().unwrap());
            let stream = id & 0x7fff_ffff;
            events.push(Event::Control(match [c, d] {
                [0, 2] => Frame::Reply { stream, fin },
                [0, 3] => Frame::Reset { stream },
                [0, 6] => Frame::Ping(id),
                [0, 7] => Frame::GoAway,
                _ => continue,
            }));
        }
    }
    events
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((piece, input)) = input.split_first() else { return };
    let expected = expected(input);
    assert_eq!(decoded(input, usize::MAX), expected);
    assert_eq!(decoded(input, usize::from(*piece) + 1), expected);
});
