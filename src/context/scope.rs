//! Non-blocking calls on borrowed buffers.

use std::marker::PhantomData;

use super::Context;
use super::handle::RequestSet;
use super::request::Request;
use crate::execute::Call;
use crate::{Error, Result};

/// Starts calls whose buffers are borrowed for `'a`. See [`Context::scope`].
#[derive(Debug)]
pub struct Scope<'scope, 'a> {
    context: Context,
    requests: &'scope RequestSet,
    /// Invariant, or a shorter borrow could pass for `'a`.
    borrows: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl Context {
    /// Runs `body`, which may start many calls and compute while they advance.
    ///
    /// The calls' buffers stay borrowed until the scope ends. Whatever is unfinished then is
    /// cancelled, on a panic too, so nothing touches them afterwards.
    ///
    /// ```
    /// use allfold::{Context, ReduceOp};
    ///
    /// let context = Context::from_env()?;
    /// let (mut early, mut late) = (vec![1.0f32; 1024], vec![0.0f32; 1024]);
    /// context.scope(|scope| {
    ///     let request = scope.all_reduce(&mut early, ReduceOp::Sum);
    ///     late.fill(2.0); // overlaps the all-reduce
    ///     request.wait()
    /// })?;
    /// # Ok::<(), allfold::Error>(())
    /// ```
    ///
    /// A buffer that does not outlive the scope cannot be used:
    ///
    /// ```compile_fail,E0597
    /// # let context = allfold::Context::from_env()?;
    /// context.scope(|scope| {
    ///     let mut local = [0u8; 4];
    ///     std::mem::forget(scope.recv(&mut local, 0, 0));
    ///     Ok::<(), allfold::Error>(())
    /// })?;
    /// # Ok::<(), allfold::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `body`'s. If it succeeds, the first error of a request that it neither saw nor cancelled,
    /// which is [`Error::Cancelled`] for one that it left unfinished.
    pub fn scope<'a, T, E: From<Error>>(
        &self,
        body: impl for<'scope> FnOnce(&Scope<'scope, 'a>) -> Result<T, E>,
    ) -> Result<T, E> {
        let requests = RequestSet::default();
        let value = body(&Scope::new(self, &requests))?;
        let unseen = requests.unsettled();
        drop(requests);
        unseen.iter().try_for_each(|handle| handle.wait().map(drop))?;
        Ok(value)
    }
}

impl<'scope, 'a> Scope<'scope, 'a> {
    /// The request set must be dropped before `'a` ends.
    pub(super) fn new(context: &Context, requests: &'scope RequestSet) -> Self {
        Self { context: context.clone(), requests, borrows: PhantomData }
    }

    /// The same scope, for calls through another handle: another group, tag or timeout.
    #[must_use]
    pub fn on(&self, context: &Context) -> Self {
        Self::new(context, self.requests)
    }

    /// Waits for every call that the scope has started, and has not yet waited for or cancelled.
    ///
    /// # Errors
    ///
    /// The first of theirs, in the order that they started.
    pub fn wait_all(&self) -> Result<()> {
        self.requests.unsettled().iter().try_for_each(|handle| handle.wait().map(drop))
    }

    pub(super) fn context(&self) -> &Context {
        &self.context
    }

    pub(super) fn start<T>(&self, call: Call<'a>) -> Request<'scope, T> {
        let Context { member, is_attended, .. } = &self.context;
        // SAFETY: the request set cancels the request before `'a` ends, whatever becomes of its handle.
        let handle =
            unsafe { self.requests.start(member, self.context.options(), *is_attended, call) };
        Request { handle, marker: PhantomData }
    }
}
