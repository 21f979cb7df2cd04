//! Every operation and dtype, against what the CPU's collectives make of the same data.

use allfold::nccl::{Communicator, DeviceBuffer, Group, Stream};
use allfold::{DType, Element, Error, ReduceOp, Tensor, TensorMut, f16, with_dtype};

use crate::job::{self, Rank, assert_counts_its_ranks, download};

const SIZES: &[usize] = &[1, 2, 4];

/// Every dtype at a length that divides by nothing, and one at the extremes.
fn shapes() -> impl Iterator<Item = (DType, usize)> {
    let extremes = [0, 1, 300_007].map(|len| (DType::F32, len));
    DType::ALL.iter().map(|&dtype| (dtype, 1_031)).chain(extremes)
}

/// Integers take any value. Floats are so small that no order of a reduction rounds them.
fn elements(dtype: DType, len: usize, seed: usize) -> Vec<u8> {
    let mut state = seed as u64;
    let mut bytes = Vec::new();
    for _ in 0..len {
        state = (state ^ (state >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9).wrapping_add(1);
        let bits = state.rotate_left(24);
        let small =
            if dtype.size() == 1 { (bits % 4) as f64 - 1.0 } else { (bits % 9) as f64 - 4.0 };
        match dtype {
            DType::Bool => bytes.push((bits & 1) as u8),
            _ if dtype.is_float() => with_dtype!(dtype, T => {
                let value = T::from_f64(small);
                // SAFETY: an element has no padding.
                bytes.extend(unsafe { std::slice::from_raw_parts((&raw const value).cast::<u8>(), size_of::<T>()) });
            }),
            _ => bytes.extend(&bits.to_le_bytes()[..dtype.size()]),
        }
    }
    bytes
}

struct Comparison<'a> {
    of: &'a Rank,
    communicator: Communicator,
    dtype: DType,
    len: usize,
}

impl Comparison<'_> {
    /// Makes both calls on an input and an output of so many `blocks`, and compares every byte.
    fn check(
        &self,
        what: &str,
        blocks: [usize; 2],
        on_cpu: impl FnOnce(Tensor, TensorMut) -> allfold::Result<()>,
        on_gpu: impl FnOnce(&DeviceBuffer, &DeviceBuffer) -> allfold::Result<()>,
    ) {
        let Self { of: Rank { gpu, rank, .. }, dtype, len, .. } = *self;
        let [input, mut output] =
            [0, 1].map(|side| elements(dtype, len * blocks[side], 2 * rank + side));
        let [from, to] = [&input, &output]
            .map(|bytes| DeviceBuffer::from_host(gpu, Tensor::from_bytes(bytes, dtype)).unwrap());
        on_cpu(Tensor::from_bytes(&input, dtype), TensorMut::from_bytes(&mut output, dtype))
            .unwrap();
        let outcome = on_gpu(&from, &to).and_then(|()| self.communicator.synchronize());
        assert_eq!(outcome, Ok(()), "{what} of {len} x {dtype}");
        for (side, buffer, expected) in [("input", from, input), ("output", to, output)] {
            let mut got = vec![0xa5; expected.len()];
            buffer.copy_to_host(TensorMut::from_bytes(&mut got, dtype)).unwrap();
            let wrong = got.iter().zip(&expected).position(|(got, expected)| got != expected);
            assert_eq!(wrong, None, "a byte of rank {rank}'s {side} in {what} of {len} x {dtype}");
        }
    }
}

/// Compares the method of that name on the context and on the communicator.
macro_rules! compare {
    ($both:ident, $method:ident([$blocks:expr] $(, $argument:expr)*)) => {
        $both.check(
            &format!("{}{:?}", stringify!($method), ($($argument,)*)),
            [0, $blocks],
            |_, data| $both.of.context.$method(data $(, $argument)*),
            |_, data| $both.communicator.$method(data $(, $argument)*),
        )
    };
    ($both:ident, $method:ident([$inputs:expr, $outputs:expr] $(, $argument:expr)*)) => {
        $both.check(
            &format!("{}{:?}", stringify!($method), ($($argument,)*)),
            [$inputs, $outputs],
            |input, output| $both.of.context.$method(input, output $(, $argument)*),
            |input, output| $both.communicator.$method(input, output $(, $argument)*),
        )
    };
}

fn nccl_can(dtype: DType, op: ReduceOp) -> bool {
    use ReduceOp::*;
    match dtype {
        DType::I16 | DType::U16 => false,
        DType::Bool => [Sum, Product, Min, Max, BitAnd, BitOr].contains(&op),
        _ => [Sum, Product, Min, Max, Average].contains(&op),
    }
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn reductions_match_the_cpu_or_are_refused_by_name() {
    job::run(SIZES, |of| {
        let (communicator, size) = (of.communicator(), of.size);
        for (turn, (dtype, len)) in shapes().enumerate() {
            let both = Comparison { of: &of, communicator: communicator.clone(), dtype, len };
            let root = turn % size;
            for &op in ReduceOp::ALL {
                if !nccl_can(dtype, op) {
                    let data = DeviceBuffer::zeros(&of.gpu, len, dtype).unwrap();
                    let refusal = communicator.all_reduce(&data, op).unwrap_err();
                    assert!(matches!(refusal, Error::Refused { .. }), "{refusal}");
                    assert!(refusal.to_string().ends_with(dtype.name()), "{refusal}");
                    continue;
                }
                compare!(both, all_reduce([1], op));
                compare!(both, all_reduce_into([1, 1], op));
                compare!(both, reduce([1], op, root));
                compare!(both, reduce_into([1, 1], op, root));
                compare!(both, reduce_scatter([size, 1], op));
            }
        }
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn every_dtype_moves_as_on_the_cpu() {
    job::run(SIZES, |of| {
        let communicator = of.communicator().with_stream(&Stream::new(&of.gpu).unwrap());
        let Rank { rank, size, ref context, .. } = of;
        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        for (turn, (dtype, len)) in shapes().enumerate() {
            let both = Comparison { of: &of, communicator: communicator.clone(), dtype, len };
            let root = turn % size;
            compare!(both, broadcast([1], root));
            compare!(both, all_gather([1, size]));
            compare!(both, all_gather_in_place([size]));
            compare!(both, gather([1, size], root));
            compare!(both, scatter([size, 1], root));
            compare!(both, all_to_all([size, size]));
            let shift = |input: Tensor, output: TensorMut| {
                context.scope(|scope| {
                    let _ = (scope.recv(output, previous, 0), scope.send(input, next, 0));
                    scope.wait_all()
                })
            };
            both.check("a grouped send and recv", [1, 1], shift, |input, output| {
                let mut group = Group::new();
                group.send(&communicator, input, next)?;
                group.recv(&communicator, output, previous)?;
                group.enqueue()
            });
            if size > 1 {
                both.check("send and recv", [1, 1], shift, |input, output| {
                    let send = || communicator.send(input, next);
                    let recv = || communicator.recv(output, previous);
                    if rank % 2 == 0 { send().and(recv()) } else { recv().and(send()) }
                });
            }
        }
    });
}

/// Both zeros, and numbers that round to every finite 8-bit float, and to inexact wider ones.
fn finite_floats<T: Element>() -> Vec<T> {
    let steps = (-17..16).flat_map(|power| (8..16).map(move |it| f64::from(it) * 2f64.powi(power)));
    let sizes = steps.map(|eighths| eighths / 8.0 * 1.003).chain([0.0]);
    sizes.flat_map(|size| [size, -size]).map(T::from_f64).collect()
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn two_ranks_round_and_saturate_as_on_the_cpu() {
    job::run(&[2], |of| {
        let (communicator, mut wrong) = (of.communicator(), Vec::new());
        for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_float()) {
            with_dtype!(dtype, T => {
                let all = finite_floats::<T>();
                let pairs: Vec<_> = all.iter().flat_map(|&a| all.iter().map(move |&b| [a, b])).collect();
                for op in [ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max] {
                    let mut on_cpu: Vec<_> = pairs.iter().map(|pair| pair[of.rank]).collect();
                    let buffer = of.upload(&on_cpu);
                    of.context.all_reduce(&mut on_cpu, op).unwrap();
                    communicator.all_reduce(&buffer, op).unwrap();
                    communicator.synchronize().unwrap();
                    let on_gpu = download::<T>(&buffer);
                    let row = |at: usize| [pairs[at][0], pairs[at][1], on_cpu[at], on_gpu[at]].map(Element::to_f64);
                    let rows = (0..pairs.len()).map(row).filter(|row| row[2].to_bits() != row[3].to_bits());
                    wrong.extend(rows.take(4).map(|row| format!("{op} of {dtype}: {row:?}")));
                }
            });
        }
        assert!(wrong.is_empty(), "two inputs, the CPU's result and the GPU's: {wrong:#?}");
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn results_differ_from_the_cpu_as_documented() {
    job::run(&[2], |of| {
        let communicator = of.communicator();
        let reduce = |buffer: DeviceBuffer, op| {
            communicator.all_reduce(&buffer, op).unwrap();
            communicator.synchronize().unwrap();
            buffer
        };
        for op in [ReduceOp::Min, ReduceOp::Max] {
            let ours = [[f32::NAN, 1.0], [2.0, f32::NAN]][of.rank];
            assert_eq!(download::<f32>(&reduce(of.upload(&ours), op)), [2.0, 1.0]);
        }
        let (tiny, large) = (f16::from_bits(1), f16::from_f32(40_000.0));
        let averages = download::<f16>(&reduce(of.upload(&[tiny, large]), ReduceOp::Average));
        assert_eq!(averages, [f16::ZERO, large]);
        let not_a_number = [[f32::INFINITY], [f32::NEG_INFINITY]][of.rank];
        let sum = download::<f32>(&reduce(of.upload(&not_a_number), ReduceOp::Sum));
        assert_eq!(sum[0].to_bits(), 0x7fff_ffff);
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn senseless_calls_are_refused_and_harm_nothing() {
    job::run(&[2], |of| {
        let on = of.communicator();
        let (three, four, floats) = (of.upload(&[0; 3]), of.upload(&[0; 4]), of.upload(&[0f32; 4]));
        // SAFETY: calls refuse these before they use them.
        let raw = |address: usize| unsafe {
            allfold::nccl::DeviceTensor::from_raw_parts(address as *mut _, 4, DType::F32)
        };
        for (outcome, reason) in [
            (on.broadcast(&four, 2), "root 2 is out of range for a group of 2"),
            (on.send(&four, usize::MAX), "is out of range for a group of 2"),
            (on.recv(&four, of.rank), "must be in a group"),
            (on.all_gather(&three, &four), "the output has 4 elements, but should have 6"),
            (on.all_gather_in_place(&three), "3 elements do not divide among 2 ranks"),
            (on.scatter(&three, &four, of.rank), "3 elements do not divide among 2 ranks"),
            (on.all_to_all(&four, &floats), "the input is i32, but the output is f32"),
            (on.all_to_all(&four, &four), "overlap"),
            (on.all_gather(four.tensor().slice(1..3).unwrap(), &four), "overlap"),
            (on.all_reduce(&four, ReduceOp::BitXor), "NCCL has no bxor of i32"),
            (on.all_reduce(raw(0), ReduceOp::Sum), "null address"),
            (on.all_reduce(raw(2), ReduceOp::Sum), "not aligned"),
            (four.tensor().slice(2..5).map(drop), "2..5 is not within 4 elements"),
            (four.copy_to_host(&mut [0; 3]), "the host has 3 x i32, but the buffer 4 x i32"),
        ] {
            let error = outcome.unwrap_err();
            assert!(matches!(error, Error::Refused { .. }), "{error}");
            assert!(error.to_string().contains(reason), "{error}");
        }
        let too_large = DeviceBuffer::zeros(&of.gpu, 1 << 50, DType::F64).unwrap_err();
        assert!(too_large.to_string().contains("out of memory"), "{too_large}");
        assert_counts_its_ranks(&on);
    });
}
