//! A framework's view: tensors are untyped memory, and dtypes and reductions arrive as strings.

use std::any::Any;

use allfold::{Context, DType, Element, ReduceOp, TensorMut, with_dtype};

/// Stands for a framework's tensor: an address, a length, a dtype, and whatever keeps the memory alive.
struct Array {
    start: *mut u8,
    len: usize,
    dtype: DType,
    storage: Box<dyn Any>,
}

impl Array {
    fn new(values: &[f64], dtype: DType) -> Self {
        with_dtype!(dtype, T => {
            let mut storage: Vec<T> = values.iter().copied().map(T::from_f64).collect();
            let (start, len) = (storage.as_mut_ptr().cast(), storage.len());
            Self { start, len, dtype, storage: Box::new(storage) }
        })
    }

    fn values(&self) -> Vec<f64> {
        with_dtype!(self.dtype, T => {
            let storage = self.storage.downcast_ref::<Vec<T>>().expect("it was made with this dtype");
            storage.iter().map(|&element| element.to_f64()).collect()
        })
    }

    /// For memory that is already a `&mut [u8]`, `TensorMut::from_bytes` needs no `unsafe`.
    fn lend(&mut self) -> TensorMut<'_> {
        // SAFETY: `storage` holds these elements, and is borrowed for as long as the result lives.
        unsafe { TensorMut::from_raw_parts(self.start, self.len, self.dtype) }
    }
}

/// The framework's whole binding. It has no type parameter, and no `match` on the dtype.
fn all_reduce(context: &Context, array: &mut Array, op: &str) -> allfold::Result<()> {
    context.all_reduce(array.lend(), op.parse::<ReduceOp>()?)
}

fn main() -> allfold::Result<()> {
    let context = Context::from_env()?;
    let values = [context.rank() as f64, 2.0];
    for (dtype, op) in [
        ("torch.float32", "ReduceOp.SUM"),
        ("bfloat16", "mean"),
        ("int64", "product"),
        ("float16", "xor"), // refused on every rank, which leaves the group usable
        ("bool", "and"),
    ] {
        let mut array = Array::new(&values, dtype.parse()?);
        let outcome = match all_reduce(&context, &mut array, op) {
            Ok(()) => format!("{:?}", array.values()),
            Err(error @ allfold::Error::Refused { .. }) => error.to_string(),
            Err(error) => return Err(error),
        };
        if context.rank() == 0 {
            println!("{op} of {}: {outcome}", array.dtype);
        }
    }
    context.close()
}
