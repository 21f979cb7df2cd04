//! Turns a collective's or a message's arguments into the library's.
//!
//! A refused collective must still take its number, or the other ranks would be given the next
//! call's data. So a bad argument that only this crate can see is noted, and the call goes ahead
//! with null tensors: the library refuses those, and our reason replaces its own.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use allfold::{DType, Error, ReduceOp, Reduction, Tensor, TensorMut};

use crate::arguments::{Checked, Out, array, natural};
use crate::context::Context;
use crate::dtype::{Dtype, read_dtype};
use crate::op::{Op, read_op};
use crate::request::Request;
use crate::status::{Failure, Result};

/// A call being put together. Its tensors come last, once all other arguments are checked.
pub(crate) struct Call<'a> {
    pub context: &'a allfold::Context,
    dtype: DType,
    request: Option<Out<*mut Request>>,
    refusal: Option<String>,
}

/// Makes the call, or starts it if the caller wants a request. `$deliver` is shown how it ended.
macro_rules! submit {
    ($call:ident.$method:ident($($argument:expr),*)) => {
        submit!($call.$method($($argument),*), |_| ())
    };
    ($call:ident.$method:ident($($argument:expr),*), $deliver:expr) => {
        if let Some(out) = $call.request() {
            let pending = $call.context.start((), |scope, ()| scope.$method($($argument),*));
            $crate::request::Request::give(out, pending, $deliver)
        } else {
            let outcome = $call.context.$method($($argument),*);
            $call.finish(outcome, $deliver)
        }
    };
}
pub(crate) use submit;

impl Call<'_> {
    #[inline]
    pub unsafe fn new(context: *const Context, request: *mut *mut Request) -> Result<Self> {
        // SAFETY: the header's rules.
        unsafe {
            let request = (!request.is_null()).then(|| Out::handle(request, "request")).transpose();
            let context = Context::read(context)?;
            let mut call = Self { context, dtype: DType::U8, request: None, refusal: None };
            call.request = call.note(request).flatten();
            Ok(call)
        }
    }

    #[inline]
    pub unsafe fn typed(
        context: *const Context,
        dtype: MaybeUninit<Dtype>,
        request: *mut *mut Request,
    ) -> Result<Self> {
        // SAFETY: the header's rules.
        let (mut call, dtype) = unsafe { (Self::new(context, request)?, read_dtype(dtype)) };
        call.dtype = call.note(dtype).unwrap_or(DType::U8);
        Ok(call)
    }

    /// The argument, unless it is bad. The first reason to refuse the call is kept.
    #[inline]
    pub fn note<T>(&mut self, argument: Checked<T>) -> Option<T> {
        argument.map_err(|refusal| self.refusal.get_or_insert(refusal)).ok()
    }

    #[inline]
    pub unsafe fn op(&mut self, op: MaybeUninit<Op>) -> Reduction {
        // SAFETY: the header's rules.
        self.note(unsafe { read_op(op) }).unwrap_or(ReduceOp::Sum.into())
    }

    #[inline]
    pub fn rank(&mut self, rank: c_int, name: &str) -> usize {
        self.note(natural(rank, name)).unwrap_or(usize::MAX)
    }

    /// A copy of one count for each rank, and their total.
    pub unsafe fn counts(&mut self, counts: *const usize, name: &str) -> (Vec<usize>, usize) {
        let size = self.context.size();
        // SAFETY: the header's rules.
        let counts =
            self.note(unsafe { array(counts, size, name) }).map_or(vec![0; size], Vec::from);
        let total = counts.iter().fold(0usize, |total, &count| total.saturating_add(count));
        let fits = total.saturating_mul(self.dtype.size()) <= isize::MAX as usize;
        self.note(
            fits.then_some(())
                .ok_or_else(|| format!("`{name}` add up to more than memory can hold")),
        );
        (counts, total)
    }

    /// The elements in one block of `count` for each rank.
    #[inline]
    pub fn for_all(&self, count: usize) -> usize {
        count.saturating_mul(self.context.size())
    }

    #[inline]
    pub fn is_root(&self, root: usize) -> bool {
        self.context.rank() == root
    }

    #[inline]
    pub fn span(&self, start: *const c_void, count: usize) -> Range<usize> {
        start.addr()..start.addr().saturating_add(count.saturating_mul(self.dtype.size()))
    }

    #[inline]
    pub unsafe fn input(&self, start: *const c_void, count: usize) -> Tensor<'static> {
        let (start, count) = self.null_if_refused(start.cast_mut(), count);
        // SAFETY: the header's rules, which keep it valid until the call has ended.
        unsafe { Tensor::from_raw_parts(start, count, self.dtype) }
    }

    #[inline]
    pub unsafe fn output(&self, start: *mut c_void, count: usize) -> TensorMut<'static> {
        let (start, count) = self.null_if_refused(start, count);
        // SAFETY: as for an input.
        unsafe { TensorMut::from_raw_parts(start, count, self.dtype) }
    }

    /// An input and an output, which must be apart. Each is its address and its count.
    #[inline]
    pub unsafe fn apart(
        &mut self,
        input: (*const c_void, usize),
        output: (*mut c_void, usize),
    ) -> (Tensor<'static>, TensorMut<'static>) {
        if overlap(&self.span(input.0, input.1), &self.span(output.0, output.1)) {
            self.note::<()>(Err("`input` and `output` overlap".into()));
        }
        // SAFETY: the header's rules.
        unsafe { (self.input(input.0, input.1), self.output(output.0, output.1)) }
    }

    #[inline]
    fn null_if_refused(&self, start: *mut c_void, count: usize) -> (*mut u8, usize) {
        if self.has_refusal() { (ptr::null_mut(), count.max(1)) } else { (start.cast(), count) }
    }

    #[inline]
    pub fn has_refusal(&self) -> bool {
        self.refusal.is_some()
    }

    /// For a message's call that has no tensor to make null. It takes no number.
    pub fn unless_refused(mut self) -> Checked<Self> {
        self.refusal.take().map_or(Ok(self), Err)
    }

    /// For the collective `name`, which has no tensor to make null: the argument, or else a refusal
    /// that an all-gather stands in for.
    pub fn require<T>(&self, name: &'static str, argument: Checked<T>) -> Result<T> {
        let refusal = match (self.refusal.clone(), argument) {
            (None, Ok(argument)) => return Ok(argument),
            (Some(refusal), _) | (_, Err(refusal)) => refusal,
        };
        // SAFETY: the library touches no null tensor.
        let null = unsafe { Tensor::from_raw_parts(ptr::null(), 1, DType::U8) };
        let mut error = self.context.all_gather(null, &mut [0u8; 0]).expect_err("it is null");
        if let Error::Refused { operation, .. } = &mut error {
            operation.name = name;
        }
        Err(reworded(error, Some(refusal)))
    }

    /// Where to put a request, if the call is to have one.
    #[inline]
    pub fn request(&self) -> Option<&Out<*mut Request>> {
        self.request.as_ref().filter(|_| !self.has_refusal())
    }

    #[inline]
    pub fn finish<T>(
        self,
        outcome: allfold::Result<T>,
        deliver: impl FnOnce(&allfold::Result<T>),
    ) -> Result {
        deliver(&outcome);
        outcome.map(drop).map_err(|error| reworded(error, self.refusal))
    }
}

/// Whether two buffers share a byte. The library has better words for one that is null or endless.
#[inline]
pub(crate) fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    let is_real = |span: &Range<usize>| span.start != 0 && span.len() <= isize::MAX as usize;
    one.start.max(other.start) < one.end.min(other.end) && is_real(one) && is_real(other)
}

#[cold]
fn reworded(mut error: Error, refusal: Option<String>) -> Failure {
    if let (Error::Refused { reason, .. }, Some(refusal)) = (&mut error, refusal) {
        *reason = refusal;
    }
    error.into()
}
