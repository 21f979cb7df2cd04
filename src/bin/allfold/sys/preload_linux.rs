//! What it takes to start a program on a library that is installed beside this one.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io, mem};

pub fn own_file() -> io::Result<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`. Its name is null, or lasts as long as this code is loaded.
    let name = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        libc::dladdr(own_file as *const _, &mut info);
        (!info.dli_fname.is_null()).then(|| CStr::from_ptr(info.dli_fname))
    };
    match name.map(|name| Path::new(OsStr::from_bytes(name.to_bytes()))) {
        Some(module) if module.extension() == Some("so".as_ref()) => Ok(module.to_owned()),
        // For an executable, the name is only its first argument.
        _ => env::current_exe(),
    }
}

pub fn exec(command: &mut Command) -> io::Error {
    command.exec()
}

pub fn peer_pid(descriptor: usize) -> Option<i32> {
    let (descriptor, mut peer) =
        (descriptor.try_into().ok()?, libc::ucred { pid: 0, uid: 0, gid: 0 });
    let (level, name, mut len) = (libc::SOL_SOCKET, libc::SO_PEERCRED, size_of_val(&peer) as _);
    // SAFETY: `peer` has room for `len` bytes, and a descriptor that is no socket only fails the call.
    let result =
        unsafe { libc::getsockopt(descriptor, level, name, (&raw mut peer).cast(), &mut len) };
    (result == 0).then_some(peer.pid)
}
