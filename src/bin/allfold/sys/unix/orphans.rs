//! Only Linux can follow a process that has left its group.

use libc::pid_t;
use tokio::process::Command;

pub struct Orphans;

impl Orphans {
    pub fn adopt() -> Self {
        Self
    }

    pub fn tie_to_this_thread(_command: &mut Command) {}

    pub fn reap_ended(&self, _ranks: &[pid_t]) {}

    pub fn kill(&self) {}
}
