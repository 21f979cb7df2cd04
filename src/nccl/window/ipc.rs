//! Parts in GPU memory, shared within a host by the driver's inter-process handles.
//!
//! CUDA forbids freeing memory that another process has open. So each rank of a host has a *flag*, a
//! hidden signal at the part's owner. An importer sets its flag and then reads the owner's. The owner
//! sets its own to retire the part, and then reads the others. So one of the two sees the other.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fs, process};

use allfold_transport::Regions;

use crate::nccl::ffi::call_one_sided;
use crate::nccl::ffi::cuda::{IPC_LAZY_ENABLE_PEER_ACCESS, IpcHandle};
use crate::nccl::{DeviceBuffer, Gpu, wait};
use crate::{DType, Operation, Result};

const CLOSE: Operation = Operation::named("close");
/// A handle opens all of the blocks of this size that an allocation touches.
const BLOCK: usize = 2 << 20;
/// How long a close waits for the other ranks of its host to close too.
const CLOSE_LIMIT: Duration = Duration::from_millis(500);

/// Parts whose windows are closed, but which another process still has open.
static STILL_OPEN: Mutex<Vec<Export>> = Mutex::new(Vec::new());

/// The flags of one part. An importer's is its [`Process`] while it may have the part open, or else 0.
pub(super) struct Flags {
    pub regions: Arc<Regions>,
    pub owner: usize,
    pub signals: Range<usize>,
}

impl Flags {
    /// The owner's is the first, and the others follow in the order of the host's ranks.
    pub fn count(local_size: usize) -> usize {
        1 + local_size
    }

    fn words(&self) -> impl Iterator<Item = &AtomicU64> {
        let region = self.regions.mapped(self.owner);
        self.signals.clone().filter_map(move |signal| Some(region?.signal(signal)))
    }

    fn store(&self, index: usize, value: u64) {
        self.words().nth(index).inspect(|word| word.store(value, SeqCst));
    }

    fn is_retired(&self) -> bool {
        self.words().next().is_none_or(|word| word.load(SeqCst) != 0)
    }

    fn has_importer(&self) -> bool {
        self.words()
            .skip(1)
            .map(|word| word.load(SeqCst))
            .any(|it| it != 0 && !Process(it).has_exited())
    }
}

/// The inode of a PID namespace in the high half, and a process id in the low half.
struct Process(u64);

impl Process {
    fn current() -> Self {
        // The link reads `pid:[4026531836]`.
        let link = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let inode = link.to_string_lossy().trim_matches(|it: char| !it.is_ascii_digit()).parse();
        Self(inode.unwrap_or(0u64) << 32 | u64::from(process::id()))
    }

    /// False if that cannot be known, as for a process in another container.
    fn has_exited(&self) -> bool {
        let (namespace, pid) = (self.0 >> 32, self.0 as u32);
        if namespace == 0 || namespace != Self::current().0 >> 32 {
            return false;
        }
        match fs::read_to_string(format!("/proc/{pid}/status")) {
            // It is listed until its parent has waited for it.
            Ok(status) => status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n"),
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }
}

/// This rank's part.
pub(super) struct Export {
    buffer: DeviceBuffer,
    flags: Flags,
}

impl Export {
    pub fn allocate(gpu: &Gpu, bytes: usize, flags: Flags) -> Result<Self> {
        let bytes = bytes.max(1).checked_next_multiple_of(BLOCK).unwrap_or(usize::MAX);
        Ok(Self { buffer: DeviceBuffer::zeros(gpu, bytes, DType::U8)?, flags })
    }

    pub fn address(&self) -> u64 {
        self.buffer.tensor().as_raw().expose_provenance() as u64
    }

    pub fn handle(&self, gpu: &Gpu, operation: Operation) -> Result<IpcHandle> {
        let mut handle = IpcHandle([0; 64]);
        // SAFETY: it only writes to `handle`.
        unsafe { call_one_sided!(gpu, operation, cuIpcGetMemHandle(&mut handle, self.address())) }?;
        Ok(handle)
    }

    /// Frees it, or leaves that to a later [`free_closed`].
    pub fn retire(self) {
        self.flags.store(0, 1);
        let _ = wait::poll(CLOSE, CLOSE_LIMIT, || Ok(!self.flags.has_importer()));
        STILL_OPEN.lock().unwrap_or_else(PoisonError::into_inner).push(self);
        free_closed();
    }
}

/// Frees the retired parts that nobody has open. No thread watches for that, because a free at the
/// wrong time would stall the windows that are in use.
pub(super) fn free_closed() {
    let mut parts = STILL_OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    let closed: Vec<_> = parts.extract_if(.., |part| !part.flags.has_importer()).collect();
    drop(parts);
    drop(closed);
}

/// Another rank's part. No copy may be using it when it is dropped.
pub(super) struct Import {
    gpu: Gpu,
    address: u64,
    _flag: RaisedFlag,
}

impl Import {
    /// `None` if the owner has retired it.
    pub fn open(
        gpu: &Gpu,
        operation: Operation,
        handle: IpcHandle,
        (flags, local_rank): (Flags, usize),
    ) -> Result<Option<Self>> {
        let flag = RaisedFlag { flags, index: 1 + local_rank };
        flag.flags.store(flag.index, Process::current().0);
        if flag.flags.is_retired() {
            return Ok(None);
        }
        let mut address = 0;
        // SAFETY: it only writes to `address`, and refuses a handle that is not valid.
        unsafe {
            call_one_sided!(
                gpu,
                operation,
                cuIpcOpenMemHandle_v2(&mut address, handle, IPC_LAZY_ENABLE_PEER_ACCESS)
            )
        }?;
        Ok(Some(Self { gpu: gpu.clone(), address, _flag: flag }))
    }

    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        // SAFETY: `open` opened it. The call fails only once the GPU can run nothing more.
        let close = || Ok(unsafe { (self.gpu.one_sided()?.cuIpcCloseMemHandle)(self.address) });
        let _ = self.gpu.enter(CLOSE, close);
    }
}

/// An importer's flag, which is cleared when this is dropped.
struct RaisedFlag {
    flags: Flags,
    index: usize,
}

impl Drop for RaisedFlag {
    fn drop(&mut self) {
        self.flags.store(self.index, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    // Only Linux lists its processes in /proc.
    #[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
    fn a_process_has_exited_only_if_that_is_known() {
        let (Process(own), mut child) =
            (Process::current(), process::Command::new("true").spawn().unwrap());
        child.wait().unwrap();
        let gone = own >> 32 << 32 | u64::from(child.id());
        assert!(Process(gone).has_exited() && !Process(own).has_exited());
        assert!(!Process(gone ^ 1 << 32).has_exited(), "it is in another namespace");
    }
}
