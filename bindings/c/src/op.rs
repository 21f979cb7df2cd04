//! Reductions. Those that users make are numbers too, so that one parameter serves for all.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use allfold::{ReduceOp, Reduction, with_dtype};

use crate::arguments::{Checked, Out};
use crate::dtype::{Dtype, read_dtype};
use crate::reply::{Release, User};
use crate::status::{Failure, Result, Status, guard};

/// A reduction: one of these, or a value from allfold_op_create or allfold_op_premultiplied_sum.
#[repr(i32)]
pub enum Op {
    /// Integers wrap. For bool it is OR.
    Sum = 1,
    /// Integers wrap. For bool it is AND.
    Product = 2,
    /// A NaN on any rank gives NaN.
    Min = 3,
    /// A NaN on any rank gives NaN.
    Max = 4,
    /// The sum divided by the number of ranks, toward zero for integers. Not for bool.
    Average = 5,
    /// This and the next two are for integers and bool.
    BitAnd = 6,
    BitOr = 7,
    BitXor = 8,
}

const BUILT_IN: [(i32, ReduceOp); ReduceOp::ALL.len()] = [
    (Op::Sum as i32, ReduceOp::Sum),
    (Op::Product as i32, ReduceOp::Product),
    (Op::Min as i32, ReduceOp::Min),
    (Op::Max as i32, ReduceOp::Max),
    (Op::Average as i32, ReduceOp::Average),
    (Op::BitAnd as i32, ReduceOp::BitAnd),
    (Op::BitOr as i32, ReduceOp::BitOr),
    (Op::BitXor as i32, ReduceOp::BitXor),
];

/// No number is given twice, so using a freed reduction is an error like any other.
static NEXT: AtomicI32 = AtomicI32::new(1024);
static MADE: Mutex<BTreeMap<i32, Reduction>> = Mutex::new(BTreeMap::new());

fn made() -> MutexGuard<'static, BTreeMap<i32, Reduction>> {
    MADE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) unsafe fn code(op: MaybeUninit<Op>) -> i32 {
    // SAFETY: C has passed an `int32_t`.
    unsafe { op.as_ptr().cast::<i32>().read() }
}

#[inline]
pub(crate) fn built_in(code: i32) -> Option<ReduceOp> {
    BUILT_IN.iter().find(|(known, _)| *known == code).map(|&(_, op)| op)
}

#[inline]
pub(crate) unsafe fn read_op(op: MaybeUninit<Op>) -> Checked<Reduction> {
    // SAFETY: the header's rules.
    let code = unsafe { code(op) };
    let reduction = built_in(code).map(Reduction::from).or_else(|| made().get(&code).cloned());
    reduction.ok_or_else(|| format!("`op` is {code}, which is no allfold_op, or has been freed"))
}

unsafe fn register(out: *mut Op, make: impl FnOnce() -> Result<Reduction>) -> Result {
    // SAFETY: the header's rules.
    let out = unsafe { Out::required(out.cast::<i32>(), "out") }?;
    out.set(0);
    let code = NEXT.fetch_update(Relaxed, Relaxed, |code| code.checked_add(1)).map_err(|_| {
        Failure::new(Status::ALLFOLD_OVER_LIMIT, "this process has made 2^31 reductions")
    })?;
    let reduction = make()?;
    made().insert(code, reduction);
    out.set(code);
    Ok(())
}

/// Combines each of the `count` elements of `left` with that of `right`, and stores it in `left`.
pub type Combine = Option<
    unsafe extern "C" fn(user: *mut c_void, left: *mut c_void, right: *const c_void, count: usize),
>;

/// Your own reduction of `dtype` elements. It must be associative and commutative, and the same on
/// every rank. `combine` sees a buffer in pieces, cut at any element. `release` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_op_create(
    dtype: MaybeUninit<Dtype>,
    combine: Combine,
    user: *mut c_void,
    release: Release,
    out: *mut Op,
) -> Status {
    // SAFETY: the header's rules.
    unsafe { allfold_op_create_for_records(dtype, 1, true, combine, user, release, out) }
}

/// Like allfold_op_create, where `combine` sees only whole records of `record_len` elements.
/// Its `count`, and every call's, is still in elements. Unless it is `commutative`, the operands are
/// combined in the order of their ranks, and `left` comes from the lower ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_op_create_for_records(
    dtype: MaybeUninit<Dtype>,
    record_len: usize,
    commutative: bool,
    combine: Combine,
    user: *mut c_void,
    release: Release,
    out: *mut Op,
) -> Status {
    // SAFETY: the header's rules. The library gives the closure two slices of one length.
    guard(|| unsafe {
        register(out, || {
            let dtype = read_dtype(dtype)?;
            let combine = combine.ok_or_else(|| "`combine` is null".to_owned())?;
            let user = User::new(user, release);
            let reduction = with_dtype!(dtype, T => Reduction::custom::<T>(move |left, right| {
                combine(user.get(), left.as_mut_ptr().cast(), right.as_ptr().cast(), left.len());
            }));
            let reduction = reduction.with_record_len(record_len);
            Ok(if commutative { reduction } else { reduction.non_commutative() })
        })
    })
}

/// The sum of each rank's elements times that rank's own `factor`, for floating-point elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_op_premultiplied_sum(factor: f64, out: *mut Op) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe { register(out, || Ok(Reduction::premultiplied_sum(factor))) })
}

/// Frees a reduction that you made, and ignores any other value. Calls that use it carry on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_op_free(op: MaybeUninit<Op>) {
    guard(|| {
        // SAFETY: the header's rules.
        let freed = made().remove(&unsafe { code(op) });
        // The user's `release` runs here, outside the lock.
        drop(freed);
        Ok(())
    });
}
