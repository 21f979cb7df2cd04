//! A job is a job object, which kills its processes when its last handle closes.

mod cores;

use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::process::{ExitStatus, Stdio};
use std::{io, mem, ptr};

use tokio::process::{Child, Command};
use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject,
};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

pub use self::cores::{cores, on_cpus};
use crate::Status;

/// This process is in the job too, so that a rank is in it from its first instruction. The tree
/// therefore ends only as this process exits. Before that, dropping a rank's `Child` kills the rank.
pub struct ProcessTree;

impl ProcessTree {
    pub fn new() -> io::Result<Self> {
        // SAFETY: both arguments may be null, and the result is null or a handle that we own.
        let job =
            unsafe { HandleOrNull::from_raw_handle(CreateJobObjectW(ptr::null(), ptr::null())) };
        let job = OwnedHandle::try_from(job).map_err(|_| io::Error::last_os_error())?;
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
        // SAFETY: the handles are valid, and `limits` is of the class and size given.
        let is_member = unsafe {
            SetInformationJobObject(job.as_raw_handle(), class, (&raw const limits).cast(), size)
                != 0
                && AssignProcessToJobObject(job.as_raw_handle(), GetCurrentProcess()) != 0
        };
        if !is_member {
            return Err(io::Error::last_os_error());
        }
        mem::forget(job);
        Ok(Self)
    }

    pub fn spawn(&mut self, command: &mut Command) -> io::Result<Child> {
        // Unless PATH is set for the child, Rust looks first beside this program and in System32.
        // Under the wheel this program is the base Python, so `python` would leave its environment.
        if let Some(path) = std::env::var_os("PATH") {
            command.env("PATH", path);
        }
        command.kill_on_drop(true).spawn()
    }

    pub fn forget(&mut self, _pid: u32) {}

    /// The console has already given Ctrl-C to every rank, and there is no other way to ask.
    pub fn ask_to_stop(&self, _signal: Signal) {}

    pub fn terminal_input() -> io::Result<Stdio> {
        Ok(Stdio::inherit())
    }
}

/// Numbered as on Unix.
#[derive(Clone, Copy)]
pub struct Signal(Status);

impl Signal {
    const INTERRUPT: Self = Self(2);
    pub const TERMINATE: Self = Self(15);

    pub fn status(self) -> Status {
        128 + self.0
    }
}

pub struct Signals(CtrlC, CtrlBreak);

impl Signals {
    pub fn new() -> io::Result<Self> {
        Ok(Self(ctrl_c()?, ctrl_break()?))
    }

    pub async fn next(&mut self, _tree: Option<&ProcessTree>) -> Signal {
        tokio::select! {
            _ = self.0.recv() => Signal::INTERRUPT,
            _ = self.1.recv() => Signal::TERMINATE,
        }
    }
}

pub fn describe(status: ExitStatus) -> (Status, String) {
    match status.code().unwrap_or(1) {
        exception @ ..0 => (exception, format!("was ended by exception {exception:#x}")),
        code => (code, format!("exited with status {code}")),
    }
}
