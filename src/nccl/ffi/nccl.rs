//! What is used of `nccl.h`.

use std::ffi::{c_int, c_uint, c_void};
use std::path::Path;

use super::{Handle, functions};
use crate::nccl::version::Version;
use crate::{Error, Operation, Result};

/// The one name that both system packages and the Python wheel install.
const FILE: &str = "libnccl.so.2";
/// The first release whose calls can be given a deadline.
const OLDEST: Version = Version::new(2, 14, 0);

const IN_PROGRESS: c_int = 7;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum DataType {
    Int8,
    Uint8,
    Int32,
    Uint32,
    Int64,
    Uint64,
    Float16,
    Float32,
    Float64,
    Bfloat16,
    Float8e4m3,
    Float8e5m2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum RedOp {
    Sum,
    Prod,
    Max,
    Min,
    Avg,
}

/// `ncclUniqueId`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawUniqueId(pub [u8; 128]);

/// `ncclConfig_t` as of 2.14. Later releases give their own fields the defaults.
#[repr(C)]
pub struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    /// Padding in 2.14 and a field since, so it holds the value for "not set".
    unset: c_int,
}

impl Config {
    /// Calls that would wait for a peer return at once, and carry on in a thread of NCCL's.
    pub const NON_BLOCKING: Self = Self {
        size: size_of::<Self>(),
        magic: 0xcafe_beef,
        version: 21_400,
        blocking: 0,
        unset: c_int::MIN,
    };
}

type Address = *mut c_void;

functions!(Nccl {
    fn ncclGetUniqueId(id: *mut RawUniqueId);
    fn ncclCommInitRankConfig(comm: *mut Handle, size: c_int, id: RawUniqueId, rank: c_int, config: *mut Config);
    fn ncclCommGetAsyncError(comm: Handle, status: *mut c_int);
    fn ncclCommFinalize(comm: Handle);
    fn ncclCommDestroy(comm: Handle);
    fn ncclCommAbort(comm: Handle);
    fn ncclGroupStart();
    fn ncclGroupEnd();
    fn ncclAllReduce(from: Address, to: Address, count: usize, of: DataType, op: RedOp, comm: Handle, stream: Handle);
    fn ncclReduce(from: Address, to: Address, count: usize, of: DataType, op: RedOp, root: c_int, comm: Handle, stream: Handle);
    fn ncclReduceScatter(from: Address, to: Address, count: usize, of: DataType, op: RedOp, comm: Handle, stream: Handle);
    fn ncclBroadcast(from: Address, to: Address, count: usize, of: DataType, root: c_int, comm: Handle, stream: Handle);
    fn ncclAllGather(from: Address, to: Address, count: usize, of: DataType, comm: Handle, stream: Handle);
    fn ncclSend(from: Address, count: usize, of: DataType, peer: c_int, comm: Handle, stream: Handle);
    fn ncclRecv(to: Address, count: usize, of: DataType, peer: c_int, comm: Handle, stream: Handle);
    text ncclGetErrorString(c_int);
    text ncclGetLastError(Handle);
});

/// How far NCCL has got with a call that has not failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Done,
    Ongoing,
}

impl Nccl {
    /// Loads the library at or in `path`, or else the one that the system's loader finds.
    pub fn load(path: Option<&Path>) -> Result<(Self, Version)> {
        let file = match path {
            Some(directory) if directory.is_dir() => directory.join(FILE),
            Some(file) => file.to_owned(),
            None => FILE.into(),
        };
        Self::load_file(&file).map_err(|cause| Error::NoGpu {
            reason: format!(
                "could not load NCCL from {}: {cause}. Set ALLFOLD_NCCL_PATH to the {FILE} of \
                 NCCL {OLDEST} or later, or to its directory",
                file.display()
            ),
        })
    }

    fn load_file(file: &Path) -> Result<(Self, Version), String> {
        type GetVersion = unsafe extern "C" fn(code: *mut c_int) -> c_int;
        let library = super::open(file.as_os_str())?;
        let mut code = 0;
        // SAFETY: that is its type, and it only writes to `code`.
        unsafe { super::symbol::<GetVersion>(library, "ncclGetVersion")?(&mut code) };
        let version = Version::from_code(code.cast_unsigned());
        if version < OLDEST {
            return Err(format!("it is version {version}, which is too old"));
        }
        Ok((Self::find(library)?, version))
    }

    /// Whether both are one copy of the library, and so share their groups.
    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.ncclGroupStart, other.ncclGroupStart)
    }

    #[inline]
    pub fn check(
        &self,
        operation: Operation,
        function: &'static str,
        code: c_int,
    ) -> Result<Progress> {
        match code {
            0 => Ok(Progress::Done),
            IN_PROGRESS => Ok(Progress::Ongoing),
            _ => Err(Error::Gpu { operation, function, code, cause: self.explain(code) }),
        }
    }

    #[cold]
    fn explain(&self, status: c_int) -> String {
        // SAFETY: both return static strings, and the second takes a null communicator.
        let (kind, detail) = unsafe {
            let detail = super::owned((self.ncclGetLastError)(Handle::NULL));
            (super::owned((self.ncclGetErrorString)(status)), detail)
        };
        if detail.is_empty() { kind } else { format!("{kind}. NCCL's last warning: {detail}") }
    }
}
