//! The check must be able to fail, and the sizes must follow their conventions.

use allfold::store::MemoryStore;
use allfold::{Context, DType, Element, Options, ReduceOp, TcpDevice, with_dtype};
use clap::Parser;

use super::arguments::Arguments;
use super::case::Case;
use super::check::wrong_elements;
use super::layout::{Layout, Place, Segment, Source, rising};
use super::operation::Operation;
use super::operator::Operator;
use super::values::Values;
use crate::Command;

fn arguments(line: &str) -> Arguments {
    match Command::parse_from(["allfold", "bench"].into_iter().chain(line.split(' '))) {
        Command::Bench(arguments) => arguments,
        _ => unreachable!(),
    }
}

#[test]
fn the_check_counts_each_element_that_is_unwritten_wrong_or_changed() {
    const COUNT: usize = 70_000;
    let context = Context::from_options(&Options::default()).unwrap();
    for &dtype in DType::ALL {
        let variant = (dtype, Some(Operator::BuiltIn(ReduceOp::Sum)));
        let values = Values::new(dtype, variant.1, 1).unwrap();
        let bytes = COUNT * dtype.size();
        let mut case = Case::new(&context, &arguments("all_reduce_into"), variant, bytes).unwrap();
        assert_eq!(wrong_elements(&mut case, &values, |case| case.repeat(1).map(drop)), Ok(0));
        assert_eq!(wrong_elements(&mut case, &values, |_| Ok(())), Ok(COUNT as u64));

        let (source, last) = (Source::Rank(0), COUNT - 1..COUNT);
        let right = values.pattern(&Segment { source, positions: last.clone() });
        let damage = |case: &mut Case| {
            case.repeat(1)?;
            case.output.spoil(last.clone(), &right);
            case.input.spoil(last.clone(), &right);
            Ok(())
        };
        assert_eq!(wrong_elements(&mut case, &values, damage), Ok(2), "{dtype}");
    }
}

#[test]
fn a_pair_is_checked_wherever_its_data_and_signals_go() {
    let store = MemoryStore::new();
    let mut options = Options::default();
    options.interface = Some("127.0.0.1".into());
    // What each rank finds wrong if the call is never made.
    let cases = [
        ("put", [0, 10]),
        ("put_signal --pattern throughput", [0, 10]),
        ("get --pattern throughput", [10, 0]),
        ("get --pattern ping-pong", [10, 10]),
        ("send_recv --pattern ping", [0, 10]),
    ];
    let check = |rank: usize| {
        let context =
            Context::connect(&store, &TcpDevice::new(&options).unwrap(), rank, 2).unwrap();
        let (variant, values) = ((DType::I32, None), Values::new(DType::I32, None, 2).unwrap());
        for (line, missing) in cases {
            let mut case = Case::new(&context, &arguments(line), variant, 40).unwrap();
            let mut wrong =
                |calls| wrong_elements(&mut case, &values, |case| case.repeat(calls).map(drop));
            assert_eq!((wrong(1), wrong(0)), (Ok(0), Ok(missing[rank])), "{line}");
        }
        // The target expects more signals than it is sent.
        let mut case = Case::new(&context, &arguments("signal"), variant, 0).unwrap();
        let uneven = |case: &mut Case| case.repeat([1, 4][rank]).map(drop);
        assert_eq!(wrong_elements(&mut case, &values, uneven), Ok([0, 3][rank]));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check(1));
        check(0);
    });
}

#[test]
fn sums_are_exact_and_need_every_rank_at_any_world_size() {
    let sum = Some(Operator::BuiltIn(ReduceOp::Sum));
    for &dtype in DType::ALL {
        let stored = |value| with_dtype!(dtype, T => T::from_f64(value).to_f64());
        for ranks in [1, 2, 9, 100] {
            let values = Values::new(dtype, sum, ranks).unwrap();
            let of = |source| values.pattern(&Segment { source, positions: 0..2000 });
            let mut total = vec![0.0; 2000];
            for rank in (0..ranks).rev() {
                let before = total.clone();
                for (total, value) in total.iter_mut().zip(of(Source::Rank(rank))) {
                    *total = stored(*total + stored(value));
                }
                assert_ne!(total, before, "{dtype}: rank {rank} of {ranks} adds nothing");
            }
            assert_eq!(total, of(Source::Fold(0..ranks)), "{dtype} on {ranks} ranks");
        }
    }
}

#[test]
fn sizes_follow_the_flags() {
    let sizes = |line| arguments(line).sizes().collect::<Vec<_>>();
    assert_eq!(sizes("all_reduce"), (3..=27).map(|power| 1 << power).collect::<Vec<_>>());
    assert_eq!(sizes("all_reduce -b 0 -e 20 -f 4"), [0, 1, 4, 16]);
    assert_eq!(sizes("all_reduce -b 1k -e 2KiB -i 512"), [1024, 1536, 2048]);
    assert_eq!(sizes("all_reduce -b 1G"), [1 << 30]);
    assert_eq!(sizes("all_reduce -e 4"), [4]);
    assert_eq!(sizes("AllReduce --sizes 1M,8"), [1 << 20, 8]);
    assert_eq!(sizes("barrier"), [0]);
}

#[test]
fn a_size_is_the_largest_buffer_and_only_even_forms_round_it() {
    let lengths = |operation| {
        let layout = Layout::new(operation, 62, Place { rank: 2, ranks: 3, root: 0 });
        (layout.count, layout.input_len(), layout.output_len())
    };
    assert_eq!(lengths(Operation::AllReduce), (62, 0, 62));
    assert_eq!(lengths(Operation::AllGather), (60, 20, 60));
    assert_eq!(lengths(Operation::ReduceScatter), (60, 60, 20));
    assert_eq!(lengths(Operation::AllToAll), (60, 60, 60));
    assert_eq!(lengths(Operation::AllGatherUneven), (62, 31, 62));
    assert_eq!(rising(62, 3), [10, 21, 31]);
}
