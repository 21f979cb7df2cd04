//! Non-blocking calls that own their buffers.

use std::marker::PhantomData;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::{Duration, Instant};

use super::Context;
use super::any::InFlight;
use super::any::sealed::{Calls, Handles};
use super::detached::Detached;
use super::handle::{RequestHandle, RequestSet};
use super::request::{Outcome, Request};
use super::scope::Scope;
use crate::{Received, Result};

/// Calls in flight, with the buffers `B` that they use. See [`Context::start`].
///
/// Await it on any executor, or wait for it on a thread. Dropping it cancels what is unfinished,
/// and cancelling a collective ends its group: [`finish_on_drop`](Self::finish_on_drop) avoids that.
/// To keep the buffers after an error, await `&mut pending` and then call [`into_buffers`](Self::into_buffers).
#[must_use = "dropping it cancels its calls"]
#[derive(Debug)]
pub struct Pending<B, T = ()> {
    requests: RequestSet,
    /// The calls to wait for. The last gives the outcome, unless that is `()`.
    handles: Vec<Arc<RequestHandle>>,
    buffers: AliasedBox<B>,
    /// Takes over the calls and their buffers on a drop.
    on_drop: fn(RequestSet, AliasedBox<B>),
    outcome: PhantomData<fn() -> T>,
}

impl Context {
    /// Starts the calls that `calls` makes on `buffers`, and returns a future that owns both.
    ///
    /// It finishes when all the calls have, and gives back the buffers with the outcome of the
    /// request that `calls` returned. The calls advance whether or not it is polled.
    ///
    /// ```
    /// use allfold::{Context, ReduceOp};
    ///
    /// async fn total(context: &Context, values: Vec<f32>) -> allfold::Result<Vec<f32>> {
    ///     let pending = context.start(values, |scope, values| scope.all_reduce(values, ReduceOp::Sum));
    ///     let (values, ()) = pending.await?;
    ///     Ok(values)
    /// }
    /// ```
    pub fn start<B: 'static, T>(
        &self,
        buffers: B,
        calls: impl for<'scope, 'a> FnOnce(&Scope<'scope, 'a>, &'a mut B) -> Request<'scope, T>,
    ) -> Pending<B, T> {
        let mut place = NonNull::from(Box::leak(Box::new(buffers)));
        let mut pending = Pending {
            requests: RequestSet::default(),
            handles: Vec::new(),
            buffers: AliasedBox(Some(place)),
            // The calls end before their buffers are freed.
            on_drop: |requests, _buffers| drop(requests),
            outcome: PhantomData,
        };
        // SAFETY: nothing else reaches the buffers until the request set has ended the calls. If
        // `pending` is forgotten they are leaked, and being `'static` they stay valid.
        let main = calls(&Scope::new(self, &pending.requests), unsafe { place.as_mut() }).handle;
        pending.handles = pending.requests.unsettled();
        let is_main = |handle: &_| main.as_ref().is_some_and(|main| Arc::ptr_eq(handle, main));
        pending.handles.retain(|handle| !is_main(handle));
        pending.handles.extend(main);
        pending
    }
}

impl<B, T: Outcome> Pending<B, T> {
    /// Blocks until the calls have finished. Waiting again gives the same outcome.
    ///
    /// # Errors
    ///
    /// The first of the calls' errors.
    pub fn wait(&self) -> Result<T> {
        self.wait_until(None).expect("a wait with no limit ends with its request")
    }

    /// The outcome, if the calls have finished. It never blocks.
    pub fn test(&self) -> Option<Result<T>> {
        self.wait_for(Duration::ZERO)
    }

    /// The outcome, if the calls finish within `patience`. If they do not, they carry on.
    pub fn wait_for(&self, patience: Duration) -> Option<Result<T>> {
        self.wait_until(Instant::now().checked_add(patience))
    }

    fn wait_until(&self, limit: Option<Instant>) -> Option<Result<T>> {
        let mut last = Ok(Received::NOTHING);
        for handle in &self.handles {
            last = handle.wait_until(limit)?;
            if last.is_err() {
                // An outcome means that the buffers are free.
                self.cancel();
                break;
            }
        }
        Some(last.map(T::from_received))
    }
}

impl<B: Send + 'static, T> Pending<B, T> {
    /// Lets the calls go on if this is dropped, as `select!` and timeouts do to a future. They keep
    /// their buffers, and keep the group open, until they end. An error goes to the log.
    ///
    /// Receives are still cancelled, so that their messages stay for later ones.
    ///
    /// ```
    /// use allfold::{Context, ReduceOp};
    ///
    /// let context = Context::from_env()?;
    /// let pending = context.start(vec![1.0f32; 1024], |scope, values| scope.all_reduce(values, ReduceOp::Sum));
    /// drop(pending.finish_on_drop());
    /// context.barrier()?; // the group is unharmed
    /// # Ok::<(), allfold::Error>(())
    /// ```
    pub fn finish_on_drop(mut self) -> Self {
        self.on_drop = |requests, buffers| Detached::adopt(requests, Box::new(buffers));
        self
    }
}

impl<B, T> InFlight for Pending<B, T> {}

impl<B, T> Calls for Pending<B, T> {
    fn handles(&self) -> Handles<'_> {
        Handles(&self.handles)
    }
}

impl<B, T> Drop for Pending<B, T> {
    fn drop(&mut self) {
        (self.on_drop)(std::mem::take(&mut self.requests), AliasedBox(self.buffers.0.take()));
    }
}

impl<B, T> Pending<B, T> {
    /// Ends the unfinished calls now. Cancelling a collective ends its group.
    pub fn cancel(&self) {
        self.requests.cancel();
    }

    /// Cancels what is unfinished, and gives back the buffers.
    ///
    /// # Panics
    ///
    /// If an await has succeeded, and so has given them back already.
    pub fn into_buffers(mut self) -> B {
        self.take_buffers()
    }

    fn take_buffers(&mut self) -> B {
        self.cancel();
        self.buffers.take().expect("a future is not polled after it has finished")
    }
}

impl<B, T: Outcome> Future for Pending<B, T> {
    type Output = Result<(B, T)>;

    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        let pending = self.get_mut();
        let mut last = Received::NOTHING;
        for handle in &pending.handles {
            last = ready!(handle.poll(task.waker())).inspect_err(|_| pending.cancel())?;
        }
        Poll::Ready(Ok((pending.take_buffers(), T::from_received(last))))
    }
}

/// A box that others point into, which a `Box` itself may not be.
#[derive(Debug)]
struct AliasedBox<B>(Option<NonNull<B>>);

// SAFETY: it owns a `B`, as a `Box` would.
unsafe impl<B: Send> Send for AliasedBox<B> {}
// SAFETY: a shared reference to it gives no access to the `B`.
unsafe impl<B> Sync for AliasedBox<B> {}
impl<B> Unpin for AliasedBox<B> {}

impl<B> AliasedBox<B> {
    fn take(&mut self) -> Option<B> {
        // SAFETY: it came from a `Box`, and its owner has ended the calls that used it.
        self.0.take().map(|place| *unsafe { Box::from_raw(place.as_ptr()) })
    }
}

impl<B> Drop for AliasedBox<B> {
    fn drop(&mut self) {
        self.take();
    }
}
