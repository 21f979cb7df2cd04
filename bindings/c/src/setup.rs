//! Devices, and the ways to make a context.

use std::ffi::{c_int, c_void};

use allfold::{Error, TcpDevice};

use crate::arguments::{borrow, borrow_optional, natural};
use crate::context::Context;
use crate::handle::{create, free};
use crate::options::Options;
use crate::reply::Reply;
use crate::status::{Result, Status, guard};
use crate::store::Store;

/// A listener, and the connections and threads that the contexts made on it share. Wherever a
/// function takes one, null stands for a new one with the environment's settings.
pub struct Device(TcpDevice);

impl Device {
    unsafe fn read(device: *const Self) -> Result<TcpDevice> {
        // SAFETY: the header's rules.
        match unsafe { borrow_optional(device, "device") }? {
            Some(device) => Ok(device.0.clone()),
            None => Ok(TcpDevice::new(&allfold::Options::from_env()?)?),
        }
    }
}

/// Makes an endpoint for allfold_context_connect and its kin. Its groups share its connections.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_device_create(
    options: *const Options,
    out: *mut *mut Device,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(Device(TcpDevice::new(&Options::read(options)?)?))) })
}

/// Frees the handle. The device lasts until its contexts are freed too. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_device_free(device: *mut Device) {
    // SAFETY: the header's rules.
    unsafe { free(device) }
}

/// Joins the job that `options` describe. If they are null, that is the job of whatever launched
/// this process, or else a world of one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_context_create(
    options: *const Options,
    out: *mut *mut Context,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || Ok(Context(allfold::Context::from_options(&Options::read(options)?)?)))
    })
}

/// Meets the other ranks of a group of `size` in `store`, which is not needed afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_context_connect(
    store: *const Store,
    device: *const Device,
    rank: c_int,
    size: c_int,
    out: *mut *mut Context,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let store = &borrow(store, "store")?.table;
            let (rank, size) = (natural(rank, "rank")?, natural(size, "size")?);
            Ok(Context(allfold::Context::connect(store, &Device::read(device)?, rank, size)?))
        })
    })
}

/// Fills `output` with every rank's `length` bytes of `input`, in order. Returns 0 unless it fails.
pub type AllGather = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        input: *const c_void,
        output: *mut c_void,
        length: usize,
        reply: *mut Reply,
    ) -> c_int,
>;

/// Meets the other ranks through your own all-gather, such as MPI's. It is called at most once, on
/// this thread, with the same length on every rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_context_from_all_gather(
    all_gather: AllGather,
    user: *mut c_void,
    device: *const Device,
    rank: c_int,
    size: c_int,
    out: *mut *mut Context,
) -> Status {
    // SAFETY: the header's rules. `output` has the room that the callback is promised.
    guard(|| unsafe {
        create(out, || {
            let all_gather = all_gather.ok_or_else(|| "`all_gather` is null".to_owned())?;
            let (rank, size) = (natural(rank, "rank")?, natural(size, "size")?);
            let gather = |own: &[u8]| {
                let mut output = vec![0; own.len() * size];
                let (from, into) = (own.as_ptr().cast(), output.as_mut_ptr().cast());
                Reply::of("all_gather", |reply| all_gather(user, from, into, own.len(), reply))
                    .map_err(Error::rendezvous)?;
                Ok(output.chunks(own.len()).map(Vec::from).collect())
            };
            let device = Device::read(device)?;
            Ok(Context(allfold::Context::from_all_gather(&device, rank, size, gather)?))
        })
    })
}

/// Waits in `store` until a running group admits this process with allfold_grow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_context_join(
    store: *const Store,
    device: *const Device,
    out: *mut *mut Context,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let store = &borrow(store, "store")?.table;
            Ok(Context(allfold::Context::join(store, &Device::read(device)?)?))
        })
    })
}
