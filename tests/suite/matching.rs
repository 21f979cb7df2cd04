//! Receives for any tag, probes, claims, synchronous sends, and waits for any request.

use std::sync::mpsc;
use std::time::Duration;

use allfold::{Context, Error, Filter, InFlight, ReduceOp, Transport, wait_any};

use crate::support::*;
use crate::world::{Latch, PATIENCE, World};

on_both_links!(
    any_mix_of_receives_takes_the_oldest_message_that_passes,
    posted_receives_match_in_the_order_of_their_posting,
    any_tag_keeps_the_order_past_the_credit,
    a_message_that_came_early_goes_to_the_oldest_receive_in_its_turn,
    any_tag_takes_nothing_of_a_collective_or_another_group,
    a_truncating_receive_uses_up_a_message_that_is_too_long,
    a_claimed_message_is_hidden_until_it_is_dropped,
    a_claim_on_a_cancelled_send_is_refused,
    a_synchronous_send_waits_for_its_receive,
    a_rank_that_has_left_does_not_fail_a_receive_from_any,
    waiting_for_any_gives_the_request_that_finished,
    a_dropped_future_can_finish_by_itself,
);

#[track_caller]
fn next(context: &Context, filter: Filter) -> (u32, Vec<u8>) {
    let mut bytes = vec![9; 5];
    let received = context.recv_bytes(&mut bytes, filter).unwrap();
    assert_eq!((received.bytes, received.len), (bytes.len(), bytes.len()));
    (received.tag, bytes)
}

fn any_mix_of_receives_takes_the_oldest_message_that_passes(link: Transport) {
    let tag_of = |index: usize| pick(&[0, 1, 2, u32::MAX], &[index, 1]);
    let messages: Vec<_> = (0..60).map(|index| pattern(index, pick(&LENGTHS, &[index]))).collect();
    World::new(link, 2).run_together(|context| {
        if context.rank() == 0 {
            let sent = context.scope(|scope| {
                for (index, message) in messages.iter().enumerate() {
                    let _ = match index % 5 {
                        0 => scope.send_synchronous(message, 1, tag_of(index)),
                        _ => scope.send(message, 1, tag_of(index)),
                    };
                }
                scope.wait_all()
            });
            return sent.unwrap();
        }
        let mut left: Vec<_> = (0..messages.len()).collect();
        for step in 0..messages.len() {
            let tag = pick(&[None, Some(tag_of(pick(&left, &[step, 2])))], &[step, 3]);
            let place = left.iter().position(|&it| tag.is_none_or(|tag| tag == tag_of(it)));
            let index = left.remove(place.unwrap());
            let filter = if step % 2 == 0 { Filter::any() } else { Filter::any().source(0) };
            let filter = tag.into_iter().fold(filter, Filter::tag);
            let mut bytes = vec![0u8; messages[index].len()];
            let received = match pick(&[0, 1, 2, 3, 4, 5], &[step, 4]) {
                0 => context.recv_matching(&mut bytes, filter),
                1 => {
                    bytes = vec![1; 77];
                    context.recv_bytes(&mut bytes, filter)
                }
                way @ (2 | 3) => {
                    let found = match way {
                        2 => context.probe(filter).unwrap(),
                        _ => poll_until(|| context.try_probe(filter.clone()).unwrap()),
                    };
                    assert_eq!(found.bytes, bytes.len());
                    context.recv(&mut bytes, found.source, found.tag)
                }
                way => {
                    let message = match way {
                        4 => context.claim(filter).unwrap(),
                        _ => poll_until(|| context.try_claim(filter.clone()).unwrap()),
                    };
                    assert_eq!(message.envelope().bytes, bytes.len());
                    context.recv_claimed(&mut bytes, &message)
                }
            };
            let received = received.unwrap();
            assert_eq!((received.source, received.tag), (0, tag_of(index)), "step {step}");
            assert_same(&bytes, &messages[index], step);
        }
        assert_eq!(context.try_probe(Filter::any()), Ok(None));
    });
}

fn posted_receives_match_in_the_order_of_their_posting(link: Transport) {
    World::new(link, 2).run_together(|context| {
        if context.rank() == 0 {
            context.barrier().unwrap();
            return (1u8..)
                .zip([5, 5, 6, 5])
                .for_each(|(n, tag)| context.send(&[n], 1, tag).unwrap());
        }
        let mut got = [0u8; 4];
        let all = context.scope(|scope| {
            let probe = scope.probe(Filter::any());
            for (byte, tag) in got.iter_mut().zip([None, Some(5), Some(5), None]) {
                let _ = scope.recv_matching(byte, tag.into_iter().fold(Filter::any(), Filter::tag));
            }
            context.barrier()?;
            assert_eq!(probe.wait()?.tag, 5);
            scope.wait_all()
        });
        assert_eq!((all, got), (Ok(()), [1, 2, 4, 3]));
    });
}

fn any_tag_keeps_the_order_past_the_credit(link: Transport) {
    let (large, started) = (vec![3u8; MIB], Latch::new(1));
    World::new(link, 2).run_together(|context| {
        // Another group's messages use up the credit, and stay unreceived to the end.
        let other = context.subgroup(&[0, 1]).unwrap();
        if context.rank() == 0 {
            let sent = context.scope(|scope| {
                (0..70).for_each(|_| drop(scope.on(&other).send(&large, 1, 0)));
                (0..30).for_each(|tag| drop(scope.send(&large, 1, tag)));
                started.arrive();
                scope.wait_all()
            });
            return sent.unwrap();
        }
        started.wait();
        assert_eq!(context.probe(Filter::any().tag(20)).unwrap().tag, 20);
        assert_eq!(next(context, Filter::any().tag(25)).0, 25);
        let tags: Vec<_> = (0..29).map(|_| next(context, Filter::any()).0).collect();
        assert_eq!(tags, (0..30).filter(|&tag| tag != 25).collect::<Vec<_>>());
        (0..70).for_each(|_| assert_receives(&other, 0, 0, &large));
    });
}

fn a_message_that_came_early_goes_to_the_oldest_receive_in_its_turn(link: Transport) {
    for any_tags in [1, 2] {
        let (large, started) = (vec![0u8; MIB], Latch::new(1));
        let messages = [1, 2, 3].map(|byte| vec![byte as u8; MIB]);
        World::new(link, 2).run_together(|context| {
            let other = context.subgroup(&[0, 1]).unwrap();
            if context.rank() == 0 {
                let sent = context.scope(|scope| {
                    (0..70).for_each(|_| drop(scope.on(&other).send(&large, 1, 0)));
                    messages
                        .iter()
                        .zip([1, 2, 2])
                        .for_each(|(it, tag)| drop(scope.send(it, 1, tag)));
                    started.arrive();
                    scope.wait_all()
                });
                return sent.unwrap();
            }
            started.wait();
            // With no credit left, this brings the second message ahead of the first.
            context.probe(Filter::any().tag(2)).unwrap();
            let mut got = [(); 3].map(|()| Vec::new());
            let received = context.scope(|scope| {
                for (index, bytes) in got.iter_mut().enumerate() {
                    let any = Filter::any().source(0);
                    let _ =
                        scope.recv_bytes(bytes, if index < any_tags { any } else { any.tag(2) });
                }
                scope.wait_all()
            });
            assert_eq!((received, got.map(|bytes| bytes[0])), (Ok(()), [1, 2, 3]));
            (0..70).for_each(|_| assert_receives(&other, 0, 0, &large));
        });
    }
}

fn any_tag_takes_nothing_of_a_collective_or_another_group(link: Transport) {
    World::new(link, 2).run_together(|context| {
        let (other, peer) = (context.subgroup(&[0, 1]).unwrap(), 1 - context.rank());
        let waiting = context.start([0u8; 64], |scope, it| scope.recv_matching(it, Filter::any()));
        other.send(&[1u8], peer, 0).unwrap();
        assert_works(context);
        assert_works(&context.with_tag(3));
        assert_receives(&other, peer, 0, &[1]);
        assert_eq!(waiting.test(), None);
    });
}

fn a_truncating_receive_uses_up_a_message_that_is_too_long(link: Transport) {
    World::new(link, 2).run_together(|context| {
        for (index, &len) in LENGTHS[1..].iter().enumerate() {
            let (long, filter) = (pattern(index, len), Filter::any().truncate());
            for (room, arrives_first) in [(0, false), (len / 2, false), (len - 1, true)] {
                if context.rank() == 0 {
                    context.barrier().unwrap();
                    context.send(&long, 1, 4).unwrap();
                    context.send(&[7u8], 1, 4).unwrap();
                    continue;
                }
                if arrives_first {
                    context.barrier().unwrap();
                    context.probe(Filter::any()).unwrap();
                }
                // The second receive has room for either message.
                let [first, second] = [room, len].map(|room| {
                    context.start(vec![0u8; room + 1], |scope, it| {
                        scope.recv_matching(&mut it[..room], filter.clone())
                    })
                });
                if !arrives_first {
                    context.barrier().unwrap();
                }
                let Err(Error::TooLong { rank: 0, tag: 4, length, capacity, .. }) = first.wait()
                else {
                    panic!("{len} bytes into {room} gave {:?}", first.wait());
                };
                assert_eq!((length, capacity), (len, room));
                assert_same(&first.into_buffers(), &[&long[..room], &[0]].concat(), len);
                assert_eq!((second.wait().unwrap().bytes, second.into_buffers()[0]), (1, 7));
            }
        }
    });
}

fn a_claimed_message_is_hidden_until_it_is_dropped(link: Transport) {
    World::new(link, 2).run_together(|context| {
        if context.rank() == 0 {
            return (1..=3u8).for_each(|n| context.send(&[n; 2], 1, n.into()).unwrap());
        }
        let [first, second] = [(); 2].map(|()| context.claim(Filter::any()).unwrap());
        assert_eq!((first.envelope().tag, second.envelope().tag), (1, 2));
        assert_eq!(context.probe(Filter::any()).unwrap().tag, 3);
        assert_eq!(context.try_probe(Filter::any().tag(1)), Ok(None));

        let too_long = context.recv_claimed(&mut 0u8, &second);
        assert!(matches!(too_long, Err(Error::TooLong { rank: 0, tag: 2, length: 2, .. })));
        let (other, mut bytes) = (context.subgroup(&[1]).unwrap(), [0u8; 2]);
        assert_says(other.recv_claimed(&mut bytes, &second), "another group");
        context.recv_claimed(&mut bytes, &second).unwrap();
        assert_eq!(bytes, [2; 2]);
        assert_says(context.recv_claimed(&mut bytes, &second), "it has been received");

        drop((first, second));
        assert_eq!(
            [(); 2].map(|()| next(context, Filter::any())),
            [(1, vec![1; 2]), (3, vec![3; 2])]
        );
    });
}

fn a_claim_on_a_cancelled_send_is_refused(link: Transport) {
    let claimed = Latch::new(1);
    World::new(link, 2).run_together(|context| {
        if context.rank() == 0 {
            let send = context.start([1u8], |scope, it| scope.send_synchronous(it, 1, 0));
            claimed.wait();
            drop(send);
            return context.send(&[2u8], 1, 0).unwrap();
        }
        let message = context.claim(Filter::any()).unwrap();
        claimed.arrive();
        assert_receives(context, 0, 0, &[2]);
        assert_says(context.recv_claimed(&mut 0u8, &message), "its send was cancelled");
    });
}

fn a_synchronous_send_waits_for_its_receive(link: Transport) {
    World::new(link, 2).run_together(|context| {
        for (len, to) in [(0, 1), (8, 1), (2 * MIB, 1), (8, 0)] {
            let send = (context.rank() == 0).then(|| {
                context.start(pattern(1, len), |scope, it| scope.send_synchronous(it, to, 4))
            });
            if context.rank() == to {
                context.probe(Filter::any()).unwrap();
            }
            context.barrier().unwrap();
            send.as_ref().inspect(|send| assert_eq!(send.wait_for(BRIEF), None));
            context.barrier().unwrap();
            if context.rank() == to {
                assert_receives(context, 0, 4, &pattern(1, len));
            }
            send.inspect(|send| send.wait().unwrap());
        }
    });
}

fn a_rank_that_has_left_does_not_fail_a_receive_from_any(link: Transport) {
    World::new(link, 3).run(|context| match context.rank() {
        0 => {
            assert_receives(&context, 1, 0, &[1]);
            let left = context.recv(&mut 0u8, 1, 0).unwrap_err();
            assert_eq!(left.ranks(), [1]);
            let filter = Filter::any().fail_on_loss();
            let waiting = context.start(0u8, |scope, it| scope.recv_matching(it, filter));
            context.send(&0u8, 2, 0).unwrap();
            assert_eq!(waiting.wait().unwrap().source, 2);
        }
        1 => context.send(&1u8, 0, 0).unwrap(),
        _ => {
            assert_receives(&context, 0, 0, &[0]);
            context.send(&1u8, 0, 9).unwrap();
        }
    });
}

fn waiting_for_any_gives_the_request_that_finished(link: Transport) {
    let on_another_device = World::new(link, 1).run(|context| context).remove(0);
    World::new(link, 2).run_together(|context| {
        if context.rank() == 1 {
            return (0..4)
                .for_each(|_| context.send(&0u8, 0, next(context, Filter::any()).0).unwrap());
        }
        let elsewhere = on_another_device.start(0u8, |scope, it| scope.recv(it, 0, 0));
        let receives =
            [0, 1, 2, 3].map(|tag| context.start(0u8, |scope, it| scope.recv(it, 1, tag)));
        for (tag, among) in [(3, 4), (2, 3), (1, 2), (0, 1)] {
            let mut requests: Vec<&dyn InFlight> =
                receives[..among].iter().map(|it| it as _).collect();
            if tag < 2 {
                requests.push(&elsewhere);
            }
            assert_eq!(wait_any(&requests, BRIEF), None);
            context.send(&0u8, 1, tag).unwrap();
            assert_eq!(wait_any(&requests, Duration::MAX), Some(tag as usize));
            assert_eq!(receives[tag as usize].test().unwrap().unwrap().tag, tag);
        }
        assert_eq!(wait_any(&[], Duration::MAX), None);
        // An error that only `wait_any` has seen still fails its scope.
        let unseen = context.scope(|scope| {
            assert_eq!(wait_any(&[&elsewhere, &scope.send(&0u8, 9, 0)], PATIENCE), Some(1));
            Ok::<(), Error>(())
        });
        assert_says(unseen, "rank 9 is out of range");
    });
}

fn a_dropped_future_can_finish_by_itself(link: Transport) {
    struct Buffers([u32; 2], mpsc::Sender<[u32; 2]>);
    impl Drop for Buffers {
        fn drop(&mut self) {
            self.1.send(self.0).unwrap();
        }
    }
    let dropped = Latch::new(1);
    World::new(link, 2).run(|context| {
        if context.rank() == 1 {
            dropped.wait();
            return (0..2).for_each(|_| context.all_reduce(&mut 10u32, ReduceOp::Sum).unwrap());
        }
        let (freed, results) = mpsc::channel();
        let pending =
            context.start(Buffers([1, 2], freed), |scope, Buffers([first, second], _)| {
                // A receive would swallow a message, so it is cancelled.
                let _ = scope.recv(&mut [] as &mut [u8], 1, 0);
                let _ = scope.all_reduce(first, ReduceOp::Sum);
                scope.all_reduce(second, ReduceOp::Sum)
            });
        drop((pending.finish_on_drop(), context));
        assert!(results.try_recv().is_err());
        dropped.arrive();
        assert_eq!(results.recv_timeout(PATIENCE), Ok([11, 12]));
    });
}
