//! A memory file with no name in any directory, which a peer opens through `/proc`.
//!
//! A peer in another user or PID namespace cannot, as when each rank has a rootless container. It
//! asks the creator for the descriptor instead, which needs the creator to be running.

use std::ffi::{CString, c_int, c_void};
use std::fs::{self, File, Permissions};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::sync::Arc;

use super::handover::{self, Handover};
use crate::sys::os::checked;
use crate::sys::shared_memory::{Place, not_offered};

pub const POPULATE: c_int = libc::MAP_POPULATE;

/// With these, nobody can take pages from under a mapping by resizing the file.
const SEALS: c_int = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;

#[derive(Debug)]
pub struct Opening {
    file: Arc<File>,
    _handover: Option<Handover>,
}

impl Opening {
    pub fn create(place: &mut Place, len: usize) -> io::Result<Self> {
        check_file_size_limit(len)?;
        let name = CString::new(place.label())?;
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: `name` is a C string, and the new descriptor has no other owner.
        let file = unsafe { File::from_raw_fd(checked(libc::memfd_create(name.as_ptr(), flags))?) };
        file.set_permissions(Permissions::from_mode(0o600))?;
        file.set_len(len as u64)?;
        // SAFETY: the call takes no pointer.
        checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, SEALS) })?;
        place.descriptor = file.as_raw_fd() as u32;
        let file = Arc::new(file);
        // Most peers do not need it, so a sandbox that refuses it must not cost them the memory.
        Ok(Self { _handover: Handover::start(place.name, file.clone()).ok(), file })
    }

    pub fn enter(place: &Place) -> io::Result<File> {
        let file = open_through_proc(place).or_else(|error| {
            handover::fetch(place.name).map_err(|second| {
                let [error, second] = [error, second].map(|it| crate::sys::explain(&it));
                io::Error::other(format!("through /proc: {error}; through a Unix socket: {second}"))
            })
        })?;
        // SAFETY: the call takes no pointer.
        let seals = checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) })?;
        if seals & SEALS == SEALS { Ok(file) } else { Err(not_offered()) }
    }

    pub fn file(&self) -> &File {
        &self.file
    }
}

/// Taking the pages now makes a shortage an error here, not a SIGBUS later.
pub fn allocate(file: &File, range: Range<usize>) -> io::Result<()> {
    let (start, len) = (range.start as libc::off_t, range.len() as libc::off_t);
    loop {
        // SAFETY: the call takes no pointer.
        match checked(unsafe { libc::fallocate(file.as_raw_fd(), 0, start, len) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(drop),
        }
    }
}

fn open_through_proc(place: &Place) -> io::Result<File> {
    // In another PID namespace the numbers may lead anywhere, and opening a device or a pipe
    // has effects. So pin what is there without opening it, and look first.
    let theirs = format!("/proc/{}/fd/{}", place.pid, place.descriptor);
    let pinned = File::options().read(true).custom_flags(libc::O_PATH).open(theirs)?;
    let ours = format!("/proc/self/fd/{}", pinned.as_raw_fd());
    if fs::read_link(&ours)?.as_os_str() != format!("/memfd:{} (deleted)", place.label()).as_str() {
        return Err(not_offered());
    }
    File::options().read(true).write(true).open(ours)
}

/// Growing a file past `ulimit -f` raises SIGXFSZ, which kills.
fn check_file_size_limit(len: usize) -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is writable.
    checked(unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) })?;
    if limit.rlim_cur < len as libc::rlim_t {
        let why = format!("{len} bytes are more than `ulimit -f` allows");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    Ok(())
}

/// # Safety
///
/// The range must be a mapping of ours.
pub unsafe fn keep_from_children(start: *mut c_void, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { libc::madvise(start, len, libc::MADV_DONTFORK) };
}
