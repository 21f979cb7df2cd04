//! Operations, and the collectives that use them.

use std::slice;

use allfold::{DType, Tensor, TensorMut};

use super::collectives::{Described, collectives};
use super::prelude::*;
use crate::buffer::Bytes;
use crate::collective::{Collective, Kind};
use crate::reduce::{self, Custom, Op, UserFunction, reduction};

#[inline]
fn or_in_place(input: Address, output: Address) -> Address {
    if input.is_in_place() { output } else { input }
}

/// A reduction whose input and output have `count` items each.
#[inline]
fn whole(
    kind: Kind,
    dtype: DType,
    input: Address,
    output: Address,
    count: usize,
    datatype: Ref<Datatype>,
) -> Result<Collective> {
    let input = Buffer::of(or_in_place(input, output), count, datatype.clone())?;
    Collective::new(kind, dtype, &[input], &[Buffer::of(output, count, datatype)?])
}

type AllReduceArguments<'a> = (
    &'a Result<Address>,
    &'a Result<Address>,
    &'a Result<usize>,
    &'a Result<Ref<Datatype>>,
    &'a Result<Ref<Op>>,
);

/// Makes an all-reduce that allfold can take just as it is, or else gives None. Describing it first
/// would add a third to the time of a small one.
#[inline(always)]
fn all_reduce_directly(comm: &Comm, arguments: AllReduceArguments<'_>) -> Option<Result> {
    let (&Ok(input), &Ok(output), &Ok(count), Ok(datatype), Ok(op)) = arguments else {
        return None;
    };
    // A predefined datatype that has a kernel has no gaps.
    let layout = datatype.is_predefined().then_some(&datatype.layout)?;
    let (op, dtype) = reduce::native(op.handle(), layout.element?)?;
    let bytes = count * layout.size;
    let is_usable = |start: Address| {
        start != Address::NULL && !start.is_in_place() && start.0 & (dtype.size() - 1) == 0
    };
    let is_apart = is_usable(input) && input.0.abs_diff(output.0) >= bytes;
    if !is_usable(output) || !(is_apart || input.is_in_place()) {
        return None;
    }
    let len = bytes >> dtype.size().trailing_zeros();
    // SAFETY: the program's promise, and the two share no memory.
    let result = unsafe {
        let output = TensorMut::from_raw_parts(output.as_ptr(), len, dtype);
        if is_apart {
            comm.context.all_reduce_into(
                Tensor::from_raw_parts(input.as_ptr(), len, dtype),
                output,
                op,
            )
        } else {
            comm.context.all_reduce(output, op)
        }
    };
    Some(result.map_err(Into::into))
}

collectives!(
    #[forms(Allreduce, Iallreduce, Allreduce_init, shortcut = all_reduce_directly)]
    fn all_reduce(
        _comm: &Comm,
        input: Address,
        output: Address,
        count: usize,
        datatype: Ref<Datatype>,
        op: Ref<Op>,
    ) -> Result<Collective> {
        let (op, dtype) = reduction(&op, &datatype)?;
        whole(Kind::AllReduce { op }, dtype, input, output, count, datatype)
    }

    #[forms(Reduce, Ireduce, Reduce_init)]
    fn reduce(
        comm: &Comm,
        input: Address,
        output: Address,
        count: usize,
        datatype: Ref<Datatype>,
        op: Ref<Op>,
        root: c_int,
    ) -> Result<Collective> {
        let ((op, dtype), root) = (reduction(&op, &datatype)?, comm.root(root)?);
        if comm.rank() == root {
            whole(Kind::Reduce { op, root }, dtype, input, output, count, datatype)
        } else {
            Collective::new(
                Kind::Reduce { op, root },
                dtype,
                &[Buffer::of(input, count, datatype)?],
                &[],
            )
        }
    }

    #[forms(Scan, Iscan, Scan_init)]
    fn scan(
        _comm: &Comm,
        input: Address,
        output: Address,
        count: usize,
        datatype: Ref<Datatype>,
        op: Ref<Op>,
    ) -> Result<Collective> {
        let (op, dtype) = reduction(&op, &datatype)?;
        whole(Kind::Scan { op }, dtype, input, output, count, datatype)
    }

    #[forms(Exscan, Iexscan, Exscan_init)]
    fn exclusive_scan(
        comm: &Comm,
        input: Address,
        output: Address,
        count: usize,
        datatype: Ref<Datatype>,
        op: Ref<Op>,
    ) -> Result<Collective> {
        let (op, dtype) = reduction(&op, &datatype)?;
        if comm.rank() > 0 {
            return whole(Kind::ExclusiveScan { op }, dtype, input, output, count, datatype);
        }
        // Rank 0 has no result, and may give no buffer for one.
        let input = Buffer::of(or_in_place(input, output), count, datatype)?;
        let output = Bytes::scratch(input.len())?;
        Collective::into_bytes(Kind::ExclusiveScan { op }, dtype, &[input], output)
    }

    #[forms(Reduce_scatter_block, Ireduce_scatter_block, Reduce_scatter_block_init)]
    fn reduce_scatter(
        comm: &Comm,
        input: Address,
        output: Address,
        count: usize,
        datatype: Ref<Datatype>,
        op: Ref<Op>,
    ) -> Result<Collective> {
        let (op, dtype) = reduction(&op, &datatype)?;
        let input = Buffer::of(or_in_place(input, output), count * comm.size(), datatype.clone())?;
        Collective::new(
            Kind::ReduceScatter { op },
            dtype,
            &[input],
            &[Buffer::of(output, count, datatype)?],
        )
    }

    #[forms(Reduce_scatter, Ireduce_scatter, Reduce_scatter_init)]
    fn reduce_scatter_uneven(
        comm: &Comm,
        input: Address,
        output: Address,
        counts: Pointer<c_int>,
        datatype: Ref<Datatype>,
        op: Ref<Op>,
    ) -> Result<Collective> {
        let counts = counts.read(comm.size())?;
        if counts.iter().all(|&count| count == counts[0]) {
            return reduce_scatter(comm, input, output, check_count(counts[0])?, datatype, op);
        }
        let (op, dtype) = reduction(&op, &datatype)?;
        let items = counts.iter().map(|&count| check_count(count)).collect::<Result<Vec<_>>>()?;
        let input = Buffer::of(or_in_place(input, output), items.iter().sum(), datatype.clone())?;
        let counts =
            items.iter().map(|items| items * datatype.layout.size / dtype.size()).collect();
        let output = Buffer::of(output, items[comm.rank()], datatype)?;
        Collective::new(Kind::ReduceScatterUneven { op, counts }, dtype, &[input], &[output])
    }
);

export!(
    fn Op_create(function: Option<UserFunction>, is_commutative: bool, op: Handles) -> Result {
        let Some(function) = function else { fail!(ERR_ARG, "the function is null") };
        op.give(Op::Custom(Custom { function, is_commutative }))
    }

    fn Op_free(op: Handles) -> Result {
        op.free::<Op>()
    }

    fn Op_commutative(op: Ref<Op>, flag: Pointer<c_int>) -> Result {
        flag.set_flag(reduce::is_commutative(&op))
    }

    /// Sets `output` to `input ⊕ output`.
    fn Reduce_local(
        input: Address,
        output: Address,
        count: usize,
        datatype: Ref<Datatype>,
        op: Ref<Op>,
    ) -> Result {
        let (input, output) = (
            Buffer::of(input, count, datatype.clone())?,
            Buffer::of(output, count, datatype.clone())?,
        );
        let len = input.len();
        if len == 0 {
            return Ok(());
        }
        let combine = reduce::combine(&op, &datatype)?;
        let (left, right) =
            (Bytes::copy_of(&[input])?, Bytes::new(slice::from_ref(&output), DType::U8)?);
        left.load();
        right.load();
        // SAFETY: both have `len` bytes, and `left` is our own.
        unsafe {
            combine(
                slice::from_raw_parts_mut(left.start().as_ptr(), len),
                slice::from_raw_parts(right.start().as_ptr(), len),
            );
            output.unpack(left.start(), len);
        }
        Ok(())
    }
);
