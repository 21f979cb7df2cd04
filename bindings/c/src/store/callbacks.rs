//! A store made of the user's functions.

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use allfold::Error;
use allfold::store::Bytes;

use super::Store;
use crate::arguments::{Checked, array, borrow, optional_text, to_seconds};
use crate::handle::create;
use crate::reply::{Release, Reply, User};
use crate::status::{Status, guard};

/// Your own store. Zero it, set `size` to its sizeof, and fill it in: later versions may add
/// optional fields at the end.
///
/// Each function returns 0 unless it fails. Each but `wait` must be atomic, and once it has
/// returned every user of the store must see its effect. Values may hold any bytes, or none.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Callbacks {
    size: usize,
    /// Stores `value` under `key`, in place of any earlier one.
    set: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            key: *const c_char,
            value: *const c_void,
            length: usize,
            reply: *mut Reply,
        ) -> c_int,
    >,
    /// Replies with the value of `key`. If it is missing, returns at once with no reply.
    get: Option<
        unsafe extern "C" fn(user: *mut c_void, key: *const c_char, reply: *mut Reply) -> c_int,
    >,
    /// Waits until `key` exists, for up to `seconds`, which may be 0 or INFINITY. Sets `*found`.
    wait: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            key: *const c_char,
            seconds: f64,
            found: *mut bool,
            reply: *mut Reply,
        ) -> c_int,
    >,
    /// Adds to the number under `key`, which is 0 if it is missing. Sets `*sum`.
    add: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            key: *const c_char,
            amount: i64,
            sum: *mut i64,
            reply: *mut Reply,
        ) -> c_int,
    >,
    /// Stores `desired` if `key` holds `expected`, or is missing and `expected` is empty. Then acts
    /// as `get` does.
    compare_set: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            key: *const c_char,
            expected: *const c_void,
            expected_length: usize,
            desired: *const c_void,
            desired_length: usize,
            reply: *mut Reply,
        ) -> c_int,
    >,
    /// Removes `key`. Sets `*existed`.
    erase: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            key: *const c_char,
            existed: *mut bool,
            reply: *mut Reply,
        ) -> c_int,
    >,
    /// Optional.
    release: Release,
    /// Optional: the IP address at this host's end of its route to the store. Ranks listen there.
    local_address: *const c_char,
    /// Optional: the IP address at which this host reaches the store.
    server_address: *const c_char,
}

impl Callbacks {
    unsafe fn read(callbacks: *const Self) -> Checked<Self> {
        // SAFETY: the header's rules. No more than `size` bytes are read, and any field may be zero.
        unsafe {
            let (size, known) =
                (*borrow(callbacks.cast::<usize>(), "callbacks")?, size_of::<Self>());
            // Programs that were built before any later field must keep working.
            let first = offset_of!(Self, server_address) + size_of::<*const c_char>();
            if !(first..=4096).contains(&size) {
                return Err(format!(
                    "`callbacks->size` is {size}, but should be its sizeof, {known}"
                ));
            }
            let bytes = array(callbacks.cast::<u8>(), size, "callbacks")?;
            if bytes.iter().skip(known).any(|&it| it != 0) {
                return Err("`callbacks` sets fields of a later version of allfold".into());
            }
            let mut callbacks = MaybeUninit::<Self>::zeroed();
            bytes.as_ptr().copy_to(callbacks.as_mut_ptr().cast(), size.min(known));
            let callbacks = callbacks.assume_init();
            let required = [
                ("set", callbacks.set.is_some()),
                ("get", callbacks.get.is_some()),
                ("wait", callbacks.wait.is_some()),
                ("add", callbacks.add.is_some()),
                ("compare_set", callbacks.compare_set.is_some()),
                ("erase", callbacks.erase.is_some()),
            ];
            let missing = required.iter().find(|(_, is_given)| !is_given);
            missing.map_or(Ok(callbacks), |(name, _)| Err(format!("`callbacks->{name}` is null")))
        }
    }
}

struct CallbackStore {
    callbacks: Callbacks,
    user: User,
    local_address: Option<IpAddr>,
    server_address: Option<IpAddr>,
}

// SAFETY: the pointers in `callbacks` that are not functions are never read again.
unsafe impl Send for CallbackStore {}
// SAFETY: as above.
unsafe impl Sync for CallbackStore {}

/// Calls one callback, between its first two arguments and its last. Gives its reply.
macro_rules! ask {
    ($store:ident.$callback:ident($key:expr $(, $argument:expr)*)) => {{
        let callback = $store.callbacks.$callback.expect("it was checked when the store was made");
        let reply = CString::new($key).map_err(|_| format!("the key {:?} holds a zero byte", $key));
        let reply = reply.and_then(|key| {
            // SAFETY: the arguments are what the header promises to the callback.
            Reply::of(stringify!($callback), |reply| unsafe {
                callback($store.user.get(), key.as_ptr(), $($argument,)* reply)
            })
        });
        reply.map(|value| value.map(Bytes::from)).map_err(|why| Error::store("from callbacks", why))
    }};
}

impl allfold::store::Store for CallbackStore {
    fn set(&self, key: &str, value: &[u8]) -> allfold::Result<()> {
        ask!(self.set(key, value.as_ptr().cast(), value.len())).map(drop)
    }

    fn get(&self, key: &str) -> allfold::Result<Option<Bytes>> {
        ask!(self.get(key))
    }

    fn wait(&self, keys: &[&str], timeout: Duration) -> allfold::Result<()> {
        let (start, mut missing) = (Instant::now(), Vec::new());
        for &key in keys {
            let left = (to_seconds(timeout) - start.elapsed().as_secs_f64()).max(0.0);
            let mut found = false;
            ask!(self.wait(key, left, &raw mut found))?;
            missing.extend((!found).then(|| key.to_owned()));
        }
        if missing.is_empty() { Ok(()) } else { Err(Error::store_timed_out(missing, timeout)) }
    }

    fn add(&self, key: &str, amount: i64) -> allfold::Result<i64> {
        let mut sum = 0;
        ask!(self.add(key, amount, &raw mut sum)).map(|_| sum)
    }

    fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> allfold::Result<Bytes> {
        let (old, new) = (expected.as_ptr().cast(), desired.as_ptr().cast());
        let held = ask!(self.compare_set(key, old, expected.len(), new, desired.len()))?;
        Ok(held.unwrap_or_else(|| Bytes::copy_from_slice(expected)))
    }

    fn delete(&self, key: &str) -> allfold::Result<bool> {
        let mut existed = false;
        ask!(self.erase(key, &raw mut existed)).map(|_| existed)
    }

    fn local_address(&self) -> Option<IpAddr> {
        self.local_address
    }

    fn server_address(&self) -> Option<IpAddr> {
        self.server_address
    }
}

unsafe fn address(text: *const c_char, name: &str) -> Checked<Option<IpAddr>> {
    // SAFETY: the header's rules.
    let text = unsafe { optional_text(text, name) }?.map(str::trim).filter(|it| !it.is_empty());
    let parse = |text: &str| {
        let bare = text.trim_start_matches('[').trim_end_matches(']');
        bare.parse().map_err(|_| format!("`{name}` is {text:?}, which is no IP address"))
    };
    text.map(parse).transpose()
}

/// A store that calls `callbacks`, which it copies, with `user`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_store_from_callbacks(
    callbacks: *const Callbacks,
    user: *mut c_void,
    out: *mut *mut Store,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let callbacks = Callbacks::read(callbacks)?;
            let local_address = address(callbacks.local_address, "callbacks->local_address")?;
            let server_address = address(callbacks.server_address, "callbacks->server_address")?;
            let user = User::new(user, callbacks.release);
            Ok(Store::new(CallbackStore { callbacks, user, local_address, server_address }))
        })
    })
}
