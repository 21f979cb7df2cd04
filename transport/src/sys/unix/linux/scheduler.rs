//! What the scheduler allows a thread, and has done to it.

use std::path::Path;
use std::{fs, mem};

use crate::sys::os::checked;

pub fn affinity() -> Option<Vec<usize>> {
    // SAFETY: zeros are an empty set, the size is the set's, and each number is within it.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        checked(libc::sched_getaffinity(0, size_of_val(&set), &mut set)).ok()?;
        Some((0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect())
    }
}

/// The standard library gives only the lesser of this and the affinity, which hides it from a rank
/// that is bound to one core.
pub fn cpu_quota() -> Option<usize> {
    quota_under(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

/// The lowest quota of the control groups in `memberships`, and of their parents.
fn quota_under(root: &Path, memberships: &str) -> Option<usize> {
    let quota_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, files) = match controllers {
            "" => (root.to_owned(), &["cpu.max"][..]),
            _ if controllers.split(',').any(|it| it == "cpu") => {
                (root.join("cpu"), &["cpu.cfs_quota_us", "cpu.cfs_period_us"][..])
            }
            _ => return None,
        };
        let read = |group: &Path| {
            let texts = files.iter().map(|file| fs::read_to_string(mount.join(group).join(file)));
            let text = texts.collect::<Result<String, _>>().ok()?;
            let mut numbers = text.split_whitespace().map(|it| it.parse::<usize>().ok());
            Some(numbers.next()??.checked_div(numbers.next()??)?.max(1))
        };
        Path::new(group).ancestors().filter_map(read).min()
    };
    memberships.lines().filter_map(quota_of).min()
}

pub fn preemptions() -> Option<u64> {
    // SAFETY: the structure is all integers, and writable.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        checked(libc::getrusage(libc::RUSAGE_THREAD, &mut usage)).ok()?;
        Some(usage.ru_nivcsw as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_quota_above_a_group_counts_in_both_versions() {
        let root = std::env::temp_dir().join(format!("allfold-{:x}", crate::sys::random()));
        for (path, text) in [
            ("job/cpu.max", "250000 100000\n"),
            ("job/step/cpu.max", "800000 100000\n"),
            ("free/cpu.max", "max 100000\n"),
            ("cpu/cpu.cfs_quota_us", "50000\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
        ] {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        }
        let memberships = ["0::/job/step/task", "0::/free", "3:cpu,cpuacct:/hidden", "2:cpuset:/"];
        let quotas = memberships.map(|it| quota_under(&root, it));
        fs::remove_dir_all(root).unwrap();
        assert_eq!(quotas, [Some(2), None, Some(1), None]);
    }
}
