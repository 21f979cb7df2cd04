//! The cores that this process may use, and binding children to some of them. It knows only the
//! process's own processor group, which has at most 64 CPUs.

use std::{io, ptr};

use windows_sys::Win32::System::SystemInformation::{
    GetLogicalProcessorInformation, RelationProcessorCore, SYSTEM_LOGICAL_PROCESSOR_INFORMATION,
};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetProcessAffinityMask, SetProcessAffinityMask,
};

pub fn cores() -> io::Result<Vec<Vec<usize>>> {
    const RECORD: usize = size_of::<SYSTEM_LOGICAL_PROCESSOR_INFORMATION>();
    let (allowed, mut bytes) = (affinity()?, 0);
    // SAFETY: with a length of 0 it only reports the length that it needs.
    unsafe { GetLogicalProcessorInformation(ptr::null_mut(), &mut bytes) };
    let mut records =
        vec![SYSTEM_LOGICAL_PROCESSOR_INFORMATION::default(); (bytes as usize).div_ceil(RECORD)];
    // SAFETY: the records have room for that length.
    check(unsafe { GetLogicalProcessorInformation(records.as_mut_ptr(), &mut bytes) })?;
    let cores = records.iter().filter(|it| it.Relationship == RelationProcessorCore);
    let masks = cores.map(|core| core.ProcessorMask & allowed).filter(|&mask| mask != 0);
    let cpus = |mask: usize| (0..usize::BITS as usize).filter(|cpu| mask >> cpu & 1 == 1).collect();
    let cores: Vec<_> = masks.map(cpus).collect();
    if cores.is_empty() { Err(io::Error::other("Windows lists no cores")) } else { Ok(cores) }
}

/// A child inherits its parent's affinity, so it is bound before it can start children of its own.
pub fn on_cpus<T>(cpus: &[usize], spawn: impl FnOnce() -> T) -> io::Result<T> {
    let before = affinity()?;
    set_affinity(cpus.iter().map(|cpu| 1 << cpu).sum())?;
    let child = spawn();
    set_affinity(before).map(|()| child)
}

fn affinity() -> io::Result<usize> {
    let (mut own, mut system) = (0, 0);
    // SAFETY: the handle is always valid, and both pointers are to masks.
    check(unsafe { GetProcessAffinityMask(GetCurrentProcess(), &mut own, &mut system) })?;
    Ok(own)
}

fn set_affinity(mask: usize) -> io::Result<()> {
    // SAFETY: the handle is always valid.
    check(unsafe { SetProcessAffinityMask(GetCurrentProcess(), mask) })
}

fn check(result: i32) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
