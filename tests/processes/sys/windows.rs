//! Windows has no signals, no `fork` and no limits to set.

use allfold::Context;
use serde_json::Value;

use crate::process::Process;

pub const CAN_STOP: bool = false;

pub fn stop(_process: &Process) {
    unreachable!("only Unix can stop a process");
}

pub fn resume(_process: &Process) {
    unreachable!("only Unix can stop a process");
}

pub fn carry_out(verb: &str, _numbers: &[usize], _context: &mut Option<Context>) -> Value {
    panic!("{verb} is no order");
}
