//! Messages that time out or are cancelled, before and while they travel.

use std::time::Duration;

use allfold::{Context, Error, Result, Transport};

use crate::support::*;
use crate::world::{Latch, World};

on_both_links!(
    a_late_message_arrives_whole,
    an_unmatched_send_arrives_whole_or_not_at_all,
    sends_cancelled_past_the_credit_keep_the_order,
    a_receive_interrupted_midway_starts_again,
    a_send_interrupted_midway_never_delivers_later_changes,
);

fn a_late_message_arrives_whole(link: Transport) {
    for len in [0, 1000, 5 * MIB] {
        let given_up = Latch::new(1);
        World::new(link, 2).run(|context| {
            if context.rank() == 0 {
                given_up.wait();
                context.send(&pattern(0, len), 1, 3).unwrap();
            } else {
                let mut abandoned = vec![0u8; len];
                let outcome = context.with_timeout(BRIEF).recv(&mut abandoned, 0, 3);
                assert_eq!(
                    message(outcome),
                    "recv timed out after 30ms: it was waiting for rank 0"
                );
                let outcome =
                    context.with_timeout(Duration::ZERO).recv_any(&mut abandoned, &[0, 1], 3);
                assert_says(outcome, "it was waiting for ranks 0, 1");
                let outcome = context.scope(|scope| {
                    let request = scope.recv(&mut abandoned, 0, 3);
                    request.cancel();
                    request.wait()
                });
                assert_eq!(message(outcome), "recv was cancelled");
                given_up.arrive();
                assert_receives(&context, 0, 3, &pattern(0, len));
                assert!(abandoned.iter().all(|&byte| byte == 0));
            }
            assert_works(&context);
        });
    }
}

/// Receives messages up to an empty one. Returns their seeds, which their lengths past `base` tell.
fn drain(context: &Context, from: usize, base: usize) -> Vec<usize> {
    let mut buffer = vec![0u8; base + 4096];
    let next = || {
        let len = context.recv(&mut buffer, from, 0).unwrap().bytes;
        len.checked_sub(base)
            .inspect(|&seed| assert_same(&buffer[..len], &pattern(seed, len), seed))
    };
    std::iter::from_fn(next).collect()
}

fn an_unmatched_send_arrives_whole_or_not_at_all(link: Transport) {
    // In a world of one, the rank sends to itself.
    for size in [1, 2] {
        World::new(link, size).run(|context| {
            if context.rank() == 0 {
                let mut data = pattern(1, 5 * MIB + 1);
                let outcome = context.with_timeout(BRIEF).send(&data, size - 1, 0);
                assert_eq!(
                    message(outcome),
                    format!("send timed out after 30ms: it was waiting for rank {}", size - 1)
                );
                data.fill(0);
                context.send(&[0u8; 0], size - 1, 0).unwrap();
            }
            assert_works(&context);
            if context.rank() == size - 1 {
                assert!(matches!(drain(&context, 0, 5 * MIB)[..], [] | [1]));
            }
            assert_works(&context);
        });
    }
}

fn sends_cancelled_past_the_credit_keep_the_order(link: Transport) {
    const BASE: usize = 50_000;
    let (messages, cancelled) =
        ((0..300).map(|seed| pattern(seed, BASE + seed)).collect::<Vec<_>>(), Latch::new(1));
    World::new(link, 2).run(|context| {
        assert_works(&context);
        if context.rank() == 0 {
            let sends = context.scope(|scope| {
                let requests: Vec<_> =
                    messages.iter().map(|message| scope.send(message, 1, 0)).collect();
                requests.iter().step_by(3).for_each(|request| request.cancel());
                cancelled.arrive();
                context.send(&[0u8; 0], 1, 0)?;
                scope.wait_all()
            });
            sends.unwrap();
        } else {
            cancelled.wait();
            let seeds = drain(&context, 0, BASE);
            assert!(seeds.is_sorted_by(|earlier, later| earlier < later), "{seeds:?}");
            assert_eq!(seeds.iter().filter(|&seed| seed % 3 != 0).count(), 200);
        }
    });
}

/// From far too short for a transfer to long enough.
fn limits() -> impl Iterator<Item = Duration> {
    (0..24).map(|step| Duration::from_micros(20).mul_f64(1.35f64.powi(step)))
}

fn was_interrupted<T>(outcome: Result<T>) -> bool {
    match outcome {
        Ok(_) => false,
        Err(Error::TimedOut { .. } | Error::Cancelled { .. }) => true,
        Err(error) => panic!("{error}"),
    }
}

fn each_way_of_travelling(link: Transport, test: impl Fn(&Context, usize) + Sync) {
    for streams in [1, 3] {
        World::new(link, 2).with(|_, options| options.streams = streams).run(|context| {
            for len in [60_000, 300_000, 8 * MIB] {
                test(&context, len);
                assert_works(&context);
            }
        });
    }
}

fn a_receive_interrupted_midway_starts_again(link: Transport) {
    each_way_of_travelling(link, |context, len| {
        for (seed, limit) in limits().enumerate() {
            let (message, mut buffer) = (pattern(seed, len), vec![0u8; len]);
            context.barrier().unwrap();
            if context.rank() == 0 {
                context.send(&message, 1, 0).unwrap();
                continue;
            }
            let outcome = match seed % 2 {
                0 => context.with_timeout(limit).recv(&mut buffer, 0, 0).map(drop),
                _ => context.scope(|scope| {
                    scope.recv(&mut buffer, 0, 0).wait_for(limit).transpose().map(drop)
                }),
            };
            if was_interrupted(outcome) {
                buffer.fill(0);
                assert_receives(context, 0, 0, &message);
                assert_same(&buffer, &vec![0; len], "a buffer that was taken back");
            } else {
                assert_same(&buffer, &message, seed);
            }
        }
    });
}

fn a_send_interrupted_midway_never_delivers_later_changes(link: Transport) {
    each_way_of_travelling(link, |context, len| {
        for (seed, limit) in limits().enumerate() {
            let (mut data, mut interrupted) = (pattern(seed, len + seed), [false]);
            context.barrier().unwrap();
            if context.rank() == 0 {
                interrupted[0] = was_interrupted(match seed % 2 {
                    0 => context.with_timeout(limit).send(&data, 1, 0),
                    _ => context.scope(|scope| {
                        scope.send(&data, 1, 0).wait_for(limit).transpose().map(drop)
                    }),
                });
                data.fill(0);
                context.send(&[0u8; 0], 1, 0).unwrap();
                context.send(&interrupted, 1, 1).unwrap();
            } else {
                let seeds = drain(context, 0, len);
                context.recv(&mut interrupted, 0, 1).unwrap();
                assert!(
                    seeds == [seed] || seeds.is_empty() && interrupted[0],
                    "{seeds:?} for {seed}"
                );
            }
        }
    });
}
