//! A context's own properties, and its end.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use crate::arguments::{Checked, Out, abort_reason, borrow, duration, to_int, to_seconds};
use crate::handle::{create, free};
use crate::precision::{Precision, read_precision};
use crate::status::{Status, guard, guard_or};

/// One rank's handle on a group of processes.
pub struct Context(pub(crate) allfold::Context);

impl Context {
    #[inline]
    pub(crate) unsafe fn read<'a>(context: *const Self) -> Checked<&'a allfold::Context> {
        // SAFETY: the header's rules.
        unsafe { borrow(context, "context") }.map(|context| &context.0)
    }

    unsafe fn number(context: *const Self, which: fn(&allfold::Context) -> usize) -> c_int {
        // SAFETY: the header's rules.
        guard_or(-1, || Ok(to_int(which(unsafe { Self::read(context) }?))))
    }
}

/// This process's number in the group, from 0. This and the next four return -1 if they fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_rank(context: *const Context) -> c_int {
    // SAFETY: the header's rules.
    unsafe { Context::number(context, allfold::Context::rank) }
}

/// How many ranks the group has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_size(context: *const Context) -> c_int {
    // SAFETY: the header's rules.
    unsafe { Context::number(context, allfold::Context::size) }
}

/// This process's number among the group's ranks on its host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_local_rank(context: *const Context) -> c_int {
    // SAFETY: the header's rules.
    unsafe { Context::number(context, allfold::Context::local_rank) }
}

/// How many of the group's ranks are on this host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_local_size(context: *const Context) -> c_int {
    // SAFETY: the header's rules.
    unsafe { Context::number(context, allfold::Context::local_size) }
}

/// Fills `hosts`, which has room for every rank, with the number of each rank's host. Hosts are
/// numbered from 0, in the order of their lowest ranks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_hosts(context: *const Context, hosts: *mut c_int) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let numbers = Context::read(context)?.hosts().iter().map(|&host| to_int(host));
        Out::required(hosts, "hosts")?.set_all(numbers);
        Ok(())
    })
}

/// How many seconds a call through this handle may take.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_timeout(context: *const Context) -> f64 {
    // SAFETY: the header's rules.
    guard_or(-1.0, || Ok(to_seconds(unsafe { Context::read(context) }?.timeout())))
}

/// Another handle on the same group, whose calls may take `seconds`. INFINITY is no limit. Groups
/// that are made through it start with that limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_with_timeout(
    context: *const Context,
    seconds: f64,
    out: *mut *mut Context,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || Ok(Context(Context::read(context)?.with_timeout(duration(seconds)?))))
    })
}

/// Another handle on the same group, whose collectives are ordered only among those under `tag`, so
/// that threads can use the group at once. The default is 0. Messages have tags of their own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_with_tag(
    context: *const Context,
    tag: u32,
    out: *mut *mut Context,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(Context(Context::read(context)?.with_tag(tag)))) })
}

/// Another handle on the same group, whose reductions round as `precision` says. All ranks must make
/// a call with the same one. The default is the setting "precision".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_with_precision(
    context: *const Context,
    precision: MaybeUninit<Precision>,
    out: *mut *mut Context,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            Ok(Context(Context::read(context)?.with_precision(read_precision(precision)?)))
        })
    })
}

/// Ends the group: every call in it, here and on the other ranks, fails with ALLFOLD_ABORTED and
/// `reason`, which may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_abort(context: *const Context, reason: *const c_char) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        Context::read(context)?.abort(&abort_reason(reason));
        Ok(())
    })
}

/// Fails with the cause if the group has ended. It does not communicate.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_check(context: *const Context) -> Status {
    // SAFETY: the header's rules.
    guard(|| Ok(unsafe { Context::read(context) }?.failure().map_or(Ok(()), Err)?))
}

/// Closes the group for all its handles, which must still be freed. Unfinished requests fail. It
/// reports what freeing cannot: a failure that no call has returned, or data that peers did not confirm.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_close(context: *const Context) -> Status {
    // SAFETY: the header's rules.
    guard(|| Ok(unsafe { Context::read(context) }?.clone().close()?))
}

/// The group closes when its last handle and request are freed. No other rank need wait for that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_context_free(context: *mut Context) {
    // SAFETY: the header's rules.
    unsafe { free(context) }
}
