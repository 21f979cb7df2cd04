//! Blocks of 8-bit integers, each with its own scale.
//!
//! A block is a little-endian `f32`, the largest finite magnitude in it, and then a signed byte for
//! each element. The byte `q` stands for `q / 127` of that magnitude. So the largest element is
//! exact, and nothing can overflow.
//!
//! A block that holds a NaN or an infinity has the magnitude's sign bit set. In it −128 is NaN,
//! ±127 is ±∞, and any other `q` stands for `q / 126` of the magnitude.

use std::slice;

use super::WireCodec;
use crate::reduce::body::Recipe;
use crate::reduce::cpu::InstructionSet;
use crate::reduce::float_mode::DefaultFloatMode;
use crate::reduce::format::{Format, LANES, Source, Vectors};
use crate::reduce::{Kernel, on_this_cpu};

const BLOCK: usize = 64;
const HEADER: usize = size_of::<f32>();

pub(crate) const INT8: WireCodec = WireCodec {
    block_len: BLOCK,
    header_bytes: HEADER,
    element_bytes: 1,
    encode: on_this_cpu!(encode),
    decode: on_this_cpu!(decode),
    decode_and_add: on_this_cpu!(decode_and_add),
};

pub(in crate::reduce) fn encode(cpu: InstructionSet) -> Kernel {
    cpu.kernel::<Encode>()
}

pub(in crate::reduce) fn decode(cpu: InstructionSet) -> Kernel {
    cpu.kernel::<Decode<false>>()
}

pub(in crate::reduce) fn decode_and_add(cpu: InstructionSet) -> Kernel {
    cpu.kernel::<Decode<true>>()
}

struct Encode;

impl Recipe for Encode {
    #[inline(always)]
    unsafe fn run(_: impl Vectors, into: *mut u8, _: *const u8, right: *const u8, count: usize) {
        let _mode = DefaultFloatMode::enter();
        // SAFETY: the caller lends `count` elements in each form. Bytes need no alignment.
        let (numbers, encoded) = unsafe {
            (
                slice::from_raw_parts(right.cast::<[u8; 4]>(), count),
                slice::from_raw_parts_mut(into, INT8.encoded_len(count)),
            )
        };
        // Whole blocks have a loop of their own, in which the compiler knows their length.
        let (whole, rest) = numbers.as_chunks::<BLOCK>();
        let (whole_encoded, rest_encoded) = encoded.as_chunks_mut::<{ HEADER + BLOCK }>();
        for (numbers, encoded) in whole.iter().zip(whole_encoded) {
            encode_block(numbers, encoded);
        }
        if !rest.is_empty() {
            encode_block(rest, rest_encoded);
        }
    }
}

#[inline(always)]
fn encode_block(numbers: &[[u8; 4]], encoded: &mut [u8]) {
    // As integers, magnitudes keep their order, and infinity and NaN come above all others.
    let mut largest = 0;
    for &bytes in numbers {
        largest = largest.max(f32::from_ne_bytes(bytes).abs().to_bits());
    }
    if largest >= f32::INFINITY.to_bits() {
        return encode_with_specials(numbers, encoded);
    }
    let (header, codes) = encoded.split_at_mut(HEADER);
    let largest = f32::from_bits(largest);
    header.copy_from_slice(&largest.to_le_bytes());
    for (code, &bytes) in codes.iter_mut().zip(numbers) {
        *code = quantise(f32::from_ne_bytes(bytes), largest, 127.0);
    }
}

#[cold]
fn encode_with_specials(numbers: &[[u8; 4]], encoded: &mut [u8]) {
    let numbers = numbers.iter().map(|&bytes| f32::from_ne_bytes(bytes));
    let largest = numbers.clone().filter(|it| it.is_finite()).map(f32::abs).fold(0.0, f32::max);
    let (header, codes) = encoded.split_at_mut(HEADER);
    header.copy_from_slice(&(-largest).to_le_bytes());
    for (code, number) in codes.iter_mut().zip(numbers) {
        *code = match number {
            f32::INFINITY => 127,
            f32::NEG_INFINITY => -127_i8 as u8,
            _ if number.is_nan() => i8::MIN as u8,
            _ => quantise(number, largest, 126.0),
        };
    }
}

/// The whole number nearest to `number / largest * levels`, as a signed byte.
#[inline(always)]
fn quantise(number: f32, largest: f32, levels: f32) -> u8 {
    /// Adding 1.5 × 2²³ rounds to a whole number, and leaves it in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // It divides, since the reciprocal of a subnormal magnitude would overflow.
    let divisor = if largest == 0.0 { 1.0 } else { largest };
    (number / divisor * levels + ROUNDER).to_bits() as u8
}

struct Decode<const ADDS: bool>;

impl<const ADDS: bool> Recipe for Decode<ADDS> {
    #[inline(always)]
    unsafe fn run(
        cpu: impl Vectors,
        into: *mut u8,
        left: *const u8,
        right: *const u8,
        count: usize,
    ) {
        let _mode = DefaultFloatMode::enter();
        let into = into.cast::<f32>();
        // SAFETY: the caller lends `count` encoded elements.
        let encoded = unsafe { slice::from_raw_parts(right, INT8.encoded_len(count)) };
        for (start, block) in (0..).step_by(BLOCK).zip(encoded.chunks(HEADER + BLOCK)) {
            let Some((&header, codes)) = block.split_first_chunk() else { break };
            let header = f32::from_le_bytes(header);
            if codes.len() < BLOCK || header.is_sign_negative() {
                for (index, &code) in (start..).zip(codes) {
                    let number = decode_any(code, header);
                    // SAFETY: there is an element for each code.
                    unsafe {
                        let sum = if ADDS { read(left, index) + number } else { number };
                        into.add(index).write_unaligned(<f32 as Format<f32>>::narrow(sum));
                    }
                }
                continue;
            }
            for (group, codes) in codes.as_chunks::<LANES>().0.iter().enumerate() {
                let (index, mut sums) = (start + group * LANES, [0.0; LANES]);
                for lane in 0..LANES {
                    sums[lane] = decode_finite(codes[lane], header);
                    if ADDS {
                        // SAFETY: as above.
                        sums[lane] += unsafe { read(left, index + lane) };
                    }
                }
                // SAFETY: as above.
                unsafe {
                    into.add(index).cast::<[f32; LANES]>().write_unaligned(cpu.canonical(sums))
                };
            }
        }
    }
}

#[inline(always)]
unsafe fn read(numbers: *const u8, index: usize) -> f32 {
    // SAFETY: the caller's promise that `numbers` has this element.
    unsafe { <f32 as Source<f32>>::read(numbers, index) }
}

/// In `f32`, 127 times the reciprocal of 127 is exactly 1.
#[inline(always)]
fn decode_finite(code: u8, largest: f32) -> f32 {
    f32::from(code as i8) * (1.0 / 127.0) * largest
}

fn decode_any(code: u8, header: f32) -> f32 {
    match code as i8 {
        _ if header.is_sign_positive() => decode_finite(code, header),
        i8::MIN => f32::NAN,
        127 => f32::INFINITY,
        -127 => f32::NEG_INFINITY,
        level => f32::from(level) / 126.0 * -header,
    }
}
