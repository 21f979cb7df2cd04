//! Waits for any one of several requests.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::handle::{RequestHandle, have_ended};

/// A request has room for one waker, and another thread that waits for it may replace ours.
const POLL_EVERY: Duration = Duration::from_millis(20);

/// A [`Request`](super::Request) or a [`Pending`](super::Pending), for [`wait_any`].
pub trait InFlight: sealed::Calls {}

pub(super) mod sealed {
    use super::{Arc, RequestHandle};

    pub struct Handles<'a>(pub(in crate::context) &'a [Arc<RequestHandle>]);

    pub trait Calls {
        /// The calls that its `wait` waits for, in that order.
        fn handles(&self) -> Handles<'_>;
    }
}

/// Blocks until one of `requests` has finished, and gives the index of the first that has. Its
/// `wait` then gives its outcome at once. The requests may belong to different groups.
///
/// It gives `None` if there are no requests, or if none finishes within `patience`.
/// [`Duration::MAX`] is no limit.
///
/// ```
/// use std::time::Duration;
///
/// let context = allfold::Context::from_env()?;
/// let (me, mut work, mut stop) = (context.rank(), [0u8; 64], [0u8; 0]);
/// context.send(&[0u8; 0], me, 1)?;
/// context.scope(|scope| {
///     let (work, stop) = (scope.recv(&mut work, me, 0), scope.recv(&mut stop, me, 1));
///     assert_eq!(allfold::wait_any(&[&work, &stop], Duration::MAX), Some(1));
///     work.cancel();
///     stop.wait()
/// })?;
/// # Ok::<(), allfold::Error>(())
/// ```
pub fn wait_any(requests: &[&dyn InFlight], patience: Duration) -> Option<usize> {
    let limit = Instant::now().checked_add(patience);
    let lists = || requests.iter().map(|request| request.handles().0);
    let Some(first) = lists().flatten().next() else { return (!requests.is_empty()).then_some(0) };
    if lists().flatten().all(|handle| handle.shares_device(first))
        && let Ok(mut locked) = first.lock_device()
    {
        return locked.wait_for_outcomes(limit, |has_succeeded| {
            lists().position(|list| have_ended(list, |handle| handle.peek(&mut *has_succeeded)))
        });
    }
    // No thread can drive several devices, so their background threads do.
    let waker = thread_waker();
    loop {
        if let Some(index) = lists().position(|list| have_ended(list, |it| it.watch(&waker))) {
            return Some(index);
        }
        let left =
            limit.map_or(Some(POLL_EVERY), |it| it.checked_duration_since(Instant::now()))?;
        thread::park_timeout(left.min(POLL_EVERY));
    }
}

/// A waker that unparks this thread.
pub(crate) fn thread_waker() -> Waker {
    Waker::from(Arc::new(Unpark(thread::current())))
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
