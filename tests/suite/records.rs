//! Custom reductions over records, and those that do not commute.

use allfold::{Context, Error, Precision, ReduceOp, Reduction, Transport};

use crate::collectives::{ALGORITHMS, forcing};
use crate::support::*;
use crate::world::World;

on_both_links!(
    every_algorithm_keeps_records_whole,
    operands_that_do_not_commute_keep_the_order_of_ranks,
    a_record_may_be_longer_than_a_segment,
    partial_records_are_refused,
    ranks_that_disagree_on_records_are_told,
    scalars_and_usize_are_buffers,
);

type Combine = fn(&mut [u32], &[u32]);

/// The record with the least key, which is its last element.
fn least(left: &mut [u32], right: &[u32]) {
    if right.last() < left.last() {
        left.copy_from_slice(right);
    }
}

/// Composes maps `x → a·x + b`, which does not commute.
fn compose(left: &mut [u32], right: &[u32]) {
    left[0] = left[0].wrapping_mul(right[0]);
    left[1] = left[1].wrapping_mul(right[0]).wrapping_add(right[1]);
}

fn by_records(len: usize, combine: Combine) -> Reduction {
    let function = move |left: &mut [u32], right: &[u32]| {
        assert!(left.len().is_multiple_of(len));
        left.chunks_mut(len).zip(right.chunks(len)).for_each(|(left, right)| combine(left, right));
    };
    Reduction::custom(function).with_record_len(len)
}

/// Makes every reducing call on `records` records of `len` elements a rank.
fn check(context: &Context, op: &Reduction, (len, combine): (usize, Combine), records: usize) {
    let (rank, size) = (context.rank(), context.size());
    let block = len * records;
    // No two ranks have the same key.
    let of = |rank| -> Vec<_> {
        (0..block * size)
            .map(|at| hash(&[rank, at]) as u32 & !30 | 1 | (rank as u32) << 1)
            .collect()
    };
    let mut prefixes = vec![of(0)];
    for other in 1..size {
        let mut next = prefixes[other - 1].clone();
        next.chunks_mut(len)
            .zip(of(other).chunks(len))
            .for_each(|(left, right)| combine(left, right));
        prefixes.push(next);
    }
    let (own, total) = (of(rank), &prefixes[size - 1]);
    let after = |call: &dyn Fn(&mut [u32]) -> allfold::Result<()>| {
        let mut data = own.clone();
        call(&mut data).unwrap();
        data
    };
    let what = format!("{records} records of {len} on rank {rank} of {size}");
    assert!(after(&|data| context.all_reduce(data, op)) == *total, "all_reduce, {what}");
    assert!(
        after(&|data| context.all_reduce_into(&own, data, op)) == *total,
        "all_reduce_into, {what}"
    );
    assert!(
        after(&|data| context.all_reduce_many(data.chunks_mut(block), op)) == *total,
        "all_reduce_many, {what}"
    );
    let reduced = after(&|data| context.reduce(data, op, size / 2));
    assert!(reduced == *if rank == size / 2 { total } else { &own }, "reduce, {what}");
    let scattered = after(&|data| context.reduce_scatter(&own, &mut data[..block], op));
    assert!(scattered[..block] == total[rank * block..][..block], "reduce_scatter, {what}");
    let mut counts = vec![0; size];
    counts[0] += len;
    counts[size - 1] += block * size - len;
    let (start, count) = (counts[..rank].iter().sum(), counts[rank]);
    let scattered =
        after(&|data| context.reduce_scatter_uneven(&own, &counts, &mut data[..count], op));
    assert!(scattered[..count] == total[start..][..count], "reduce_scatter_uneven, {what}");
    assert!(after(&|data| context.scan(data, op)) == prefixes[rank], "scan, {what}");
    assert!(
        after(&|data| context.exclusive_scan(data, op)) == prefixes[rank.saturating_sub(1)],
        "exclusive_scan, {what}"
    );
}

fn every_algorithm_keeps_records_whole(link: Transport) {
    for (algorithm, _) in ALGORITHMS {
        forcing(link, 5, algorithm)
            .run_together(|context| check(context, &by_records(3, least), (3, least), 101));
    }
    for size in [1, 2, 3] {
        World::new(link, size).run_together(|context| {
            for (len, records) in [(2, 1), (2, 10_001), (7, 20_001)] {
                check(context, &by_records(len, least), (len, least), records);
            }
            check(
                &context.with_precision(Precision::Reproducible),
                &by_records(3, least),
                (3, least),
                1001,
            );
        });
    }
}

fn operands_that_do_not_commute_keep_the_order_of_ranks(link: Transport) {
    let op = by_records(2, compose).non_commutative();
    let hosts =
        World::new(link, 5).with(|rank, it| it.host_id = Some(format!("host {}", rank % 2)));
    let forced = ["chain", "doubling", "ring"].map(|algorithm| forcing(link, 6, algorithm));
    for world in [2, 4].map(|size| World::new(link, size)).into_iter().chain(forced).chain([hosts])
    {
        world.run_together(|context| {
            [1, 5001].map(|records| check(context, &op, (2, compose), records))
        });
    }
}

fn a_record_may_be_longer_than_a_segment(link: Transport) {
    World::new(link, 3).run_together(|context| {
        for len in [1001, 30_001, 200_001] {
            check(context, &by_records(len, least), (len, least), 1);
        }
    });
}

fn partial_records_are_refused(link: Transport) {
    World::new(link, 2).run_together(|context| {
        let (pairs, words) = (
            by_records(2, least),
            "3 elements are not a whole number of records, which have 2 each",
        );
        assert_says(context.all_reduce(&mut [0u32; 3], &pairs), words);
        assert_says(context.reduce_scatter(&[0u32; 6], &mut [0u32; 3], &pairs), words);
        assert_says(
            context.reduce_scatter_uneven(&[0u32; 6], &[3, 3], &mut [0u32; 3], &pairs),
            words,
        );
        assert_says(context.all_reduce_many(&mut [[0u32; 3]; 2], &pairs), words);
        for len in [0, 1 << 20, usize::MAX] {
            assert_says(
                context.all_reduce(&mut [0u32; 0], by_records(len, least)),
                "from 1 to 1048575 elements",
            );
        }
        assert_works(context);
    });
}

fn ranks_that_disagree_on_records_are_told(link: Transport) {
    for (other, words) in [
        (by_records(3, least), "all_reduce(6 x u32, custom function, records of 3)"),
        (
            by_records(2, least).non_commutative(),
            "all_reduce(6 x u32, non-commutative function, records of 2)",
        ),
    ] {
        World::new(link, 2).run_together(|context| {
            let op = if context.rank() == 0 { by_records(2, least) } else { other.clone() };
            let outcome = context.all_reduce(&mut [0u32; 6], op);
            assert!(
                matches!(&outcome, Err(error @ Error::Mismatch { .. }) if error.ranks() == [0, 1])
            );
            assert_says(outcome, words);
        });
    }
}

fn scalars_and_usize_are_buffers(link: Transport) {
    let world =
        World::new(link, 3).with(|rank, it| it.host_id = Some(["b", "a", "b"][rank].into()));
    world.run_together(|context| {
        let (mut samples, mut lowest, mut all) =
            (usize::MAX / 4, -(context.rank() as isize), [9usize; 3]);
        context.all_reduce(&mut samples, ReduceOp::Sum).unwrap();
        context.all_reduce(&mut lowest, ReduceOp::Min).unwrap();
        context.all_gather(&context.rank(), &mut all).unwrap();
        assert_eq!((samples, lowest, all), (usize::MAX / 4 * 3, -2, [0, 1, 2]));
        assert_eq!(context.hosts(), [0, 1, 0]);
    });
}
