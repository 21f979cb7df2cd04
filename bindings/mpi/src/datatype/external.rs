//! The portable format `external32`: big-endian numbers of fixed sizes.

use super::layout::scalars;
use super::{Layout, Scalar};
use crate::abi::Address;
use crate::long_double::{F80, F128};

/// Calls `visit` for each number, with its address and format, and its place and size in `external32`.
fn for_each_number(
    layout: &Layout,
    start: Address,
    count: usize,
    mut visit: impl FnMut(*mut u8, Scalar, usize, usize),
) {
    let mut position = 0;
    layout.for_each_basic(start, count, &mut |start, basic| {
        let (scalar, numbers) = scalars(basic.element.expect("a basic datatype is not mixed"));
        let size = basic.external_size / numbers;
        for index in 0..numbers {
            visit(start.offset((index * scalar.size()) as isize).as_ptr(), scalar, position, size);
            position += size;
        }
    });
}

/// # Safety
///
/// `start` has `count` readable items, and `packed` has room for them.
pub unsafe fn pack(layout: &Layout, start: Address, count: usize, packed: *mut u8) {
    for_each_number(layout, start, count, |number, scalar, position, size| {
        let mut bytes = [0; 16];
        // SAFETY: the caller's promise.
        unsafe { number.copy_to(bytes.as_mut_ptr(), scalar.size()) };
        let mut bits = u128::from_le_bytes(bytes);
        if scalar == Scalar::F80 {
            bits = F80::from_bits(bits).convert::<113>().to_bits();
        }
        // SAFETY: the caller's promise.
        unsafe { packed.add(position).copy_from(bits.to_be_bytes()[16 - size..].as_ptr(), size) };
    });
}

/// # Safety
///
/// `start` has `count` writable items, and `packed` holds as many.
pub unsafe fn unpack(layout: &Layout, start: Address, count: usize, packed: *const u8) {
    for_each_number(layout, start, count, |number, scalar, position, size| {
        let mut bytes = [0; 16];
        // SAFETY: the caller's promise.
        unsafe { packed.add(position).copy_to(bytes.as_mut_ptr(), size) };
        let (high, unused) = (u128::from_be_bytes(bytes), 128 - 8 * size);
        let bits = match scalar {
            Scalar::F80 => F128::from_bits(high).convert::<64>().to_bits(),
            _ if scalar.is_signed_integer() => (high.cast_signed() >> unused).cast_unsigned(),
            _ => high >> unused,
        };
        // SAFETY: the caller's promise.
        unsafe { number.copy_from(bits.to_le_bytes().as_ptr(), scalar.size()) };
    });
}
