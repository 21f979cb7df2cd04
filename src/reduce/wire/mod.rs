//! The forms in which the `f32` terms of a sum can cross a link.

pub(super) mod bf16;
pub(super) mod int8;

pub(crate) use bf16::{BF16, ROUND_TO_BF16};
pub(crate) use int8::INT8;

use super::Kernel;

/// An encoding of `f32` elements in blocks. A message's last block may be short.
///
/// The kernels' `count` is in elements, and their encoded operand starts at a block.
pub(crate) struct WireCodec {
    /// Elements in a block.
    pub block_len: usize,
    /// Bytes before each block's elements.
    pub header_bytes: usize,
    pub element_bytes: usize,
    /// `into: encoded = right: f32`. NaN and infinity survive, and a finite value stays finite.
    pub encode: Kernel,
    /// `into: f32 = right: encoded`.
    pub decode: Kernel,
    /// `into: f32 = left: f32 + right: encoded`.
    pub decode_and_add: Kernel,
}

impl WireCodec {
    /// The bytes that `count` elements take.
    pub fn encoded_len(&self, count: usize) -> usize {
        count.div_ceil(self.block_len) * self.header_bytes + count * self.element_bytes
    }
}
