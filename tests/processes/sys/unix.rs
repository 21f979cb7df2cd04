//! Signals, forks and limits.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::IntoRawFd;

use allfold::Context;
use serde_json::Value;

use crate::process::Process;

pub const CAN_STOP: bool = true;

/// Returns once the process has stopped.
pub fn stop(process: &Process) {
    signal(process, libc::SIGSTOP);
    // SAFETY: the process is our child, and the status is writable.
    unsafe { libc::waitpid(process.pid() as i32, &mut 0, libc::WUNTRACED) };
}

pub fn resume(process: &Process) {
    signal(process, libc::SIGCONT);
}

fn signal(process: &Process, signal: i32) {
    // SAFETY: it takes no pointer.
    assert_eq!(unsafe { libc::kill(process.pid() as i32, signal) }, 0);
}

/// A rank's orders that only Unix has.
pub fn carry_out(verb: &str, numbers: &[usize], context: &mut Option<Context>) -> Value {
    match (verb, numbers) {
        ("fork_and_exit", []) => return fork(String::new, false).into(),
        ("fork_and_linger", []) => return fork(String::new, true).into(),
        ("fork_and_use", []) => {
            let use_and_drop = || context.take().unwrap().barrier().unwrap_err().to_string();
            return fork(use_and_drop, false).into();
        }
        ("limit_descriptors", &[count]) => set_limit(libc::RLIMIT_NOFILE as _, count),
        ("limit_files", &[bytes]) => set_limit(libc::RLIMIT_FSIZE as _, bytes),
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        ("forbid_vmsplice", []) => super::linux::kill_on_system_call(libc::SYS_vmsplice),
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        ("forbid_reading_processes", []) => {
            super::linux::kill_on_system_call(libc::SYS_process_vm_readv)
        }
        #[cfg(target_os = "linux")]
        ("call_local_sockets", []) => return super::linux::call_local_sockets().into(),
        // SAFETY: it takes no pointer.
        ("become_user", &[user]) => assert_eq!(unsafe { libc::setuid(user as _) }, 0),
        ("waste_descriptors", []) => {
            while File::open("/dev/null").map(File::into_raw_fd).is_ok() {}
        }
        _ => panic!("{verb} is no order"),
    }
    Value::Null
}

/// Returns what `speak` says in a forked child. One that `lingers` lives until this rank's test
/// closes its input.
fn fork(speak: impl FnOnce() -> String, lingers: bool) -> String {
    let (mut reader, mut writer) = io::pipe().unwrap();
    // SAFETY: the C library resets its allocator, and the child takes no other lock of ours.
    let child = unsafe { libc::fork() };
    assert!(child >= 0);
    if child == 0 {
        writer.write_all(speak().as_bytes()).unwrap();
        if lingers {
            drop(writer);
            // SAFETY: the buffer has the one byte.
            while unsafe { libc::read(0, [0u8].as_mut_ptr().cast(), 1) } > 0 {}
        }
        std::process::exit(0);
    }
    drop(writer);
    let mut said = String::new();
    reader.read_to_string(&mut said).unwrap();
    said
}

fn set_limit(resource: i32, limit: usize) {
    let limit = libc::rlimit { rlim_cur: limit as _, rlim_max: limit as _ };
    // SAFETY: `limit` is readable.
    assert_eq!(unsafe { libc::setrlimit(resource as _, &limit) }, 0);
}
