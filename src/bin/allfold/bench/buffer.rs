//! A plain vector whose dtype is chosen at run time.

use std::any::Any;
use std::hint::black_box;
use std::ops::Range;

use allfold::{DType, Element, Tensor, TensorMut, with_dtype};

/// A `pattern` is repeated for as long as its range needs.
pub trait Buffer: Any {
    fn tensor(&self) -> Tensor<'_>;
    fn tensor_mut(&mut self) -> TensorMut<'_>;
    fn pieces(&mut self, lengths: &[usize]) -> Vec<TensorMut<'_>>;
    fn write(&mut self, range: Range<usize>, pattern: &[f64]);
    /// Makes every element differ from the pattern.
    fn spoil(&mut self, range: Range<usize>, pattern: &[f64]);
    /// How many elements differ from the pattern, or are missing.
    fn count_wrong(&self, range: Range<usize>, pattern: &[f64]) -> u64;
}

/// `len` elements of `value`, with every page touched.
pub fn filled(dtype: DType, len: usize, value: f64) -> Result<Box<dyn Buffer>, String> {
    with_dtype!(dtype, T => {
        let mut elements = Vec::new();
        elements.try_reserve_exact(len).map_err(|_| format!("there is no memory for {len} x {dtype}"))?;
        // Known to be zero, they might be left for the kernel to supply later.
        elements.resize(len, black_box(T::from_f64(value)));
        Ok(Box::new(elements))
    })
}

impl dyn Buffer {
    /// For the operations whose dtype is always `u8`.
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        (self as &mut dyn Any).downcast_mut().expect("the dtype is u8")
    }
}

impl<T: Element> Buffer for Vec<T> {
    fn tensor(&self) -> Tensor<'_> {
        self.into()
    }

    fn tensor_mut(&mut self) -> TensorMut<'_> {
        self.into()
    }

    fn pieces(&mut self, lengths: &[usize]) -> Vec<TensorMut<'_>> {
        let mut rest = &mut self[..];
        lengths.iter().filter_map(|&len| rest.split_off_mut(..len)).map(Into::into).collect()
    }

    fn write(&mut self, range: Range<usize>, pattern: &[f64]) {
        let pattern = convert::<T>(pattern);
        for chunk in self[range].chunks_mut(pattern.len().max(1)) {
            chunk.copy_from_slice(&pattern[..chunk.len()]);
        }
    }

    fn spoil(&mut self, range: Range<usize>, pattern: &[f64]) {
        let other = |value: T| f64::from(value == T::default());
        self.write(range, &convert(pattern).into_iter().map(other).collect::<Vec<_>>());
    }

    fn count_wrong(&self, range: Range<usize>, pattern: &[f64]) -> u64 {
        let Some(elements) = self.get(range.clone()) else { return range.len() as u64 };
        let pattern = convert::<T>(pattern);
        let wrong = |chunk: &[T]| chunk.iter().zip(&pattern).filter(|(a, b)| a != b).count() as u64;
        elements.chunks(pattern.len().max(1)).map(wrong).sum()
    }
}

fn convert<T: Element>(pattern: &[f64]) -> Vec<T> {
    pattern.iter().copied().map(T::from_f64).collect()
}
