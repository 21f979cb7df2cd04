//! One GPU, and the libraries that drive it.

use std::ffi::{CStr, c_int};
use std::sync::Arc;
use std::{fmt, process};

use super::Version;
use super::ffi::cuda::{COMPUTE_CAPABILITY_MAJOR, Cuda, LAZY_LOADING, OneSided};
use super::ffi::nccl::Nccl;
use super::ffi::{Handle, call};
use crate::{Error, Operation, Options, Result};

const OPEN: Operation = Operation::named("Gpu::open");

/// A GPU, with NCCL and the CUDA driver loaded. It is cheap to clone.
///
/// It uses the device's primary context, as the CUDA runtime does, so a framework's memory and
/// streams work with it. No call changes which device is current on the caller's thread.
#[derive(Clone)]
pub struct Gpu(Arc<Opened>);

struct Opened {
    nccl: Nccl,
    version: Version,
    cuda: Cuda,
    one_sided: Result<OneSided, String>,
    ordinal: usize,
    device: c_int,
    name: String,
    generation: c_int,
    /// Never released, as the runtime's is not: the last release would wait for every kernel.
    context: Handle,
    pid: u32,
}

impl Gpu {
    /// Opens the GPU that CUDA numbers `ordinal`, with the NCCL that
    /// [`options.nccl_path`](Options::nccl_path) names. It involves no other rank.
    ///
    /// # Errors
    ///
    /// [`Error::NoGpu`] if NCCL is missing or older than 2.14, or there is no driver, or no such
    /// GPU, or it cannot be used. The caller can carry on with the CPU.
    pub fn open(options: &Options, ordinal: usize) -> Result<Self> {
        let (nccl, version) = Nccl::load(options.nccl_path.as_deref())?;
        let cuda = Cuda::load()?;
        let no_gpu = |cause: &dyn fmt::Display| Error::NoGpu {
            reason: format!("GPU {ordinal}: {cause}. Check nvidia-smi and CUDA_VISIBLE_DEVICES"),
        };
        let count = count(&cuda).map_err(|error| no_gpu(&error))?;
        if ordinal >= count {
            return Err(no_gpu(&format_args!("this process sees {count}, numbered from 0")));
        }
        let (mut device, mut generation, mut name, mut context) = (0, 0, [0; 256], Handle::NULL);
        // SAFETY: each writes only to the local that it is given, and to no more than its length.
        let mut inspect = || unsafe {
            call!(cuda, OPEN, cuDeviceGet(&mut device, ordinal as c_int))?;
            call!(cuda, OPEN, cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int, device))?;
            call!(
                cuda,
                OPEN,
                cuDeviceGetAttribute(&mut generation, COMPUTE_CAPABILITY_MAJOR, device)
            )?;
            call!(cuda, OPEN, cuDevicePrimaryCtxRetain(&mut context, device))
        };
        inspect().map_err(|error| no_gpu(&error))?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
        let (one_sided, pid) = (OneSided::load(), process::id());
        Ok(Self(Arc::new(Opened {
            nccl,
            version,
            cuda,
            one_sided,
            ordinal,
            device,
            name,
            generation,
            context,
            pid,
        })))
    }

    /// How many GPUs this process sees.
    ///
    /// # Errors
    ///
    /// [`Error::NoGpu`] if there is no driver, or it finds none.
    pub fn count() -> Result<usize> {
        count(&Cuda::load()?)
    }

    /// CUDA's number for it.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// Its model, as in `NVIDIA H200`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The version of the NCCL that was loaded.
    pub fn nccl_version(&self) -> Version {
        self.0.version
    }

    /// The first number of its compute capability.
    pub(super) fn generation(&self) -> c_int {
        self.0.generation
    }

    pub(super) fn nccl(&self) -> &Nccl {
        &self.0.nccl
    }

    pub(super) fn cuda(&self) -> &Cuda {
        &self.0.cuda
    }

    pub(super) fn one_sided(&self) -> Result<&OneSided> {
        self.0.one_sided.as_ref().map_err(|cause| Error::NoGpu {
            reason: format!("a window needs the driver of CUDA 12.0 or later, but {cause}"),
        })
    }

    /// Whether the driver loads each kernel at its first launch.
    pub(super) fn loads_lazily(&self) -> bool {
        let mut mode = 0;
        // SAFETY: it only writes to `mode`.
        self.one_sided().is_ok_and(|it| unsafe { (it.cuModuleGetLoadingMode)(&mut mode) } == 0)
            && mode == LAZY_LOADING
    }

    /// The GPU that has `context`, if that is another one.
    #[inline]
    pub(super) fn other_owner(&self, mut context: Handle) -> Option<c_int> {
        let (cuda, mut device) = (self.cuda(), self.0.device);
        // SAFETY: the driver refuses a context that is not valid, and only writes to the locals.
        unsafe {
            if context != self.0.context && (cuda.cuCtxPushCurrent_v2)(context) == 0 {
                (cuda.cuCtxGetDevice)(&mut device);
                (cuda.cuCtxPopCurrent_v2)(&mut context);
            }
        }
        (device != self.0.device).then_some(device)
    }

    /// Waits for all the work on all its streams.
    pub(super) fn synchronize(&self, operation: Operation) -> Result<()> {
        // SAFETY: it has no preconditions.
        self.enter(operation, || unsafe { call!(self.cuda(), operation, cuCtxSynchronize()) })
    }

    /// Whether this process is a fork of the one that opened it, and so has nothing to free.
    pub(super) fn is_inherited(&self) -> bool {
        process::id() != self.0.pid
    }

    /// Runs `calls` with this GPU current on the thread.
    #[inline]
    pub(super) fn enter<T>(
        &self,
        operation: Operation,
        calls: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (cuda, mut context) = (self.cuda(), self.0.context);
        // SAFETY: the context is never released.
        unsafe { call!(cuda, operation, cuCtxPushCurrent_v2(context)) }?;
        let outcome = calls();
        // SAFETY: it undoes the push.
        let popped = unsafe { call!(cuda, operation, cuCtxPopCurrent_v2(&mut context)) };
        outcome.and_then(|value| popped.map(|()| value))
    }
}

fn count(cuda: &Cuda) -> Result<usize> {
    let mut count = 0;
    // SAFETY: it only writes to `count`.
    unsafe { call!(cuda, OPEN, cuDeviceGetCount(&mut count)) }?;
    Ok(count as usize)
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} ({}), NCCL {}", self.ordinal(), self.name(), self.nccl_version())
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
