//! Timeouts, aborts, panics and ranks that leave.

use std::time::{Duration, Instant};

use allfold::{DType, Error, ReduceOp, Reduction, Transport};

use crate::case::{Case, REDUCTIONS};
use crate::oracle::{Op, Values};
use crate::support::*;
use crate::world::{Latch, PATIENCE, World, threads};

on_both_links!(
    a_timeout_lists_the_ranks_that_never_entered,
    a_slow_rank_is_not_a_lost_one,
    every_rank_blames_the_one_that_left,
    a_rank_that_has_done_its_part_may_leave,
    receiving_from_any_fails_only_when_all_are_lost,
    abort_frees_every_blocked_call,
    close_reports_a_failure_that_no_call_has,
    a_function_that_panics_fails_the_call,
    one_groups_failure_spares_the_others,
    a_panicking_rank_leaves_quickly,
);

fn a_timeout_lists_the_ranks_that_never_entered(link: Transport) {
    let cases: [(usize, &[usize], &str); 3] = [
        (4, &[1, 3], "ranks 1, 3 have"),
        (2, &[0], "rank 0 has"),
        (9, &[0, 4, 5], "ranks 0, 4, 5 have"),
    ];
    for (size, absent, words) in cases {
        let entered = Latch::new(size);
        World::new(link, size).run_together(|context| {
            (0..40).for_each(|_| assert_works(context));
            let expected = format!("all_reduce #41 timed out after 500ms: {words} not entered it");
            entered.meet();
            if absent.contains(&context.rank()) {
                assert_eq!(poll_until(|| context.failure()).to_string(), expected);
                return assert_eq!(message(context.barrier()), expected);
            }
            let outcome = context
                .with_timeout(Duration::from_millis(500))
                .all_reduce(&mut [0], ReduceOp::Sum);
            assert!(
                matches!(&outcome, Err(Error::TimedOut { ranks, .. }) if ranks == absent),
                "{outcome:?}"
            );
            assert_eq!(message(outcome), expected);
        });
    }
}

fn a_slow_rank_is_not_a_lost_one(link: Transport) {
    let waited = Latch::new(2);
    World::new(link, 3).with(|_, options| options.peer_timeout = Duration::from_secs(1)).run(
        |context| {
            let context = context.with_timeout(Duration::MAX);
            assert_works(&context);
            if context.rank() == 1 {
                waited.wait();
            }
            let barrier = context.start((), |scope, ()| scope.barrier());
            if context.rank() != 1 {
                assert_eq!(barrier.wait_for(Duration::from_millis(1200)), None);
                waited.arrive();
            }
            assert_eq!(barrier.wait_for(PATIENCE), Some(Ok(())));
        },
    );
}

fn every_rank_blames_the_one_that_left(link: Transport) {
    for (leaver, connected, len) in
        [(0, true, 1), (2, true, MIB), (5, true, 1), (0, false, MIB), (3, false, 1)]
    {
        World::new(link, 6).run(|context| {
            if connected {
                assert_works(&context);
                // Nobody is still in that call when the next one fails.
                let _ = context.barrier();
            }
            if context.rank() != leaver {
                let outcome = context.all_reduce(&mut vec![0; len], ReduceOp::Sum);
                let Err(Error::PeerLost { peer, operation, .. }) = &outcome else {
                    panic!("{outcome:?}")
                };
                let blame = format!(
                    "{operation} failed: rank {leaver} ({}, pid {}) ",
                    peer.host,
                    std::process::id()
                );
                assert_says(outcome, &blame);
            }
        });
    }
}

fn a_rank_that_has_done_its_part_may_leave(link: Transport) {
    let gone = Latch::new(2);
    World::new(link, 3).run(|context| {
        if context.rank() == 0 {
            gone.wait();
        }
        let mut ranks = [9; 3];
        context.gather(&[context.rank() as u8], &mut ranks, 0).unwrap();
        if context.rank() == 0 {
            return assert_eq!(ranks, [0u8, 1, 2]);
        }
        drop(context);
        gone.arrive();
    });
}

fn receiving_from_any_fails_only_when_all_are_lost(link: Transport) {
    let noticed = Latch::new(1);
    World::new(link, 3).run(|context| match context.rank() {
        0 => {
            assert_says(context.recv(&mut [0], 1, 0), "recv failed: rank 1 (");
            assert_says(context.send(&[0], 1, 0), "send failed: rank 1 (");
            let receive = context.start([0], |scope, data| scope.recv_any(data, &[1, 2], 0));
            noticed.arrive();
            assert_eq!(receive.wait().unwrap().source, 2);
            assert!(matches!(context.recv_any(&mut [0], &[1, 2], 0), Err(Error::PeerLost { .. })));
        }
        1 => {}
        _ => {
            noticed.wait();
            context.send(&[0], 0, 0).unwrap();
        }
    });
}

fn abort_frees_every_blocked_call(link: Transport) {
    let calling = Latch::new(4 * 3);
    World::new(link, 5).run_together(|context| {
        let words = "failed: rank 4 aborted the group: out of disk";
        threads(3, |thread| {
            if context.rank() == 4 {
                calling.wait();
                let receive = context.start([0], |scope, data| scope.recv(data, 0, 0));
                receive.wait_for(BRIEF);
                context.abort("out of disk");
                return assert_says(receive.wait(), words);
            }
            calling.arrive();
            match thread {
                0 => assert_eq!(message(context.barrier()), format!("barrier #1 {words}")),
                1 => assert_eq!(message(context.recv(&mut [0], 4, 1)), format!("recv {words}")),
                _ => {
                    assert_eq!(message(context.send(&vec![0; MIB], 4, 2)), format!("send {words}"))
                }
            }
        });
        context.abort("too late");
        assert_says(context.barrier(), words);
        assert_says(context.send(&[0], context.rank(), 0), words);
    });
}

fn close_reports_a_failure_that_no_call_has(link: Transport) {
    let heard = Latch::new(1);
    World::new(link, 2).run(|context| {
        if context.rank() == 0 {
            context.abort("enough");
            context.barrier().unwrap_err();
            heard.wait();
            assert_eq!(context.close(), Ok(()));
        } else {
            poll_until(|| context.failure());
            heard.arrive();
            assert_eq!(message(context.close()), "close failed: rank 0 aborted the group: enough");
        }
    });
}

fn a_function_that_panics_fails_the_call(link: Transport) {
    World::new(link, 3).run_together(|world| {
        let mut groups = Vec::new();
        for (collective, len) in
            REDUCTIONS.concat().into_iter().flat_map(|it| [(it, 5), (it, 300_000)])
        {
            let group = world.subgroup(&[0, 1, 2]).unwrap();
            let case = Case {
                collective,
                values: Values { dtype: DType::I32, op: Op::Custom, size: 3, seed: 1 },
                len,
            };
            let panicking =
                Reduction::custom::<i32>(|_, _| std::panic::resume_unwind(Box::new("on purpose")));
            assert_says(
                case.run(&group, panicking).and_then(|()| group.barrier()),
                "its reduction function panicked",
            );
            groups.push(group);
        }
        assert_works(world);
        groups
    });
}

fn one_groups_failure_spares_the_others(link: Transport) {
    World::new(link, 4).run(|world| {
        let [aborted, differing, spared] = [(); 3].map(|()| world.subgroup(&[0, 1, 2, 3]).unwrap());
        let start = |group: &allfold::Context| {
            group.start(vec![1u32; MIB], |scope, data| scope.all_reduce(data, ReduceOp::Sum))
        };
        let healthy = start(&spared);
        if world.rank() == 3 {
            aborted.abort("on purpose");
        }
        assert_says(start(&aborted).wait(), "rank 3 aborted the group");
        assert_says(
            differing.all_reduce(&mut vec![0; MIB + world.rank()], ReduceOp::Sum),
            "call #1 differs",
        );
        healthy.wait().unwrap();
        assert!(healthy.into_buffers() == vec![4; MIB]);
        assert_eq!((world.failure(), spared.failure()), (None, None));
        assert_works(&world);
    });
}

fn a_panicking_rank_leaves_quickly(link: Transport) {
    let left = Latch::new(1);
    World::new(link, 2).run(|context| {
        if context.rank() == 1 {
            left.wait();
            return assert_says(context.barrier(), "rank 0");
        }
        let began = Instant::now();
        let unwound = std::panic::catch_unwind(std::panic::AssertUnwindSafe(move || {
            let _unmatched = context.start(vec![0; MIB], |scope, data| scope.send(data, 1, 0));
            std::panic::resume_unwind(Box::new("on purpose"))
        }));
        left.arrive();
        assert!(unwound.is_err() && began.elapsed() < PATIENCE / 3);
    });
}
