//! The loop that every kernel is.

use std::hint::black_box;

use super::float_mode::DefaultFloatMode;
use super::format::{Format, LANES, Source, Vectors};
use super::operator::{Number, Operator};

/// One kernel: widens an `L` and an `R` to `W`, applies `O`, and narrows the result to an `I`.
pub(super) trait Recipe {
    /// # Safety
    ///
    /// As for a [`Kernel`](super::Kernel).
    unsafe fn run(
        cpu: impl Vectors,
        into: *mut u8,
        left: *const u8,
        right: *const u8,
        count: usize,
    );
}

impl<W, O, I, L, R> Recipe for (W, O, I, L, R)
where
    W: Number,
    O: Operator<W>,
    I: Format<W>,
    L: Source<W>,
    R: Source<W>,
{
    #[inline(always)]
    unsafe fn run(
        cpu: impl Vectors,
        into: *mut u8,
        left: *const u8,
        right: *const u8,
        count: usize,
    ) {
        let _mode = W::IS_FLOAT.then(DefaultFloatMode::enter);
        let into = into.cast::<I>();
        let mut index = 0;
        // A block is read whole before it is written, so it vectorises though `into` may alias.
        while count - index >= LANES {
            // SAFETY: a whole block is left in each operand.
            unsafe {
                let mut block = L::read_block(cpu, left, index);
                let other = R::read_block(cpu, right, index);
                for lane in 0..LANES {
                    block[lane] = O::apply(block[lane], other[lane]);
                }
                into.add(index).cast::<[I; LANES]>().write_unaligned(I::narrow_block(cpu, block));
            }
            index += LANES;
        }
        while index < count {
            // SAFETY: `index` is below `count`.
            unsafe {
                let result = O::apply(L::read(left, index), R::read(right, index));
                into.add(index).write_unaligned(I::narrow(result));
            }
            // Left to itself, the compiler unrolls this short loop to many times the kernel's size.
            index = black_box(index + 1);
        }
    }
}
