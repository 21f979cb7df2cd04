use std::io::ErrorKind;
use std::sync::atomic::Ordering::Release;

use super::offer::Answer;
use super::ring::{Reader, Writer};
use super::{Rings, copy};

#[test]
fn impossible_lengths_are_an_error() {
    for lengths in [0, 57, 255, ((256 << 10) + 1) << 8, u32::MAX.into()] {
        let (rings, ..) = Rings::create(2).unwrap();
        rings.incoming().0.cells[0].stamp.store(1 << 32 | lengths, Release);
        let error = Reader::default().peek(rings.incoming().0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData, "{lengths:x}");
    }
}

#[test]
fn a_header_and_eight_bytes_share_one_cache_line() {
    let (rings, ..) = Rings::create(2).unwrap();
    let (ring, mut reader) = (rings.outgoing().0, Reader::default());
    assert_eq!(Writer::default().write(ring, &[1; 48], &[2; 8], || ()), 56);
    let bytes = reader.peek(ring).unwrap();
    assert_eq!((bytes.len(), bytes.as_ptr() as usize % 64), (56, 8));
}

#[test]
fn pieces_are_aligned_and_whole_but_for_the_last_even_past_four_gibibytes() {
    let (rings, ..) = Rings::create(2).unwrap();
    let (ring, mut writer, mut reader) = (rings.outgoing().0, Writer::default(), Reader::default());
    let body: Vec<u8> = (0..100_003).map(|at| (at % 251) as u8).collect();
    for _ in 0..(1u64 << 32) / 100_000 + 10 {
        assert_eq!(writer.write(ring, &[], &body, || ()), body.len());
        let mut at = 0;
        while at < body.len() {
            let piece = reader.peek(ring).unwrap();
            let len = piece.len();
            assert_eq!((piece[0], piece[len - 1]), (body[at], body[at + len - 1]));
            at += len;
            assert!(piece.as_ptr().cast::<u64>().is_aligned());
            assert!(at == body.len() || (piece.as_ptr() as usize | len) & 63 == 0);
            reader.consume(ring, len, || ());
        }
    }
}

#[test]
fn both_copies_move_exactly_their_bytes_at_any_length_and_alignment() {
    let source: Vec<u8> = (0..20_000).map(|at| (at % 251) as u8).collect();
    for copy in [copy::stream, copy::fetch] {
        for len in (0..100).chain(2040..2320).chain([16 << 10, 19_001]) {
            for (to, from) in [(0, 0), (16, 0), (1, 7), (31, 32), (33, 5)] {
                let mut target = vec![255; to + len + 64];
                copy(&mut target[to..][..len], &source[from..][..len]);
                let expected = [&vec![255; to], &source[from..][..len], &[255; 64]].concat();
                assert!(target == expected, "{len} bytes from {from} to {to}");
            }
        }
    }
}

#[test]
fn rings_shrink_so_that_a_full_mesh_fits_its_budget() {
    let bulk = [2, 8, 64, 256, 1 << 16].map(|ranks| super::rings::affordable_bulk(ranks) >> 10);
    assert_eq!(bulk, [256, 256, 16, 4, 4]);
}

#[test]
fn an_offer_is_taken_only_if_it_is_still_open_after_the_copy() {
    let (rings, ..) = Rings::create(2).unwrap();
    let (offer, body, mut into) = (rings.outgoing().1, [7; 100], [0; 101]);
    offer.introduce_writer();
    offer.make(&body);
    let withdrawn = offer.open().unwrap();
    assert_eq!(offer.withdraw(), None);
    offer.make(&body);
    assert_eq!(offer.take(withdrawn, &mut into).unwrap(), 0);
    assert_eq!(offer.answer(), None);

    // An emulator may lack the system call, and the offer must then be declined.
    match offer.take(offer.open().unwrap(), &mut into) {
        Ok(len) => {
            assert_eq!((len, offer.withdraw()), (100, Some(Answer::Taken)));
            assert_eq!((&into[..100], into[100]), (&body[..], 0));
        }
        Err(error) => {
            assert_eq!(
                (error.kind(), offer.answer()),
                (ErrorKind::Unsupported, Some(Answer::Declined))
            )
        }
    }
    offer.make(&body);
    assert_eq!(offer.take(offer.open().unwrap(), &mut []).unwrap(), 0);
    assert_eq!(offer.answer(), Some(Answer::Declined));
}
