//! Processes that have left the job's group. Once orphaned, they become this process's children.

use std::io::ErrorKind;

use libc::{c_ulong, pid_t};
use tokio::process::Command;

use super::{check, reap};

pub struct Orphans {
    /// Children that are no part of the job, such as a `tee` that a shell started before `exec`.
    spared: Vec<pid_t>,
}

impl Orphans {
    pub fn adopt() -> Self {
        // SAFETY: it takes no pointers. An emulator may refuse it, and then the group must do.
        unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as c_ulong) };
        Self { spared: children() }
    }

    /// Has the kernel kill the child when this thread ends, even if the watchdog is killed too.
    pub fn tie_to_this_thread(command: &mut Command) {
        let parent = std::process::id();
        let tie = move || {
            // SAFETY: it takes no pointers.
            check(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as c_ulong) })?;
            let is_in_time = std::os::unix::process::parent_id() == parent;
            if is_in_time { Ok(()) } else { Err(ErrorKind::BrokenPipe.into()) }
        };
        // SAFETY: `tie` makes only system calls, and does not allocate.
        unsafe { command.pre_exec(tie) };
    }

    /// Keeps a long job's orphans from piling up as zombies.
    pub fn reap_ended(&self, ranks: &[pid_t]) {
        for orphan in self.list().into_iter().filter(|child| !ranks.contains(child)) {
            reap(orphan, libc::WNOHANG);
        }
    }

    /// Kills a generation at a time, as each leaves us its own children.
    pub fn kill(&self) {
        loop {
            let mut orphans = self.list();
            // SAFETY: it takes no pointers, and a child's id is its own until we reap it.
            orphans.retain(|&orphan| unsafe { libc::kill(orphan, libc::SIGKILL) } == 0);
            if orphans.is_empty() {
                return;
            }
            orphans.into_iter().for_each(|orphan| reap(orphan, 0));
        }
    }

    fn list(&self) -> Vec<pid_t> {
        children().into_iter().filter(|child| !self.spared.contains(child)).collect()
    }
}

/// Those of the main thread, which starts the ranks and inherits the orphans.
fn children() -> Vec<pid_t> {
    let list = std::fs::read_to_string(format!("/proc/self/task/{}/children", std::process::id()));
    list.unwrap_or_default().split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}
