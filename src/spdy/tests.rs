use bytes::BytesMut;
use proptest::{collection::vec, prelude::*};

use super::*;

/// Each byte with its stream, and each other event, so that where the input was split does not show.
#[derive(Debug, PartialEq)]
enum Event {
    Byte(u32, u8),
    Fin(u32),
    Control(Frame),
    Failed(Error),
}

fn decode(wire: &[u8], splits: &[usize]) -> Vec<Event> {
    let (mut decoder, mut input, mut events, mut rest) = (Decoder::default(), BytesMut::new(), vec![], wire);
    for size in splits.iter().copied().chain([usize::MAX]) {
        input.extend_from_slice(rest.split_off(..size.min(rest.len())).unwrap());
        loop {
            match decoder.decode(&mut input) {
                Ok(Some(Frame::Data { stream, payload, fin })) => {
                    events.extend(payload.iter().map(|&byte| Event::Byte(stream, byte)));
                    events.extend(fin.then_some(Event::Fin(stream)));
                }
                Ok(Some(frame)) => events.push(Event::Control(frame)),
                Ok(None) => break,
                Err(error) => {
                    events.push(Event::Failed(error));
                    return events;
                }
            }
        }
    }
    events
}

/// Random bytes alone would almost never get past a header.
fn nearly_frames() -> impl Strategy<Value = Vec<u8>> {
    let first_word = prop_oneof![(0..10u32).prop_map(|kind| 0x8003_0000 | kind), 0..8u32, any::<u32>()];
    let frame = (first_word, any::<u8>(), vec(any::<u8>(), 3..40)).prop_map(|(first_word, flags, body)| {
        [&first_word.to_be_bytes()[..], &[flags, 0, 0, body.len() as u8], &body].concat()
    });
    vec(prop_oneof![9 => frame, 1 => vec(any::<u8>(), 0..20)], 0..20).prop_map(|frames| frames.concat())
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn any_bytes_decode_the_same_however_they_are_split(
        wire in prop_oneof![nearly_frames(), vec(any::<u8>(), 0..200)],
        splits in vec(0..30usize, 0..60),
    ) {
        prop_assert_eq!(decode(&wire, &splits), decode(&wire, &[]));
    }

    #[test]
    fn what_is_written_is_read_back(
        sent in vec((1..100u32, vec(any::<u8>(), 0..100), any::<bool>(), any::<u32>()), 0..10),
        splits in vec(0..60usize, 0..40),
    ) {
        let (mut wire, mut expected) = (vec![], vec![]);
        for (stream, payload, fin, ping) in sent {
            let mut frame = [&[0; HEADER][..], &payload].concat();
            frame_payload(&mut frame, stream);
            wire.extend(frame);
            expected.extend(payload.into_iter().map(|byte| Event::Byte(stream, byte)));
            if fin {
                write_fin(&mut wire, stream);
                expected.push(Event::Fin(stream));
            }
            write_ping(&mut wire, ping);
            expected.push(Event::Control(Frame::Ping(ping)));
        }
        prop_assert_eq!(decode(&wire, &splits), expected);
    }
}

#[test]
fn a_huge_control_frame_is_refused_before_it_is_buffered() {
    let header = [0x80, 3, 0, 2, 0, 0xff, 0xff, 0xff];
    assert_eq!(decode(&header, &[]), [Event::Failed(Error::Length(0xff_ffff))]);
}

#[test]
fn a_link_has_one_zlib_header_and_rising_odd_streams() {
    let (mut encoder, mut first, mut second) = (Encoder::default(), vec![], vec![]);
    assert_eq!(encoder.write_open(&mut first, 22), Pair { error: 1, data: 3 });
    assert_eq!(encoder.write_open(&mut second, 22), Pair { error: 5, data: 7 });
    assert_eq!(first[18..20], [0x78, 0x01]);
    assert_eq!(first.len(), second.len() + 2);
}
