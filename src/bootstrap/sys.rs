//! What differs between operating systems.

use std::io;
use std::net::TcpStream;
use std::path::Path;

/// Tells this boot of this machine from every other, where the system offers that.
pub(super) fn boot_id() -> Option<String> {
    if !cfg!(target_os = "linux") {
        return None;
    }
    Some(std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned())
}

/// Whether only the owner of `directory` can enter it.
#[cfg(unix)]
pub(super) fn is_private(directory: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    directory.metadata().is_ok_and(|it| it.is_dir() && it.permissions().mode() & 0o077 == 0)
}

#[cfg(not(unix))]
pub(super) fn is_private(_directory: &Path) -> bool {
    false
}

/// A copy of an inherited socket.
#[cfg(unix)]
pub(super) fn inherited_socket(number: i32) -> io::Result<TcpStream> {
    use std::os::fd::BorrowedFd;
    // SAFETY: the launcher left this descriptor open for the life of the process, and it is only
    // borrowed to be duplicated. It is not -1, since the variable's parser refuses negative numbers.
    let inherited = unsafe { BorrowedFd::borrow_raw(number) };
    let socket = socket2::Socket::from(inherited.try_clone_to_owned()?);
    // This fails on anything but a socket, so a file that has taken the number is not written to.
    socket.r#type()?;
    #[cfg(target_os = "macos")]
    socket.set_nosigpipe(true)?;
    // Unlike `Socket`, this type writes without raising SIGPIPE. It serves any stream socket.
    Ok(TcpStream::from(socket))
}

#[cfg(not(unix))]
pub(super) fn inherited_socket(_number: i32) -> io::Result<TcpStream> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Has `function` called when the process exits in order. Only the first call counts.
///
/// It runs after all that `atexit` has registered, since MPICH sends its launcher `finalize` from
/// there, and prints an error if we have done so first.
#[cfg(target_os = "linux")]
pub(super) fn at_exit(function: extern "C" fn()) {
    static FUNCTION: std::sync::OnceLock<extern "C" fn()> = std::sync::OnceLock::new();
    #[used]
    // SAFETY: the section holds functions of this type, which the C library calls at exit.
    #[unsafe(link_section = ".fini_array")]
    static DESTRUCTOR: extern "C" fn() = run;

    extern "C" fn run() {
        FUNCTION.get().inspect(|function| function());
    }

    FUNCTION.get_or_init(|| function);
}

#[cfg(all(unix, not(target_os = "linux")))]
pub(super) fn at_exit(function: extern "C" fn()) {
    // SAFETY: it only records the function, which is safe to call.
    unsafe { libc::atexit(function) };
}

#[cfg(not(unix))]
pub(super) fn at_exit(_function: extern "C" fn()) {}
