//! Calls whose future has been dropped, and which go on by themselves.

use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Wake, Waker};

use allfold_transport::log;

use super::handle::{RequestHandle, RequestSet, have_ended};

/// The waker of an unfinished call is what keeps it alive.
pub(super) struct Detached(Mutex<Option<Calls>>);

struct Calls {
    /// Declared first, so that the calls end before their buffers are freed.
    requests: RequestSet,
    _buffers: Box<dyn Send>,
}

impl Detached {
    pub fn adopt(requests: RequestSet, buffers: Box<dyn Send>) {
        // A receive would take a message that nobody can read.
        requests.unsettled().iter().filter(|it| it.is_receive()).for_each(|it| it.cancel());
        Arc::new(Self(Mutex::new(Some(Calls { requests, _buffers: buffers })))).wake();
    }

    fn unsettled(&self) -> Vec<Arc<RequestHandle>> {
        let calls = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        calls.as_ref().map(|calls| calls.requests.unsettled()).unwrap_or_default()
    }
}

impl Wake for Detached {
    // Taking a device's lock can run this again, so it holds no lock of its own meanwhile.
    fn wake(self: Arc<Self>) {
        let (handles, waker) = (self.unsettled(), Waker::from(self.clone()));
        if !have_ended(&handles, |handle| handle.watch(&waker)) {
            return;
        }
        let calls = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        if calls.is_some()
            && let Err(error) = handles.iter().try_for_each(|handle| handle.wait().map(drop))
        {
            log!(WARN, "a future was dropped, and then {error}");
        }
    }
}
