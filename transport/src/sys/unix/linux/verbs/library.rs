//! Loads libibverbs when it is first needed, and owns the objects that it makes.

use std::ffi::{c_char, c_int, c_void};
use std::io::{self, ErrorKind};
use std::ptr::NonNull;
use std::sync::OnceLock;

use super::ffi::*;

macro_rules! library {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
            _handle: libloading::Library,
        }

        fn open() -> Result<Library, libloading::Error> {
            // SAFETY: loading it only registers its drivers, and the types are those of its header.
            unsafe {
                let handle = libloading::Library::new("libibverbs.so.1")?;
                Ok(Library { $($name: *handle.get(stringify!($name).as_bytes())?,)* _handle: handle })
            }
        }
    };
}
with_functions!(library);

impl Library {
    pub fn load() -> io::Result<&'static Self> {
        static LIBRARY: OnceLock<Result<Library, libloading::Error>> = OnceLock::new();
        // Before Linux 5.12, a fork could otherwise take the queues' pages from under the device.
        // SAFETY: it may be called at any time, and fails if it comes too late.
        let prepare = |library: &Self| _ = unsafe { (library.ibv_fork_init)() };
        LIBRARY.get_or_init(|| open().inspect(prepare)).as_ref().map_err(|error| {
            let why = format!(
                "{error}. Install libibverbs from rdma-core 32 or later: the packages are libibverbs1 \
                 and ibverbs-providers on Debian and Ubuntu, and libibverbs on Red Hat"
            );
            io::Error::new(ErrorKind::NotFound, why)
        })
    }
}

/// An object of the library's, which is destroyed on drop.
pub struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes the result of a call that has just returned, and that gives null for an error.
    ///
    /// # Safety
    ///
    /// `destroy` must be the object's destructor, and what the object was made from must outlive it.
    pub unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        Ok(Self { object: NonNull::new(object).ok_or_else(io::Error::last_os_error)?, destroy })
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the promise of `new`.
        unsafe { (self.destroy)(self.as_ptr()) };
    }
}

/// Makes reading events from `descriptor` fail at once if there is none.
pub fn stop_blocking(descriptor: c_int) -> io::Result<()> {
    // SAFETY: it touches no memory.
    check(unsafe { libc::fcntl(descriptor, libc::F_SETFL, libc::O_NONBLOCK) })
}

/// The outcome of a call that returns its error's number.
#[inline]
pub fn check(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        // Some drivers return -1 and set `errno`.
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.abs())),
    }
}
