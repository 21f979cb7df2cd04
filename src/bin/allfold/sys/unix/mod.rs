//! A job is a process group, led by a watchdog that kills it when the launcher is gone.

#[cfg_attr(target_os = "linux", path = "cores_linux.rs")]
mod cores;
#[cfg_attr(target_os = "linux", path = "orphans_linux.rs")]
mod orphans;
mod signals;

use std::io::{self, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, RawFd};
use std::process::Stdio;
use std::ptr;

use libc::{c_int, pid_t};
use tokio::process::{Child, Command};

pub use self::cores::{cores, on_cpus};
use self::orphans::Orphans;
pub use self::signals::{Signal, Signals, describe};

pub struct ProcessTree {
    /// The watchdog's id, which is the group's. No other process can take it before it is reaped.
    group: pid_t,
    /// The watchdog waits for this to close.
    _write_end: PipeWriter,
    running: Vec<pid_t>,
    orphans: Orphans,
}

impl ProcessTree {
    pub fn new() -> io::Result<Self> {
        let (read_end, write_end) = io::pipe()?;
        // SAFETY: the child makes only calls that are safe after a fork, and never returns.
        let group = unsafe {
            match check(libc::fork())? {
                0 => watch(read_end.as_raw_fd(), write_end.as_raw_fd()),
                group => group,
            }
        };
        // SAFETY: it takes no pointers. Both sides call it, as either may run first.
        check(unsafe { libc::setpgid(group, group) })?;
        Ok(Self { group, _write_end: write_end, running: Vec::new(), orphans: Orphans::adopt() })
    }

    pub fn spawn(&mut self, command: &mut Command) -> io::Result<Child> {
        Orphans::tie_to_this_thread(command);
        let child = command.process_group(self.group).spawn()?;
        self.running.extend(child.id().map(|pid| pid as pid_t));
        Ok(child)
    }

    /// Takes note that a rank has been waited for, so that its id may now be another process's.
    pub fn forget(&mut self, pid: u32) {
        self.running.retain(|&running| running != pid as pid_t);
    }

    pub fn ask_to_stop(&self, signal: Signal) {
        self.send(signal.0);
        // A stopped process would not notice.
        self.send(libc::SIGCONT);
    }

    /// What is typed at our terminal, which a process in another group may not read itself.
    pub fn terminal_input() -> io::Result<Stdio> {
        let (reader, mut writer) = io::pipe()?;
        std::thread::Builder::new().spawn(move || {
            // In the background, a read should fail rather than stop this process.
            block(Some(libc::SIGTTIN));
            io::copy(&mut io::stdin(), &mut writer)
        })?;
        Ok(reader.into())
    }

    fn send(&self, signal: c_int) {
        // SAFETY: these take no pointers, and the ids are those of our own children.
        unsafe {
            libc::killpg(self.group, signal);
            for &rank in &self.running {
                // Wrappers such as `timeout` make a group of their own.
                if libc::getpgid(rank) == rank {
                    libc::killpg(rank, signal);
                }
            }
        }
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.send(libc::SIGKILL);
        for &child in self.running.iter().chain([&self.group]) {
            reap(child, 0);
        }
        self.orphans.kill();
    }
}

/// The watchdog's main function: it kills the group once the launcher's end of the pipe closes.
fn watch(read_end: RawFd, write_end: RawFd) -> ! {
    block(None);
    let mut byte = 0u8;
    // SAFETY: `byte` has room for what is read, and nothing uses `write_end` again in this process.
    unsafe {
        libc::setpgid(0, 0);
        libc::close(write_end);
        while libc::read(read_end, (&raw mut byte).cast(), 1) != 0 {}
        libc::killpg(libc::getpid(), libc::SIGKILL);
        libc::_exit(1)
    }
}

/// Keeps one signal from this thread, or else all of them.
fn block(signal: Option<c_int>) {
    let mut set = MaybeUninit::uninit();
    // SAFETY: the set is initialised before it is read.
    unsafe {
        if let Some(signal) = signal {
            libc::sigemptyset(set.as_mut_ptr());
            libc::sigaddset(set.as_mut_ptr(), signal);
        } else {
            libc::sigfillset(set.as_mut_ptr());
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, set.as_ptr(), ptr::null_mut());
    }
}

fn reap(child: pid_t, flags: c_int) {
    // SAFETY: a null status is allowed.
    unsafe { libc::waitpid(child, ptr::null_mut(), flags) };
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
