//! Groups made from a group.

use std::ffi::c_int;
use std::ptr;

use allfold::store::MemoryStore;

use crate::arguments::{Out, borrow, natural, naturals, to_int};
use crate::call::Call;
use crate::context::Context;
use crate::handle::create;
use crate::status::{Status, guard};
use crate::store::Store;

/// Divides the group: the ranks that give the same `colour` form a new one, ordered by `key` and
/// then by their old rank. A rank whose colour is negative gets null. All ranks must call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_split(
    context: *const Context,
    colour: i64,
    key: i64,
    out: *mut *mut Context,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let out = Out::handle(out, "out");
        let call = Call::new(context, ptr::null_mut())?;
        let out = call.require("split", out)?;
        if let Some(group) = call.context.split(colour.try_into().ok(), key)? {
            out.give(Context(group));
        }
        Ok(())
    })
}

/// The group of these `count` ranks, numbered in that order. Only they call it, each with the same
/// list, and it takes no communication.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_subgroup(
    context: *const Context,
    ranks: *const c_int,
    count: usize,
    out: *mut *mut Context,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            Ok(Context(Context::read(context)?.subgroup(&naturals(ranks, count, "ranks")?)?))
        })
    })
}

/// Ends the group if it has not failed, and agrees with the other survivors on the next one.
///
/// `old_ranks` has room for the old group's size, and gets each new rank's old number. `completed`
/// gets the number, from 1, of the last collective that all survivors completed under this handle's
/// tag. Either may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_shrink(
    context: *const Context,
    old_ranks: *mut c_int,
    completed: *mut u64,
    out: *mut *mut Context,
) -> Status {
    // SAFETY: the header's rules.
    unsafe { allfold_shrink_without(context, ptr::null(), 0, old_ranks, completed, out) }
}

/// Like allfold_shrink, but the `count` ranks in `gone` count as having exited. Every survivor should
/// name the same ranks. The caller vouches that those processes will never run again: one that is
/// only cut off may carry on in a second group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_shrink_without(
    context: *const Context,
    gone: *const c_int,
    count: usize,
    old_ranks: *mut c_int,
    completed: *mut u64,
    out: *mut *mut Context,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let gone = naturals(gone, count, "gone")?;
            let old_ranks = Out::optional(old_ranks, "old_ranks")?;
            let completed = Out::optional(completed, "completed")?;
            let shrunk = Context::read(context)?.shrink_without(&gone)?;
            old_ranks.set_all(shrunk.ranks.into_iter().map(to_int));
            completed.set(shrunk.completed);
            Ok(Context(shrunk.context))
        })
    })
}

/// A larger group: these ranks, and then `count` processes that call allfold_context_join on `store`.
/// All ranks must call it. Only rank 0's `store` and `count` are read. This group stays as it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_grow(
    context: *const Context,
    store: *const Store,
    count: c_int,
    out: *mut *mut Context,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let out = Out::handle(out, "out");
        let call = Call::new(context, ptr::null_mut())?;
        let out = call.require("grow", out)?;
        let grown = if call.context.rank() == 0 {
            let store = &call.require("grow", borrow(store, "store"))?.table;
            call.context.grow(store, call.require("grow", natural(count, "count"))?)
        } else {
            call.context.grow(&MemoryStore::new(), 0)
        };
        out.give(Context(grown?));
        Ok(())
    })
}
