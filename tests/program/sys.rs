//! Ends a process that a test started, and says what differs between systems.

/// What a launcher exits with after [`kill`] has ended a rank.
pub const KILLED: i32 = 137;

/// Whether a listener can take a port that another socket has bound, and nothing else can.
pub const CAN_RESERVE_A_PORT: bool = cfg!(target_os = "linux");

/// Whether there is an MPI library.
pub const HAS_MPI: bool = cfg!(target_os = "linux");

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

/// The CPUs that this process may run on.
#[cfg(target_os = "linux")]
pub fn cpus() -> Vec<usize> {
    // SAFETY: zeros are an empty set, the size is the set's, and each number is within it.
    unsafe {
        let mut set = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

#[cfg(windows)]
pub fn cpus() -> Vec<usize> {
    use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetProcessAffinityMask};
    let (mut own, mut system) = (0, 0);
    // SAFETY: the handle is always valid, and both pointers are to masks.
    assert_ne!(unsafe { GetProcessAffinityMask(GetCurrentProcess(), &mut own, &mut system) }, 0);
    (0..usize::BITS as usize).filter(|cpu| own >> cpu & 1 == 1).collect()
}

/// Other systems do not say, and cannot bind.
#[cfg(not(any(target_os = "linux", windows)))]
pub fn cpus() -> Vec<usize> {
    Vec::new()
}
