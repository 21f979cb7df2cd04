//! `reproducible` against a serial loop, and the `-wire` precisions against their error bounds.

use allfold::{Context, DType, Precision, ReduceOp, Reduction, Transport, bf16};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::oracle::{Float, to_bytes};
use crate::support::{Guarded, assert_same, assert_says, hash, message, pick};
use crate::world::World;

on_both_links!(
    a_reproducible_sum_is_rounded_once,
    a_reproducible_function_sees_the_ranks_in_order,
    new_groups_keep_the_precision,
    the_precision_is_part_of_the_call,
);

/// Elements repeat with this period. It is prime, so no block or segment is a multiple of it.
const PERIOD: usize = 251;

/// A world of any layout, and a count that may take several segments.
#[derive(Debug, Clone, Copy)]
struct Job {
    link: Transport,
    size: usize,
    hosts: usize,
    count: usize,
    seed: usize,
}

fn jobs() -> impl Strategy<Value = Job> {
    let link = prop_oneof![Just(Transport::Tcp), Just(Transport::Auto)];
    let count = prop_oneof![3 => 0..12usize, 3 => 12..3000usize, 1 => 150_000..400_000usize];
    (link, 1..=9usize, 1..=4usize, count, any::<u32>()).prop_map(
        |(link, size, hosts, count, seed)| Job { link, size, hosts, count, seed: seed as usize },
    )
}

impl Job {
    fn world(self, precision: Precision) -> World {
        World::new(self.link, self.size).with(|rank, options| {
            options.host_id = Some((rank % self.hosts).to_string());
            options.precision = precision;
        })
    }

    /// Of either sign and many magnitudes about 1, so that every order of adding gives other bits.
    fn value(self, rank: usize, index: usize) -> f64 {
        let bits = hash(&[self.seed, rank, index % PERIOD]);
        (bits as i64) as f64 / 2f64.powi(62 + (bits % 4) as i32)
    }

    /// Each rank's share of a reduce-scatter, some of them empty.
    fn shares(self) -> Vec<usize> {
        let mut left = self.count;
        let share = |rank| {
            let len = if rank + 1 == self.size {
                left
            } else {
                left / pick(&[1, 2, 3, usize::MAX], &[self.seed, rank])
            };
            left -= len;
            len
        };
        (0..self.size).map(share).collect()
    }

    /// What each form of reduction gives this rank of the result, with the index that it starts at.
    fn results(self, context: &Context, input: &Guarded, op: &Reduction) -> Vec<(usize, Vec<u8>)> {
        let (rank, dtype, shares) = (context.rank(), input.read().dtype(), self.shares());
        let blank = |count| Guarded::blank(dtype, count);
        let (mut all, mut own) = (blank(self.count), blank(shares[rank]));
        context.all_reduce_into(input.read(), all.write(), op).unwrap();
        context.reduce_scatter_uneven(input.read(), &shares, own.write(), op).unwrap();
        let mut results =
            vec![(0, all.bytes().to_vec()), (shares[..rank].iter().sum(), own.bytes().to_vec())];

        let (mut rooted, root) = (Guarded::new(dtype, input.bytes()), self.seed % self.size);
        context.reduce(rooted.write(), op, root).unwrap();
        results.extend((rank == root).then(|| (0, rooted.bytes().to_vec())));

        let mut bytes = input.bytes();
        let mut cut =
            |&len: &usize| Guarded::new(dtype, bytes.split_off(..len * dtype.size()).unwrap());
        let mut buckets: Vec<_> = shares.iter().map(&mut cut).collect();
        context.all_reduce_many(buckets.iter_mut().map(Guarded::write), op).unwrap();
        results.push((0, buckets.iter().flat_map(Guarded::bytes).copied().collect()));
        results
    }
}

/// The definition of a reproducible reduction. A sum, product or quotient of two `f32`s is the
/// same whether it is computed in `f32`, or in `f64` and then rounded.
fn serial_loop(dtype: DType, op: ReduceOp, terms: &[f64]) -> f64 {
    let round = |wide: f64| if dtype.size() < 4 { f64::from(wide as f32) } else { wide };
    let step =
        |sum: f64, term: &f64| round(if op == ReduceOp::Product { sum * term } else { sum + term });
    let sum = terms[1..].iter().fold(terms[0], step);
    if op == ReduceOp::Average { round(sum / terms.len() as f64) } else { sum }
}

fn tiled(period: &[u8], dtype: DType, first: usize, bytes: usize) -> Vec<u8> {
    let start = first % PERIOD * dtype.size();
    period.repeat(2 + bytes / period.len())[start..start + bytes].to_vec()
}

/// Checks every float type and form of reduction against the serial loop, in a world of the caller's.
pub fn check_reproducible(context: &Context, count: usize, seed: usize) {
    let job = Job { link: Transport::Auto, size: context.size(), hosts: 1, count, seed };
    for (dtype, float) in DType::ALL.iter().filter_map(|&it| Some((it, Float::of(it)?))) {
        let element = |rank, index| float.encode(job.value(rank, index));
        let period = to_bytes(dtype, (0..PERIOD).map(|index| element(context.rank(), index)));
        let input = Guarded::new(dtype, &tiled(&period, dtype, 0, job.count * dtype.size()));
        let check = |reduction: Reduction, op, factor: fn(usize) -> f64| {
            let result = |index| {
                let term = |rank| factor(rank) * float.decode(element(rank, index));
                let terms: Vec<_> = (0..job.size).map(term).collect();
                float.encode(serial_loop(dtype, op, &terms))
            };
            let period = to_bytes(dtype, (0..PERIOD).map(result));
            for (first, got) in job.results(context, &input, &reduction) {
                assert_same(&got, &tiled(&period, dtype, first, got.len()), (dtype, &reduction));
            }
        };
        let ops = [ReduceOp::Sum, ReduceOp::Average, ReduceOp::Product];
        let op = pick(&ops, &[job.seed, dtype as usize]);
        check(op.into(), op, |_| 1.0);
        if job.count < 3000 {
            let factor = |rank| [0.75, -1.5, 3.0][rank % 3];
            check(Reduction::premultiplied_sum(factor(context.rank())), ReduceOp::Sum, factor);
        }
    }
}

fn check_narrowed(job: Job, algorithm: &str) {
    // How often a term can be rounded on its way: at each hop, and once more as the result.
    let hops = match algorithm {
        "doubling" | "circulant" | "binomial" => job.size.next_power_of_two().ilog2() as usize,
        "direct" => 1,
        _ => job.size - 1,
    };
    let roundings = hops + 1;
    let world = job
        .world(Precision::Bf16Wire)
        .with(|_, options| options.algorithm = Some(algorithm.into()));
    let sums = world.run_together(|context| {
        let element = |rank, index| job.value(rank, index) as f32;
        let period = to_bytes(
            DType::F32,
            (0..PERIOD).map(|index| element(context.rank(), index).to_bits().into()),
        );
        let input = Guarded::new(DType::F32, &tiled(&period, DType::F32, 0, job.count * 4));
        let op = pick(&[ReduceOp::Sum, ReduceOp::Average], &[job.seed]);
        let scale = if op == ReduceOp::Average { job.size as f64 } else { 1.0 };
        let exact_and_bound = |index| {
            let terms = (0..job.size).map(|rank| f64::from(element(rank, index)) / scale);
            (
                terms.clone().sum::<f64>(),
                roundings as f64 / 256.0 * terms.map(f64::abs).sum::<f64>(),
            )
        };
        let expected: Vec<_> = (0..PERIOD).map(exact_and_bound).collect();
        let mut results = job.results(context, &input, &op.into());
        for (first, got) in &results {
            for (index, bytes) in got.as_chunks().0.iter().enumerate() {
                let (got, (exact, bound)) =
                    (f32::from_le_bytes(*bytes), expected[(first + index) % PERIOD]);
                assert!((f64::from(got) - exact).abs() <= bound, "{got} for {exact} at {index}");
            }
        }
        results.swap_remove(0).1
    });
    sums.iter().for_each(|sum| assert_same(sum, &sums[0], "the ranks' sums"));
}

fn check_quantised(job: Job, dtype: DType) {
    let float = Float::of(dtype).unwrap();
    let op = pick(&[ReduceOp::Sum, ReduceOp::Average], &[job.seed]);
    let divisor = if op == ReduceOp::Average { job.size as f64 } else { 1.0 };
    let element = |rank, index| float.encode(job.value(rank, index));
    let term = |rank, index| float.decode(element(rank, index)) / divisor;
    let exact = |index| (0..job.size).map(|rank| term(rank, index)).sum::<f64>();
    let half_step = |of: &dyn Fn(usize) -> f64| {
        (0..PERIOD).map(|index| of(index).abs()).fold(0.0, f64::max) / 254.0
    };
    // Half a step for each rank's term, half a step for their sum, and the roundings of `f32`.
    let terms: f64 = (0..job.size).map(|rank| half_step(&|index| term(rank, index))).sum();
    let bound = 1.01 * (terms + half_step(&exact));
    let last_rounding = if dtype == DType::BF16 { 1.0 / 256.0 } else { 0.0 };
    let expected: Vec<_> = (0..PERIOD).map(exact).collect();

    let sums = job.world(Precision::Int8Wire).run_together(|context| {
        let period = to_bytes(dtype, (0..PERIOD).map(|index| element(context.rank(), index)));
        let input = Guarded::new(dtype, &tiled(&period, dtype, 0, job.count * dtype.size()));
        let mut results = job.results(context, &input, &op.into());
        // With one host over shared memory nothing is quantised, and `bf16` rounds at every step.
        let is_quantised = job.hosts.min(job.size) > 1 || job.link == Transport::Tcp;
        for (first, got) in results.iter().filter(|_| is_quantised || dtype == DType::F32) {
            for (index, bytes) in got.chunks(dtype.size()).enumerate() {
                let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
                let (got, exact) = (float.decode(bits), expected[(first + index) % PERIOD]);
                let allowed = bound + last_rounding * got.abs();
                assert!((got - exact).abs() <= allowed, "{got} for {exact} at {index}");
            }
        }
        results.swap_remove(0).1
    });
    sums.iter().for_each(|sum| assert_same(sum, &sums[0], "the ranks' sums"));
}

proptest! {
    #![proptest_config(Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(10),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    })]

    #[test]
    fn reproducible_equals_the_serial_loop(job in jobs()) {
        let world = job.world(Precision::Reproducible);
        world.run_together(|context| check_reproducible(context, job.count, job.seed));
    }

    #[test]
    fn bf16_wire_is_within_its_bound_and_alike_on_every_rank(job in jobs()) {
        let algorithms = ["doubling", "circulant", "ring", "binomial", "host_doubling", "host_ring",
            "direct", "one_shot", "host_direct", "host_one_shot"];
        check_narrowed(job, pick(&algorithms, &[job.seed]));
    }

    #[test]
    fn int8_wire_is_within_its_bound_and_alike_on_every_rank(job in jobs()) {
        check_quantised(job, pick(&[DType::F32, DType::BF16], &[job.seed, 1]));
    }
}

fn a_reproducible_sum_is_rounded_once(link: Transport) {
    World::new(link, 4).run_together(|context| {
        // Added in `f32` from the first rank on, the ones are lost and the large values overflow.
        let terms =
            [[16_777_216.0, f32::MAX], [1.0, f32::MAX], [1.0, f32::MIN], [0.0, f32::MIN / 2.0]];
        let mut sum = terms[context.rank()];
        context
            .with_precision(Precision::Reproducible)
            .all_reduce(&mut sum, ReduceOp::Sum)
            .unwrap();
        assert_eq!(sum, [16_777_218.0, f32::MAX / 2.0]);
    });
}

fn a_reproducible_function_sees_the_ranks_in_order(link: Transport) {
    let append = Reduction::custom::<u64>(|left, right| {
        left.iter_mut().zip(right).for_each(|(left, digit)| *left = *left * 10 + digit)
    });
    World::new(link, 5).run_together(|context| {
        let mut digits = [context.rank() as u64 + 1; 7];
        context.with_precision(Precision::Reproducible).all_reduce(&mut digits, &append).unwrap();
        assert_eq!(digits, [12345; 7]);
    });
}

fn new_groups_keep_the_precision(link: Transport) {
    World::new(link, 2).run_together(|context| {
        let exact = context.with_precision(Precision::Reproducible);
        let split = exact.split(Some(0), 0).unwrap().unwrap();
        assert_eq!(
            (context.precision(), split.precision()),
            (Precision::Fast, Precision::Reproducible)
        );
    });
}

fn the_precision_is_part_of_the_call(link: Transport) {
    for odd in [Precision::Reproducible, Precision::Bf16Wire, Precision::Int8Wire] {
        World::new(link, 2).run_together(|context| {
            let context = context.with_precision([Precision::Fast, odd][context.rank()]);
            assert_eq!(
                message(context.all_reduce(&mut [0f32; 8], ReduceOp::Sum)),
                format!(
                    "call #1 differs: rank 0 called all_reduce(8 x f32, sum), \
                     rank 1 called all_reduce(8 x f32, sum, {odd})"
                )
            );
        });
    }
}

#[test]
fn a_precision_parses_as_people_type_it() {
    for text in ["bf16-wire", " BF16_Wire ", "bfloat16 wire"] {
        assert_eq!(text.parse(), Ok(Precision::Bf16Wire));
    }
    assert_eq!("Int8_Wire".parse(), Ok(Precision::Int8Wire));
    assert_says("exact".parse::<Precision>(), "one of fast, reproducible, bf16-wire, int8-wire");
}

fn narrowed(link: Transport, size: usize) -> World {
    World::new(link, size).with(|_, options| options.precision = Precision::Bf16Wire)
}

#[test]
fn special_values_survive_the_wire_and_finite_ones_stay_finite() {
    let faint_nan = f32::from_bits(f32::INFINITY.to_bits() + 1);
    for repeats in [1, 100_000] {
        narrowed(Transport::Tcp, 3).run_together(|context| {
            let special = [faint_nan, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN];
            let mut sums = if context.rank() == 1 { special } else { [0.0; 5] }.repeat(repeats);
            context.all_reduce(&mut sums, ReduceOp::Sum).unwrap();
            let largest = f32::from_bits(0x7f7f_0000);
            for sums in sums.chunks(5) {
                assert!(sums[0].is_nan());
                assert_eq!(sums[1..], [f32::INFINITY, f32::NEG_INFINITY, largest, -largest]);
            }
        });
    }
}

#[test]
fn only_sums_of_f32_over_tcp_are_narrowed() {
    const FINE: f32 = 1.0 + f32::EPSILON;
    narrowed(Transport::Auto, 2).run_together(|context| {
        let mut sum = [FINE];
        context.all_reduce(&mut sum, ReduceOp::Sum).unwrap();
        assert_eq!(sum, [2.0 * FINE]);
    });
    narrowed(Transport::Tcp, 2).run_together(|context| {
        let (mut largest, mut prefix, mut moved, mut wide) =
            ([FINE], [FINE], [FINE], [f64::from(FINE)]);
        context.all_reduce(&mut largest, ReduceOp::Max).unwrap();
        context.scan(&mut prefix, ReduceOp::Sum).unwrap();
        context.broadcast(&mut moved, 0).unwrap();
        context.all_reduce(&mut wide, ReduceOp::Sum).unwrap();
        assert_eq!(
            [largest, moved, prefix],
            [[FINE], [FINE], [FINE * (context.rank() + 1) as f32]]
        );
        assert_eq!(wide, [2.0 * f64::from(FINE)]);

        let sent = || context.traffic()[1 - context.rank()].sent as usize;
        let (mut sums, before) = (vec![FINE; 1 << 20], sent());
        context.all_reduce(&mut sums, ReduceOp::Sum).unwrap();
        assert!(sums.iter().all(|&sum| sum == 2.0));
        let bytes_an_element = (sent() - before) as f64 / sums.len() as f64;
        assert!((2.0..2.01).contains(&bytes_an_element), "{bytes_an_element}");
    });
}

fn quantised(link: Transport, size: usize) -> World {
    World::new(link, size).with(|_, options| options.precision = Precision::Int8Wire)
}

#[test]
fn special_values_survive_quantising_and_harm_no_other_element() {
    let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    for count in [3000, 1_000_000] {
        quantised(Transport::Tcp, 3).run_together(|context| {
            let mut sums = vec![1.0; count];
            let places = |rank| (rank * 10..count - 3).step_by(997);
            places(context.rank()).for_each(|at| sums[at..at + 3].copy_from_slice(&special));
            context.all_reduce(&mut sums, ReduceOp::Sum).unwrap();
            for at in (0..3).flat_map(places) {
                assert!(sums[at].is_nan());
                assert_eq!(sums[at + 1..at + 3], special[1..]);
                sums[at..at + 3].fill(3.0);
            }
            assert!(sums.iter().all(|&sum| sum == 3.0));
        });
    }
}

#[test]
fn a_huge_value_stays_finite_and_coarsens_only_its_own_block() {
    quantised(Transport::Tcp, 3).run_together(|context| {
        let mut sums = vec![1e-30; 3000];
        sums[700] = if context.rank() == 1 { f32::MAX } else { 0.0 };
        context.all_reduce(&mut sums, ReduceOp::Sum).unwrap();
        assert_eq!(sums[700], f32::MAX);
        let mut others = sums[..700 - 63].iter().chain(&sums[700 + 64..]);
        assert!(others.all(|&sum| sum == 1e-30 + 1e-30 + 1e-30));
    });
}

#[test]
fn quantised_bf16_is_added_in_f32() {
    // Added in `bf16`, 256 + 1 is 256. The last two layouts add within hosts first.
    for hosts in [5, 3, 2] {
        let world = quantised(Transport::Auto, 5)
            .with(|rank, options| options.host_id = Some((rank % hosts).to_string()));
        world.run_together(|context| {
            let mut sums = [bf16::from_f32(if context.rank() == 0 { 256.0 } else { 1.0 }); 500];
            context.all_reduce(&mut sums, ReduceOp::Sum).unwrap();
            assert_eq!(sums, [bf16::from_f32(260.0); 500]);
        });
    }
}

#[test]
fn only_sums_of_f32_and_bf16_over_tcp_are_quantised() {
    let given: Vec<f32> = (0..1 << 20).map(|index| (index % 1000) as f32).collect();
    let times = |factor: usize| given.iter().map(|it| it * factor as f32).collect::<Vec<_>>();
    quantised(Transport::Auto, 2).run_together(|context| {
        let mut sums = given.clone();
        context.all_reduce(&mut sums, ReduceOp::Sum).unwrap();
        assert!(sums == times(2));
    });
    quantised(Transport::Tcp, 2).run_together(|context| {
        let (mut largest, mut prefix, mut scaled) = (given.clone(), given.clone(), given.clone());
        context.all_reduce(&mut largest, ReduceOp::Max).unwrap();
        context.scan(&mut prefix, ReduceOp::Sum).unwrap();
        context.all_reduce(&mut scaled, Reduction::premultiplied_sum(2.0)).unwrap();
        assert!(largest == given && prefix == times(context.rank() + 1) && scaled == times(4));

        let sent = || context.traffic()[1 - context.rank()].sent as usize;
        let before = sent();
        context.all_reduce(&mut given.clone(), ReduceOp::Sum).unwrap();
        context.all_reduce(&mut vec![bf16::ONE; given.len()], ReduceOp::Average).unwrap();
        let bytes_an_element = (sent() - before) as f64 / (2 * given.len()) as f64;
        assert!((1.0625..1.07).contains(&bytes_an_element), "{bytes_an_element}");
    });
}
