//! Tagged messages between two ranks.

use allfold::{DType, Error, Transport};

use crate::support::*;
use crate::world::{Latch, World};

on_both_links!(
    one_tag_keeps_its_order_whatever_the_lengths,
    tags_and_sources_match_in_any_order,
    no_tag_collides_with_a_collective,
    a_rank_sends_to_itself,
    a_short_send_does_not_wait_for_its_receive,
    a_flood_past_the_credit_blocks_no_other_tag,
    a_receive_reports_source_and_length,
    a_message_that_does_not_fit_stays_queued,
    receiving_from_any_starves_none,
    a_returned_send_arrives_after_its_sender_has_gone,
);

fn one_tag_keeps_its_order_whatever_the_lengths(link: Transport) {
    let messages: Vec<_> = (0..40).map(|index| pattern(index, pick(&LENGTHS, &[index]))).collect();
    World::new(link, 2).run(|context| {
        if context.rank() == 1 {
            return messages
                .iter()
                .cycle()
                .take(80)
                .for_each(|message| assert_receives(&context, 0, 7, message));
        }
        messages.iter().for_each(|message| context.send(message, 1, 7).unwrap());
        let all_at_once = context.scope(|scope| {
            messages.iter().for_each(|message| drop(scope.send(message, 1, 7)));
            scope.wait_all()
        });
        all_at_once.unwrap();
    });
}

fn tags_and_sources_match_in_any_order(link: Transport) {
    let messages = |rank| -> Vec<_> {
        (0..).zip(LENGTHS).map(|(tag, len)| (tag, pattern(rank + len, len))).collect()
    };
    World::new(link, 3).run(|context| {
        if context.rank() == 0 {
            for from in [2, 1] {
                messages(from)
                    .iter()
                    .rev()
                    .for_each(|(tag, message)| assert_receives(&context, from, *tag, message));
            }
            return;
        }
        let messages = messages(context.rank());
        let sends = context.scope(|scope| {
            messages.iter().for_each(|(tag, message)| drop(scope.send(message, 0, *tag)));
            scope.wait_all()
        });
        sends.unwrap();
    });
}

fn no_tag_collides_with_a_collective(link: Transport) {
    let tags = [0, 1, 2, u32::MAX - 1, u32::MAX];
    World::new(link, 2).run(|context| {
        let other = 1 - context.rank();
        tags.iter().for_each(|&tag| context.send(&pattern(tag as usize, 8), other, tag).unwrap());
        tags.iter().for_each(|&tag| assert_works(&context.with_tag(tag)));
        tags.iter()
            .for_each(|&tag| assert_receives(&context, other, tag, &pattern(tag as usize, 8)));
    });
}

fn a_rank_sends_to_itself(link: Transport) {
    for size in [1, 2] {
        World::new(link, size).run(|context| {
            let me = context.rank();
            context.send(b"blocking", me, 0).unwrap();
            assert_receives(&context, me, 0, b"blocking");
            for len in LENGTHS {
                let (message, mut buffer) = (pattern(len, len), vec![0u8; len]);
                let both_orders = context.scope(|scope| {
                    let receive = scope.recv(&mut buffer, me, 1);
                    context.send(&message, me, 1)?;
                    let send = scope.send(&message, me, 2);
                    assert_receives(&context, me, 2, &message);
                    send.wait().and(receive.wait())
                });
                assert_eq!(both_orders.unwrap().source, me);
                assert_same(&buffer, &message, len);
            }
        });
    }
}

fn a_short_send_does_not_wait_for_its_receive(link: Transport) {
    World::new(link, 2).run(|context| {
        let other = 1 - context.rank();
        context.send(&pattern(context.rank(), 64 << 10), other, 0).unwrap();
        assert_receives(&context, other, 0, &pattern(other, 64 << 10));
    });
}

fn a_flood_past_the_credit_blocks_no_other_tag(link: Transport) {
    for (count, len) in [(16_000, 8), (1200, 60_000)] {
        let data = pattern(0, count + len);
        // The last send waits for all the others.
        World::new(link, 2).with(|_, options| options.timeout *= 10).run(|context| {
            if context.rank() == 0 {
                let flood = context.scope(|scope| {
                    data.windows(len).for_each(|message| drop(scope.send(message, 1, 0)));
                    context.send(b"urgent", 1, 1)?;
                    assert_works(&context);
                    scope.wait_all()
                });
                return flood.unwrap();
            }
            assert_receives(&context, 0, 1, b"urgent");
            assert_works(&context);
            data.windows(len).for_each(|message| assert_receives(&context, 0, 0, message));
        });
    }
}

fn a_receive_reports_source_and_length(link: Transport) {
    World::new(link, 3).run_together(|context| {
        for len in LENGTHS {
            let message = pattern(len, len);
            if context.rank() == 2 {
                context.send(&message, 0, 0).unwrap();
            } else if context.rank() == 0 {
                let mut buffer = Guarded::blank(DType::U16, len / 2 + 9);
                let rest = buffer.bytes()[len..].to_vec();
                let received = context.recv_any(buffer.write(), &[1, 2], 0).unwrap();
                assert_eq!((received.source, received.len, received.bytes), (2, len / 2, len));
                assert_same(buffer.bytes(), &[message, rest].concat(), len);
            }
        }
    });
}

fn a_message_that_does_not_fit_stays_queued(link: Transport) {
    World::new(link, 2).run(|context| {
        for len in LENGTHS.into_iter().skip(1) {
            if context.rank() == 0 {
                context.send(&pattern(len, len), 1, 0).unwrap();
                context.send(&[0u8; 0], 1, 0).unwrap();
                continue;
            }
            for capacity in [len - 1, 0] {
                let mut buffer = Guarded::blank(DType::U8, capacity);
                assert_eq!(
                    message(context.recv(buffer.write(), 0, 0)),
                    format!("recv failed: the message from rank 0 has {len} bytes, but the buffer holds {capacity}")
                );
                assert_same(buffer.bytes(), Guarded::blank(DType::U8, capacity).bytes(), len);
            }
            assert_receives(&context, 0, 0, &pattern(len, len));
            assert_receives(&context, 0, 0, &[]);
        }
    });
}

fn receiving_from_any_starves_none(link: Transport) {
    let (senders, served) = ([1, 2, 3], Latch::new(1));
    World::new(link, 4).run(|context| {
        if context.rank() != 0 {
            (0..2).for_each(|_| context.send(&[0], 0, 0).unwrap());
            context.send(&[0], 0, 1).unwrap();
            // A rank that is served sends again at once, so none ever runs dry.
            let mut again = [false];
            while context.recv(&mut again, 0, 2).is_ok() && again[0] {
                context.send(&[0], 0, 0).unwrap();
                context.send(&[0], 0, 1).unwrap();
            }
            return served.wait();
        }
        senders.iter().for_each(|&from| assert_receives(&context, from, 1, &[0; 4]));
        let mut turns = [0; 4];
        for _ in 0..60 {
            let source = context.recv_any(&mut [0], &senders, 0).unwrap().source;
            turns[source] += 1;
            context.send(&[true], source, 2).unwrap();
            assert_receives(&context, source, 1, &[0; 4]);
        }
        senders.iter().for_each(|&to| context.send(&[false], to, 2).unwrap());
        served.arrive();
        assert!(turns[1..].iter().all(|&turns| turns >= 15), "{turns:?}");
    });
}

fn a_returned_send_arrives_after_its_sender_has_gone(link: Transport) {
    for (closes, count, len) in
        [(true, 1, 8), (false, 1, 8), (true, 40, 60_000), (false, 40, 60_000), (false, 2, 5 * MIB)]
    {
        let gone = Latch::new(1);
        World::new(link, 2).run(|context| {
            if context.rank() == 0 {
                (0..count).for_each(|index| context.send(&pattern(index, len), 1, 0).unwrap());
                if closes {
                    context.close().unwrap()
                } else {
                    drop(context)
                }
                return gone.arrive();
            }
            // Unread bytes make an OS reset a connection that is closed carelessly.
            let _ = context.send(b"never read", 0, 0);
            if len < MIB {
                gone.wait();
            }
            (0..count).for_each(|index| assert_receives(&context, 0, 0, &pattern(index, len)));
            let one_more = context.recv(&mut [0], 0, 0);
            assert!(
                matches!(&one_more, Err(Error::PeerLost { peer, .. }) if peer.rank == 0),
                "{one_more:?}"
            );
        });
    }
}
