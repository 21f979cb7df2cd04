//! Every collective and message on GPU memory.

use std::ffi::{c_int, c_void};
use std::mem::{self, MaybeUninit};

#[cfg(feature = "nccl")]
use super::call::{Blocks::*, Call, enqueue, read_op};
use super::communicator::Communicator;
use crate::arguments::{borrow_mut, natural};
use crate::dtype::Dtype;
use crate::handle::{create, free};
use crate::op::Op;
use crate::status::{Status, guard};

/// GPU calls that are enqueued as one, so that sends and receives do not wait for each other in
/// turn. One thread at a time may use it.
pub struct Group(#[cfg(feature = "nccl")] allfold::nccl::Group<'static>);

/// A group with no calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_group_create(out: *mut *mut Group) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            built_in! {
                Ok(Group(allfold::nccl::Group::new()))
            }
        })
    })
}

/// Enqueues the group's calls, and leaves it empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_group_enqueue(group: *mut Group) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            Ok(mem::take(&mut borrow_mut(group, "group")?.0).enqueue()?)
        }
    })
}

/// Calls that were not enqueued are never made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_group_free(group: *mut Group) {
    // SAFETY: the header's rules.
    unsafe { free(group) }
}

/// allfold_all_reduce on GPU memory. This and the calls below return once they are on `stream` or,
/// if `group` is not null, in `group`. Their buffers are in use until the stream has run them.
/// `input` and `output` may be in place as NCCL defines it. A refused call is not made, and takes
/// no place in the order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_all_reduce(
    nccl: *const Communicator,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    op: MaybeUninit<Op>,
    stream: *mut c_void,
    group: *mut Group,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let call = Call::new(nccl, stream, count, dtype)?;
            let input = call.tensor(input, One);
            let output = call.tensor(output, One);
            enqueue!(group, call.all_reduce_into(input, output, read_op(op)?))
        }
    })
}

/// allfold_reduce on GPU memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_reduce(
    nccl: *const Communicator,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    op: MaybeUninit<Op>,
    root: c_int,
    stream: *mut c_void,
    group: *mut Group,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let call = Call::new(nccl, stream, count, dtype)?;
            let root = natural(root, "root")?;
            let input = call.tensor(input, One);
            let output = call.tensor(output, call.at_root(root, One));
            enqueue!(group, call.reduce_into(input, output, read_op(op)?, root))
        }
    })
}

/// allfold_reduce_scatter on GPU memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_reduce_scatter(
    nccl: *const Communicator,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    op: MaybeUninit<Op>,
    stream: *mut c_void,
    group: *mut Group,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let call = Call::new(nccl, stream, count, dtype)?;
            let input = call.tensor(input, PerRank);
            let output = call.tensor(output, One);
            enqueue!(group, call.reduce_scatter(input, output, read_op(op)?))
        }
    })
}

/// allfold_broadcast on GPU memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_broadcast(
    nccl: *const Communicator,
    data: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    root: c_int,
    stream: *mut c_void,
    group: *mut Group,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let call = Call::new(nccl, stream, count, dtype)?;
            enqueue!(group, call.broadcast(call.tensor(data, One), natural(root, "root")?))
        }
    })
}

/// allfold_all_gather on GPU memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_all_gather(
    nccl: *const Communicator,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    stream: *mut c_void,
    group: *mut Group,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let call = Call::new(nccl, stream, count, dtype)?;
            let input = call.tensor(input, One);
            let output = call.tensor(output, PerRank);
            enqueue!(group, call.all_gather(input, output))
        }
    })
}

/// allfold_gather on GPU memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_gather(
    nccl: *const Communicator,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    root: c_int,
    stream: *mut c_void,
    group: *mut Group,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let call = Call::new(nccl, stream, count, dtype)?;
            let root = natural(root, "root")?;
            let input = call.tensor(input, One);
            let output = call.tensor(output, call.at_root(root, PerRank));
            enqueue!(group, call.gather(input, output, root))
        }
    })
}

/// allfold_scatter on GPU memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_scatter(
    nccl: *const Communicator,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    root: c_int,
    stream: *mut c_void,
    group: *mut Group,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let call = Call::new(nccl, stream, count, dtype)?;
            let root = natural(root, "root")?;
            let input = call.tensor(input, call.at_root(root, PerRank));
            let output = call.tensor(output, One);
            enqueue!(group, call.scatter(input, output, root))
        }
    })
}

/// allfold_all_to_all on GPU memory. It cannot be in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_all_to_all(
    nccl: *const Communicator,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    stream: *mut c_void,
    group: *mut Group,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let call = Call::new(nccl, stream, count, dtype)?;
            let input = call.tensor(input, PerRank);
            let output = call.tensor(output, PerRank);
            enqueue!(group, call.all_to_all(input, output))
        }
    })
}

/// Sends `data` to rank `to`. Two ranks that send to each other need a group, as does a rank that
/// sends to itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_send(
    nccl: *const Communicator,
    data: *const c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    to: c_int,
    stream: *mut c_void,
    group: *mut Group,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let call = Call::new(nccl, stream, count, dtype)?;
            enqueue!(group, call.send(call.tensor(data, One), natural(to, "to")?))
        }
    })
}

/// Fills `data` with the next message from rank `from`, which must have as many bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_nccl_recv(
    nccl: *const Communicator,
    data: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    from: c_int,
    stream: *mut c_void,
    group: *mut Group,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        built_in! {
            let call = Call::new(nccl, stream, count, dtype)?;
            enqueue!(group, call.recv(call.tensor(data, One), natural(from, "from")?))
        }
    })
}
