//! An all-reduce of many tensors as one: small ones share a bucket, and large ones stay in place.

use std::ops::Range;
use std::sync::Arc;

use super::{Checked, absent, whole};
use crate::algorithm::{Blocks, Collective};
use crate::execute::{Call, Group, Method, Signature, Stage, Stages, Work, in_records};
use crate::reduce::Custom;
use crate::{DType, Reduction, TensorMut};

/// The most bytes that are packed together.
const BUCKET: usize = 1 << 20;
/// From this many bytes, copying a tensor in and out costs more than reducing it alone.
const ALONE: usize = 256 << 10;

pub(crate) fn all_reduce_many<'a>(
    group: &Arc<Group>,
    mut tensors: Vec<TensorMut<'a>>,
    op: Reduction,
) -> Call<'a> {
    let dtype = tensors.first().map_or(DType::F32, TensorMut::dtype);
    let signature = Signature::new(Method::AllReduceMany)
        .of_parts(tensors.iter().map(TensorMut::len), dtype)
        .by(&op);
    let work = check(group, &tensors, dtype, &op).map(|()| {
        // The small ones come first, so that no large one cuts a bucket short.
        tensors.sort_by_key(|tensor| tensor.byte_len() >= ALONE);
        let stages = Buckets {
            group: group.clone(),
            tensors,
            dtype,
            op,
            bucket: Vec::new(),
            packed: 0..0,
            next: None,
        };
        Work::Several(Box::new(stages))
    });
    Call::Collective(signature, Box::new(work))
}

fn check(group: &Group, tensors: &[TensorMut<'_>], dtype: DType, op: &Reduction) -> Checked {
    for (index, tensor) in tensors.iter().enumerate() {
        let checked =
            tensor.check().and_then(|()| in_records(&Blocks::Even(tensor.len()), op.record_len()));
        checked.map_err(|reason| format!("in tensor {index}, {reason}"))?;
        if tensor.dtype() != dtype {
            return Err(format!("tensor {index} is {}, but tensor 0 is {dtype}", tensor.dtype()));
        }
    }
    if !tensors.is_empty() {
        whole(group, Collective::AllReduce, absent(dtype))?.by(group, op.clone())?;
    }
    Ok(())
}

struct Buckets<'a> {
    group: Arc<Group>,
    tensors: Vec<TensorMut<'a>>,
    dtype: DType,
    op: Reduction,
    /// Words, so that it is aligned for any dtype.
    bucket: Vec<u64>,
    /// The tensors that are in it.
    packed: Range<usize>,
    /// The first tensor that no stage has taken, once there has been a stage.
    next: Option<usize>,
}

impl Buckets<'_> {
    /// Copies between the packed tensors and the bucket, with `copy(tensor, place)`.
    fn visit(&mut self, copy: impl Fn(&mut [u8], &mut [u8])) -> TensorMut<'_> {
        let tensors = &mut self.tensors[self.packed.clone()];
        let total = tensors.iter().map(TensorMut::byte_len).sum::<usize>();
        self.bucket.resize(total.div_ceil(size_of::<u64>()), 0);
        let bucket = &mut TensorMut::from(&mut self.bucket).into_bytes()[..total];
        let mut offset = 0;
        for tensor in tensors {
            let bytes = tensor.reborrow().into_bytes();
            copy(bytes, &mut bucket[offset..offset + bytes.len()]);
            offset += bytes.len();
        }
        TensorMut::from_bytes(bucket, self.dtype)
    }
}

impl Stages for Buckets<'_> {
    fn next(&mut self) -> Checked<Option<Stage<'_>>> {
        self.visit(|tensor, place| tensor.copy_from_slice(place));
        let first = match self.next {
            Some(next) if next == self.tensors.len() => return Ok(None),
            next => next.unwrap_or(0),
        };
        let mut room = BUCKET;
        let fits = |tensor: &&TensorMut<'_>| {
            let left = room.checked_sub(tensor.byte_len()).filter(|_| tensor.byte_len() < ALONE);
            left.inspect(|&left| room = left).is_some()
        };
        self.packed = first..first + self.tensors[first..].iter().take_while(fits).count();
        let (group, op) = (self.group.clone(), self.op.clone());
        if self.tensors.is_empty() {
            // A rank that has tensors must still meet our label.
            self.next = Some(0);
            return whole(&group, Collective::Barrier, absent(DType::U8)).map(Some);
        }
        self.next = Some(self.packed.end.max(first + 1));
        let data = if self.packed.is_empty() {
            self.tensors[first].reborrow()
        } else {
            self.visit(|tensor, place| place.copy_from_slice(tensor))
        };
        whole(&group, Collective::AllReduce, data)?.by(&group, op).map(Some)
    }

    fn function(&self) -> Option<&Custom> {
        self.op.function()
    }
}
