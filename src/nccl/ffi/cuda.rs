//! What is used of `cuda.h`.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;

use super::{Handle, functions};
use crate::{Error, Operation, Result};

const FILE: &str = "libcuda.so.1";

pub const NOT_READY: c_int = 600;
pub const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
/// A stream that neither waits for the default stream nor holds it up.
pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const EVENT_DISABLE_TIMING: c_uint = 2;
/// Pinned host memory that every context can copy to, and that streams and kernels can address.
pub const REGISTER_PORTABLE_AND_MAPPED: c_uint = 3;
pub const IPC_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
/// Waits until the word minus the value, as a signed number, is not negative.
pub const WAIT_VALUE_GEQ: c_uint = 0;

/// Each kernel is loaded at its first launch.
pub const LAZY_LOADING: c_int = 2;
/// Stream handles up to this one stand for a default stream of whichever context is current.
pub const LAST_DEFAULT_STREAM: usize = 2;

/// `CUipcMemHandle`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct IpcHandle(pub [u8; 64]);

functions!(Cuda {
    fn cuInit(flags: c_uint);
    fn cuGetErrorString(status: c_int, text: *mut *const c_char);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut c_int, ordinal: c_int);
    fn cuDeviceGetName(name: *mut u8, capacity: c_int, device: c_int);
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int);
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
    fn cuCtxPushCurrent_v2(context: Handle);
    fn cuCtxPopCurrent_v2(context: *mut Handle);
    fn cuCtxGetDevice(device: *mut c_int);
    fn cuCtxSynchronize();
    fn cuStreamCreate(stream: *mut Handle, flags: c_uint);
    fn cuStreamGetCtx(stream: Handle, context: *mut Handle);
    fn cuStreamQuery(stream: Handle);
    fn cuStreamSynchronize(stream: Handle);
    fn cuStreamDestroy_v2(stream: Handle);
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize);
    fn cuMemFree_v2(address: u64);
    fn cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: Handle);
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: Handle);
    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: Handle);
    fn cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: Handle);
    fn cuMemHostRegister_v2(start: *mut c_void, bytes: usize, flags: c_uint);
    fn cuMemHostUnregister(start: *mut c_void);
    fn cuMemHostGetDevicePointer_v2(address: *mut u64, start: *mut c_void, flags: c_uint);
    fn cuEventCreate(event: *mut Handle, flags: c_uint);
    fn cuEventRecord(event: Handle, stream: Handle);
    fn cuEventQuery(event: Handle);
    fn cuEventDestroy_v2(event: Handle);
    fn cuStreamIsCapturing(stream: Handle, status: *mut c_int);
    fn cuLaunchHostFunc(stream: Handle, function: unsafe extern "C" fn(*mut c_void), data: *mut c_void);
});

// Only windows need these, and drivers before CUDA 12.0 lack some of them.
functions!(OneSided {
    fn cuIpcGetMemHandle(handle: *mut IpcHandle, address: u64);
    fn cuIpcOpenMemHandle_v2(address: *mut u64, handle: IpcHandle, flags: c_uint);
    fn cuIpcCloseMemHandle(address: u64);
    fn cuModuleGetLoadingMode(mode: *mut c_int);
    fn cuStreamGetId(stream: Handle, id: *mut u64);
    fn cuStreamWriteValue64_v2(stream: Handle, address: u64, value: u64, flags: c_uint);
    fn cuStreamWaitValue64_v2(stream: Handle, address: u64, value: u64, flags: c_uint);
});

impl OneSided {
    pub fn load() -> Result<Self, String> {
        super::open(FILE.as_ref()).and_then(Self::find)
    }
}

impl Cuda {
    /// Loads and starts the driver.
    pub fn load() -> Result<Self> {
        let cuda = super::open(FILE.as_ref()).and_then(Self::find).map_err(|cause| {
            let reason = format!(
                "could not load the CUDA driver from {FILE}: {cause}. \
                 Install NVIDIA's driver, or add its directory to LD_LIBRARY_PATH"
            );
            Error::NoGpu { reason }
        })?;
        // SAFETY: it has no preconditions.
        match unsafe { (cuda.cuInit)(0) } {
            0 => Ok(cuda),
            status => Err(Error::NoGpu {
                reason: format!(
                    "the CUDA driver did not start: {}. Check nvidia-smi and CUDA_VISIBLE_DEVICES",
                    cuda.explain(status)
                ),
            }),
        }
    }

    #[inline]
    pub fn check(&self, operation: Operation, function: &'static str, code: c_int) -> Result<()> {
        match code {
            0 => Ok(()),
            _ => Err(Error::Gpu { operation, function, code, cause: self.explain(code) }),
        }
    }

    #[cold]
    fn explain(&self, status: c_int) -> String {
        let mut text = ptr::null();
        // SAFETY: the driver leaves `text` null, or points it at a static string.
        unsafe {
            (self.cuGetErrorString)(status, &mut text);
            super::owned(text)
        }
    }
}
