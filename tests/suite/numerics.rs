//! The bits of results, where rounding and special values decide them.

use allfold::{Context, DType, ReduceOp, Reduction, Transport, f16};

use crate::oracle::{Float, to_bytes};
use crate::support::{Guarded, assert_same, hash};
use crate::world::World;

on_both_links!(
    rounded_sums_are_alike_on_every_rank_and_run,
    integers_wrap_and_average_toward_zero,
    bools_from_raw_bytes_come_out_as_0_or_1,
    a_nan_wins_and_zeros_are_ordered,
    two_ranks_round_half_floats_correctly,
    averages_of_the_largest_values_are_finite,
);

fn all_reduced(context: &Context, dtype: DType, bytes: &[u8], op: impl Into<Reduction>) -> Vec<u8> {
    let mut data = Guarded::new(dtype, bytes);
    context.all_reduce(data.write(), op).unwrap();
    data.bytes().to_vec()
}

fn floats() -> impl Iterator<Item = (DType, Float)> {
    DType::ALL.iter().filter_map(|&dtype| Some((dtype, Float::of(dtype)?)))
}

fn rounded_sums_are_alike_on_every_rank_and_run(link: Transport) {
    for algorithm in [None, Some("doubling"), Some("circulant"), Some("ring"), Some("host_ring")] {
        let world = World::new(link, 6).with(|rank, options| {
            options.algorithm = algorithm.map(Into::into);
            options.host_id = (algorithm == Some("host_ring")).then(|| (rank % 3).to_string());
        });
        let results = |context: Context| {
            let mut results = Vec::new();
            for (dtype, float) in floats() {
                let value = |index| (hash(&[context.rank(), index]) as i64) as f64 / 2f64.powi(61);
                let period = to_bytes(dtype, (0..1009).map(|index| float.encode(value(index))));
                for (op, repeats) in [
                    (ReduceOp::Sum, 1),
                    (ReduceOp::Product, 1),
                    (ReduceOp::Average, 1),
                    (ReduceOp::Sum, 90),
                ] {
                    results.extend(all_reduced(&context, dtype, &period.repeat(repeats), op));
                }
            }
            results
        };
        let runs = [world.run(results), world.run(results)].concat();
        runs.iter().for_each(|results| assert_same(results, &runs[0], algorithm));
    }
}

fn integers_wrap_and_average_toward_zero(link: Transport) {
    World::new(link, 3).run(|context| {
        let mut sums = [i8::MAX, i8::MIN];
        context.all_reduce(&mut sums, ReduceOp::Sum).unwrap();
        assert_eq!(sums, [125, i8::MIN]);
        let mut products = [u64::MAX, 1 << 22];
        context.all_reduce(&mut products, ReduceOp::Product).unwrap();
        assert_eq!(products, [u64::MAX, 0]);
        let mut averages = [[-5i8, 5, 100], [0, 0, 100], [0, 0, 100]][context.rank()];
        context.all_reduce(&mut averages, ReduceOp::Average).unwrap();
        assert_eq!(averages, [-1, 1, 14]);
    });
}

fn bools_from_raw_bytes_come_out_as_0_or_1(link: Transport) {
    for (size, repeats) in [(1, 1), (2, 1), (3, 1), (3, 100_000)] {
        World::new(link, size).run(|context| {
            let (rank, last) = (context.rank(), size - 1);
            let raw = [0, 2 << rank, 255, if rank == 0 { 128 } else { 0 }].repeat(repeats);
            let expected = |fourth: bool| [0, 1, 1, fourth.into()].repeat(repeats);
            for (op, fourth) in [
                (ReduceOp::Sum, true),
                (ReduceOp::Max, true),
                (ReduceOp::Product, size == 1),
                (ReduceOp::Min, size == 1),
            ] {
                assert_same(
                    &all_reduced(&context, DType::Bool, &raw, op),
                    &expected(fourth),
                    (op, size),
                );
            }

            for attempt in ["a scan", "the same scan again"] {
                let mut data = Guarded::new(DType::Bool, &raw);
                context.scan(data.write(), ReduceOp::Max).unwrap();
                assert_same(data.bytes(), &expected(true), attempt);
            }

            let input = Guarded::new(DType::Bool, &raw);
            let mut gathered = vec![false; size * raw.len()];
            context.all_gather(input.read(), &mut gathered).unwrap();
            let mut output = Guarded::blank(DType::Bool, size * raw.len());
            context.all_gather(input.read(), output.write()).unwrap();
            assert_same(
                output.bytes(),
                &(0..size).flat_map(|from| expected(from == 0)).collect::<Vec<_>>(),
                "all_gather",
            );
            assert!(
                gathered.iter().zip(output.bytes()).all(|(&typed, &byte)| u8::from(typed) == byte)
            );
            assert_same(input.bytes(), &raw, "the input");

            let mut data = Guarded::new(DType::Bool, &raw);
            context.broadcast(data.write(), 0).unwrap();
            if rank != 0 {
                assert_same(data.bytes(), &expected(true), "broadcast");
            }

            let mut data = Guarded::blank(DType::Bool, raw.len());
            let exchange = context.scope(|scope| {
                let _ =
                    (scope.send(&raw, last - rank, 0), scope.recv(data.write(), last - rank, 0));
                scope.wait_all()
            });
            exchange.unwrap();
            assert_same(data.bytes(), &expected(rank == last), "recv");
        });
    }
}

fn a_nan_wins_and_zeros_are_ordered(link: Transport) {
    for size in [2, 5] {
        World::new(link, size).run(|context| {
            for (dtype, float) in floats() {
                let quiet_nan = match dtype.size() {
                    1 => 0x7f,
                    _ => float.infinity() | float.infinity() >> 1,
                };
                // In each triple, one rank has a NaN with a sign and a payload, then −0, then +0.
                let triple = |odd_one| match odd_one == context.rank() {
                    true => [u64::MAX, float.sign(), 0],
                    false => [float.encode(1.0), 0, float.sign()],
                };
                let given = to_bytes(dtype, (0..size).flat_map(triple)).repeat(11);
                for (op, zero) in [(ReduceOp::Min, float.sign()), (ReduceOp::Max, 0)] {
                    let expected = to_bytes(dtype, [quiet_nan, zero, zero]).repeat(11 * size);
                    assert_same(&all_reduced(&context, dtype, &given, op), &expected, (dtype, op));
                }
            }
        });
    }
}

fn two_ranks_round_half_floats_correctly(link: Transport) {
    World::new(link, 2).run(|context| {
        for (dtype, float) in floats().filter(|(dtype, _)| dtype.size() == 2) {
            // Every finite magnitude meets a random one, and one near its own.
            let pairs = (0..float.infinity()).flat_map(|bits| {
                let random = hash(&[bits as usize]);
                [random % float.infinity(), bits ^ random >> 59]
                    .map(|other| [bits, other | random & float.sign()])
            });
            let given = to_bytes(dtype, pairs.clone().map(|pair| pair[context.rank()]));
            for op in [ReduceOp::Sum, ReduceOp::Product] {
                let rounded = pairs.clone().map(|pair| {
                    let [left, right] = pair.map(|bits| float.decode(bits));
                    let bits =
                        float.encode(if op == ReduceOp::Sum { left + right } else { left * right });
                    bits & float.sign() | (bits & !float.sign()).min(float.infinity())
                });
                assert_same(
                    &all_reduced(&context, dtype, &given, op),
                    &to_bytes(dtype, rounded),
                    (dtype, op),
                );
            }
        }
    });
}

fn averages_of_the_largest_values_are_finite(link: Transport) {
    for size in [2, 3, 8] {
        World::new(link, size).run(|context| {
            let mut value = [f16::from_f32(40_000.0)];
            context.all_reduce(&mut value, ReduceOp::Average).unwrap();
            assert_eq!(value[0].to_f32(), 40_000.0);
            for (dtype, largest) in
                [(DType::F16, 65_504.0), (DType::F8E4M3, 448.0), (DType::F8E5M2, 57_344.0)]
            {
                let pair = to_bytes(
                    dtype,
                    [largest, -largest].map(|value| Float::of(dtype).unwrap().encode(value)),
                );
                for repeats in [1, 10_000] {
                    let (block, whole) = (pair.repeat(repeats), pair.repeat(repeats * size));
                    assert_same(
                        &all_reduced(&context, dtype, &whole, ReduceOp::Average),
                        &whole,
                        dtype,
                    );
                    let (mut data, mut output) =
                        (Guarded::new(dtype, &whole), Guarded::blank(dtype, 2 * repeats));
                    context.reduce_scatter(data.read(), output.write(), ReduceOp::Average).unwrap();
                    assert_same(output.bytes(), &block, dtype);
                    context.reduce(data.write(), ReduceOp::Average, 1).unwrap();
                    assert_same(data.bytes(), &whole, dtype);
                }
            }
        });
    }
}
