//! Ends a process that this test started, itself or through a launcher.

/// What a launcher exits with after [`kill`] has ended a rank.
pub const KILLED: i32 = 137;

#[cfg(unix)]
pub fn signal(pid: u32, signal: i32) {
    // SAFETY: it takes no pointers.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

#[cfg(unix)]
pub fn kill(pid: u32) {
    signal(pid, libc::SIGKILL);
}

#[cfg(windows)]
pub fn kill(pid: u32) {
    use windows_sys::Win32::Foundation::CloseHandle;
    use windows_sys::Win32::System::Threading::{OpenProcess, PROCESS_TERMINATE, TerminateProcess};
    // SAFETY: these take no pointers, and fail on a null handle.
    unsafe {
        let process = OpenProcess(PROCESS_TERMINATE, 0, pid);
        assert_ne!(TerminateProcess(process, KILLED as u32), 0);
        CloseHandle(process);
    }
}
