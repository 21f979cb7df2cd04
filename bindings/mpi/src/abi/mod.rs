//! What C passes, in either ABI.
//!
//! The two ABIs differ in the width of a handle and in the layout of a status. Ours are 32-bit
//! handles in both. On the 64-bit little-endian machines that we ship for, a handle that is passed
//! by value is the low half of its register or stack slot either way. So only pointers to handles
//! need to know their ABI, and callbacks get a `usize`, or its address.
//!
//! The types here rely on the caller's promises in the MPI standard: that each pointer is valid, and
//! that each array is as long as the other arguments say. They check only for null.

mod pointer;
mod status;

pub use self::pointer::{Address, Handles, Pointer};
pub use self::status::{Status, Statuses};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    Trampoline,
}
