//! The cores that this process may use, and binding children to some of them.

use std::collections::BTreeMap;
use std::{fs, io, mem};

use libc::cpu_set_t;

use super::check;

pub fn cores() -> io::Result<Vec<Vec<usize>>> {
    let allowed = affinity()?;
    let mut cores = BTreeMap::<_, Vec<_>>::new();
    // SAFETY: each number is within the set.
    let is_allowed = |&cpu: &usize| unsafe { libc::CPU_ISSET(cpu, &allowed) };
    for cpu in (0..libc::CPU_SETSIZE as usize).filter(is_allowed) {
        let first_in = |list| {
            let text =
                fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/{list}")).ok()?;
            text.trim().split([',', '-']).next()?.parse::<usize>().ok()
        };
        // Some machines number their CPUs across the sockets in turn.
        let socket = first_in("topology/core_siblings_list");
        let core = first_in("topology/thread_siblings_list").unwrap_or(cpu);
        cores.entry((socket, core)).or_default().push(cpu);
    }
    Ok(cores.into_values().collect())
}

/// A child inherits the affinity of the thread that starts it.
pub fn on_cpus<T>(cpus: &[usize], spawn: impl FnOnce() -> T) -> io::Result<T> {
    let before = affinity()?;
    let mut set = before;
    // SAFETY: the numbers have come from a set of this size.
    unsafe {
        libc::CPU_ZERO(&mut set);
        cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
    }
    set_affinity(&set)?;
    let child = spawn();
    set_affinity(&before).map(|()| child)
}

fn affinity() -> io::Result<cpu_set_t> {
    // SAFETY: zeros are an empty set, and the size is the set's.
    unsafe {
        let mut set = mem::zeroed();
        check(libc::sched_getaffinity(0, size_of::<cpu_set_t>(), &mut set)).map(|_| set)
    }
}

fn set_affinity(set: &cpu_set_t) -> io::Result<()> {
    // SAFETY: the size is the set's.
    check(unsafe { libc::sched_setaffinity(0, size_of::<cpu_set_t>(), set) }).map(drop)
}
