//! Calls that make no sense.

use allfold::{Context, DType, Error, ReduceOp, Reduction, Result, Tensor, TensorMut, Transport};

use crate::oracle::Op;
use crate::support::{Guarded, assert_says, assert_works, message};
use crate::world::World;

on_both_links!(
    a_call_that_all_refuse_sends_nothing_and_takes_its_number,
    a_reduction_refuses_the_dtypes_that_it_does_not_take,
    a_rank_that_waits_for_a_refused_call_gets_an_error,
    a_refused_message_harms_nothing,
);

type Call = fn(&Context) -> Result<()>;

/// For a group of three: the method's name, what the refusal says, and the call.
const SENSELESS: &[(&str, &str, Call)] = &[
    ("all_reduce", "not f32", |c| c.all_reduce(&mut [1f32], ReduceOp::BitXor)),
    ("all_reduce", "takes u8, not i8", |c| {
        c.all_reduce(&mut [1i8], Reduction::custom::<u8>(|_, _| {}))
    }),
    ("all_reduce", "not a whole number of f32", |c| {
        c.all_reduce(TensorMut::from_bytes(&mut [0; 7], DType::F32), ReduceOp::Sum)
    }),
    ("all_reduce", "the output has 1 elements", |c| {
        c.all_reduce_into(&[1, 2], &mut [0], ReduceOp::Sum)
    }),
    ("all_reduce", "the input is i32, but the output is f32", |c| {
        c.all_reduce_into(&[1], &mut [0f32], ReduceOp::Sum)
    }),
    ("all_reduce_many", "tensor 1 is u8", |c| {
        c.all_reduce_many([TensorMut::from(&mut [1]), (&mut [1u8]).into()], ReduceOp::Sum)
    }),
    ("broadcast", "not aligned", |c| {
        let mut bytes = [0; 16];
        let start = bytes.as_ptr().align_offset(4) + 1;
        c.broadcast(TensorMut::from_bytes(&mut bytes[start..][..8], DType::U32), 0)
    }),
    ("broadcast", "root 3 is out of range", |c| c.broadcast(&mut [1], 3)),
    ("broadcast_bytes", "root 9 is out of range", |c| c.broadcast_bytes(&mut vec![1], 9)),
    ("reduce", "is out of range", |c| c.reduce(&mut [1], ReduceOp::Sum, usize::MAX)),
    ("gather", "root 3 is out of range", |c| c.gather(&[1], &mut [0; 3], 3)),
    ("gather_uneven", "root 3 is out of range", |c| c.gather_uneven(&[1], &mut [0; 3], &[1; 3], 3)),
    ("scatter", "root 3 is out of range", |c| c.scatter(&[1; 3], &mut [0], 3)),
    ("scatter_uneven", "root 3 is out of range", |c| {
        c.scatter_uneven(&[1; 3], &[1; 3], &mut [0], 3)
    }),
    ("all_gather", "should have 3", |c| c.all_gather(&[1], &mut [0; 4])),
    ("all_gather", "do not divide among 3", |c| c.all_gather_in_place(&mut [0; 4])),
    ("all_gather_uneven", "2 counts", |c| c.all_gather_uneven(&[1], &mut [0; 2], &[1, 1])),
    ("all_gather_uneven", "add up to", |c| {
        c.all_gather_uneven(&[1], &mut [0; 3], &[usize::MAX, 2, 2])
    }),
    ("reduce_scatter", "do not divide among 3", |c| {
        c.reduce_scatter(&[1; 4], &mut [0], ReduceOp::Sum)
    }),
    ("reduce_scatter_uneven", "add up to 3", |c| {
        c.reduce_scatter_uneven(&[1; 4], &[1; 3], &mut [0], ReduceOp::Sum)
    }),
    ("all_to_all", "do not divide among 3", |c| c.all_to_all(&[1; 4], &mut [0; 4])),
    ("all_to_all_uneven", "own block", |c| {
        c.all_to_all_uneven(&[1; 3], &[1; 3], &mut [0; 6], &[2; 3])
    }),
    ("scan", "cannot average", |c| c.scan(&mut [1f32], ReduceOp::Average)),
    ("exclusive_scan", "cannot average", |c| c.exclusive_scan(&mut [1f32], ReduceOp::Average)),
];

fn a_call_that_all_refuse_sends_nothing_and_takes_its_number(link: Transport) {
    World::new(link, 3).run(|context| {
        for (index, (name, reason, call)) in SENSELESS.iter().enumerate() {
            let outcome = call(&context);
            assert_says(outcome.clone(), &format!("{name} #{} was refused: ", index + 1));
            assert_says(outcome, reason);
        }
        assert!(context.traffic().iter().all(|traffic| traffic.sent == 0));
        assert_works(&context);
    });
}

fn a_reduction_refuses_the_dtypes_that_it_does_not_take(link: Transport) {
    World::new(link, 2).run(|context| {
        for &dtype in DType::ALL {
            for op in Op::all().filter(|op| !op.takes(dtype)) {
                let outcome =
                    context.all_reduce(Guarded::blank(dtype, 4).write(), op.reduction(dtype, 0));
                assert_says(outcome, &format!(", not {dtype}"));
                assert_works(&context);
            }
        }
    });
}

fn a_rank_that_waits_for_a_refused_call_gets_an_error(link: Transport) {
    for carries_on in [true, false] {
        World::new(link, 3).run_together(|context| {
            let mut output = [0];
            if context.rank() == 0 {
                assert_says(
                    context.scatter(&[1; 4], &mut output, 0),
                    "do not divide among 3 ranks",
                );
                if carries_on {
                    // The others must not take this call's data for the last one's.
                    let next =
                        context.scatter(&[2; 3], &mut output, 0).and_then(|()| context.barrier());
                    assert_says(next, "call #1 differs");
                }
            } else {
                let outcome = context.scatter(&[0; 0], &mut output, 0);
                assert_says(
                    outcome,
                    "call #1 differs: rank 0 called scatter(1 x i32, root 0) which it refused",
                );
                assert_eq!(output, [0]);
            }
        });
    }
}

fn a_refused_message_harms_nothing(link: Transport) {
    World::new(link, 2).run(|context| {
        assert_eq!(
            message(context.send(&[1], 2, 0)),
            "send was refused: rank 2 is out of range for a group of 2"
        );
        assert_says(context.recv(&mut [0], 2, 0), "recv was refused: rank 2 is out of range");
        assert_says(context.recv_any(&mut [0], &[5, 0], 0), "rank 5 is out of range");
        assert_says(context.recv_any(&mut [0], &[], 0), "no rank to receive from");
        assert!(matches!(
            context.send(Tensor::from_bytes(&[0; 3], DType::U16), 0, 0),
            Err(Error::Refused { .. })
        ));
        assert_works(&context);
    });
}
