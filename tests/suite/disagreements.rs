//! Ranks that make different calls at the same point.

use allfold::{Context, Error, ReduceOp, Reduction, Result, Transport};

use crate::support::*;
use crate::world::{World, threads};

on_both_links!(
    the_error_shows_both_calls,
    every_kind_reaches_every_rank,
    no_rank_returns_mixed_data,
    a_rank_that_has_finished_hears_at_its_next_call,
);

fn the_error_shows_both_calls(link: Transport) {
    World::new(link, 2).run_together(|context| {
        (0..40).for_each(|_| assert_works(context));
        let outcome = match context.rank() {
            0 => context.all_reduce(&mut [0f32; 1024], ReduceOp::Sum),
            _ => context.all_reduce(&mut [0i32; 1024], ReduceOp::Sum),
        };
        assert_eq!(
            message(outcome),
            "call #41 differs: rank 0 called all_reduce(1024 x f32, sum), rank 1 called all_reduce(1024 x i32, sum)"
        );
    });
}

/// Makes the usual call, or the odd one.
type Call = fn(&Context, bool) -> Result<()>;

fn either<T>(odd: bool, usual: T, other: T) -> T {
    if odd { other } else { usual }
}

fn sum(context: &Context, len: usize) -> Result<()> {
    context.all_reduce(&mut vec![1u8; len], ReduceOp::Sum)
}

/// For four ranks, of which rank 2 is the odd one: what the error shows of each side, and the call.
const DISAGREEMENTS: &[([&str; 2], Call)] = &[
    (["all_reduce(8", "barrier()"], |c, odd| if odd { c.barrier() } else { sum(c, 8) }),
    (
        ["all_reduce(8", "broadcast(8"],
        |c, odd| if odd { c.broadcast(&mut [0u8; 8], 0) } else { sum(c, 8) },
    ),
    (
        ["all_reduce(8", "split()"],
        |c, odd| if odd { c.split(None, 0).map(drop) } else { sum(c, 8) },
    ),
    (
        ["x u8", "x i8"],
        |c, odd| if odd { c.all_reduce(&mut [0i8; 8], ReduceOp::Sum) } else { sum(c, 8) },
    ),
    (["sum)", "max)"], |c, odd| c.all_reduce(&mut [0], either(odd, ReduceOp::Sum, ReduceOp::Max))),
    ([", sum)", "premultiplied sum)"], |c, odd| {
        c.all_reduce(
            &mut [0f32],
            either(odd, ReduceOp::Sum.into(), Reduction::premultiplied_sum(1.0)),
        )
    }),
    (["(8 x", "(9 x"], |c, odd| sum(c, either(odd, 8, 9))),
    (["(8 x", "(0 x"], |c, odd| sum(c, either(odd, 8, 0))),
    (["(0 x", "(8 x"], |c, odd| sum(c, either(odd, 0, 8))),
    // These sizes pick different algorithms.
    (["(8 x", "(4194304 x"], |c, odd| sum(c, either(odd, 8, 4 * MIB))),
    (["(4194304 x", "(8 x"], |c, odd| sum(c, either(odd, 4 * MIB, 8))),
    (["(4194304 x", "(4194305 x"], |c, odd| sum(c, either(odd, 4 * MIB, 4 * MIB + 1))),
    // Two ranks think that they are the root, or none does.
    (["root 0", "root 2"], |c, odd| c.broadcast(&mut [0], either(odd, 0, 2))),
    (["root 0", "root 2"], |c, odd| c.broadcast(&mut vec![0; MIB], either(odd, 0, 2))),
    (["root 2", "root 0"], |c, odd| c.broadcast(&mut [0], either(odd, 2, 0))),
    (["root 0", "root 2"], |c, odd| c.reduce(&mut [0], ReduceOp::Sum, either(odd, 0, 2))),
    (["root 2", "root 0"], |c, odd| c.gather(&[0], &mut [0; 4], either(odd, 2, 0))),
    (["root 0", "root 2"], |c, odd| c.scatter(&[0; 4], &mut [0], either(odd, 0, 2))),
    (["root 0", "root 2"], |c, odd| c.broadcast_bytes(&mut vec![0], either(odd, 0, 2))),
    (["called scan(", "exclusive_scan("], |c, odd| {
        if odd {
            c.exclusive_scan(&mut [0], ReduceOp::Sum)
        } else {
            c.scan(&mut [0], ReduceOp::Sum)
        }
    }),
    // Split sizes, with equal totals.
    (["all_gather_uneven(6", "digest"], |c, odd| {
        let counts = either(odd, [1, 2, 1, 2], [2, 1, 1, 2]);
        c.all_gather_uneven(&vec![0; counts[c.rank()]], &mut [0; 6], &counts)
    }),
    (["reduce_scatter_uneven(6", "digest"], |c, odd| {
        let counts = either(odd, [1, 2, 1, 2], [2, 1, 1, 2]);
        c.reduce_scatter_uneven(&[0; 6], &counts, &mut vec![0; counts[c.rank()]], ReduceOp::Sum)
    }),
    (["all_reduce_many(3", "digest"], |c, odd| {
        c.all_reduce_many(
            [&mut vec![0; either(odd, 1, 2)], &mut vec![0; either(odd, 2, 1)]],
            ReduceOp::Sum,
        )
    }),
    (["send 0 bytes", "receive 4 bytes"], |c, odd| {
        c.gather_uneven(&vec![0; either(odd, 1, 0)], &mut [0; 4], &[1; 4], 0)
    }),
    (["send 4 bytes", "receive 8 bytes"], |c, odd| {
        c.scatter_uneven(&[0; 4], &[1; 4], &mut vec![0; either(odd, 1, 2)], 0)
    }),
    (["send 4194304 bytes", "receive 4 bytes"], |c, odd| {
        let counts = either(odd, [1; 4], [MIB, 1, 1, 1]);
        c.all_to_all_uneven(&vec![0; counts.iter().sum()], &counts, &mut [0; 4], &[1; 4])
    }),
];

fn every_kind_reaches_every_rank(link: Transport) {
    for (shown, call) in DISAGREEMENTS {
        World::new(link, 4).run_together(|context| {
            let outcome = call(context, context.rank() == 2).and_then(|()| context.barrier());
            assert!(matches!(&outcome, Err(Error::Mismatch { sequence: 1, ranks, .. }) if ranks.contains(&2)), "{shown:?}: {outcome:?}");
            shown.iter().for_each(|words| assert_says(outcome.clone(), words));
            assert_says(context.barrier(), "call #1 differs");
        });
    }
}

fn no_rank_returns_mixed_data(link: Transport) {
    World::new(link, 6).run_together(|world| {
        let groups: Vec<_> = (0..6).map(|_| world.subgroup(&[0, 1, 2, 3, 4, 5]).unwrap()).collect();
        threads(6, |odd| {
            let (op, mut data) =
                (either(world.rank() == odd, ReduceOp::Sum, ReduceOp::Max), [1; 100]);
            // Ranks before the odd one need nothing of it, and may finish.
            match groups[odd].scan(&mut data, op) {
                Ok(()) => assert!(
                    (world.rank() < odd || world.rank() == 0)
                        && data == [world.rank() as i32 + 1; 100]
                ),
                outcome => assert_says(outcome, "call #1 differs"),
            }
            assert_says(groups[odd].barrier(), "call #1 differs");
        });
        groups
    });
}

fn a_rank_that_has_finished_hears_at_its_next_call(link: Transport) {
    World::new(link, 2).run_together(|context| {
        assert_works(context);
        // Each is the root, so neither waits.
        let outcome = context.broadcast(&mut [0], context.rank()).and_then(|()| context.barrier());
        assert_eq!(
            message(outcome),
            "call #2 differs: rank 0 called broadcast(1 x i32, root 0), rank 1 called broadcast(1 x i32, root 1)"
        );
    });
}
