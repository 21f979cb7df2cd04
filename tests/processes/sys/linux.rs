//! What `/proc` says of a process, and a sandbox.

use std::fs;
use std::io::Read;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use crate::process::Process;

fn entries(process: &Process, directory: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(format!("/proc/{}/{directory}", process.pid())).unwrap();
    entries.map(|entry| entry.unwrap().path())
}

fn read(process: &Process, file: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{file}", process.pid())).unwrap()
}

/// What each descriptor leads to.
pub fn descriptors(process: &Process) -> Vec<String> {
    let targets = entries(process, "fd").filter_map(|link| fs::read_link(link).ok());
    targets.map(|target| target.display().to_string()).collect()
}

pub fn threads(process: &Process) -> usize {
    entries(process, "task").count()
}

/// Bytes of private memory in use.
pub fn memory(process: &Process) -> usize {
    let status = read(process, "status");
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

/// Its share of the shared memory that it has touched.
pub fn shared_memory(process: &Process) -> usize {
    let totals = read(process, "smaps_rollup");
    let line = totals.lines().find_map(|line| line.strip_prefix("Pss_Shmem:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

/// The files that it has mapped for sharing.
pub fn shared_mappings(process: &Process) -> Vec<String> {
    let maps = read(process, "maps");
    let shared = maps.lines().filter(|line| line.contains(" rw-s "));
    shared.filter_map(|line| Some(line[line.find('/')?..].to_owned())).collect()
}

/// The processor time of the threads that it has now.
pub fn processor_time(process: &Process) -> Duration {
    let statistics = entries(process, "task").map(|it| fs::read_to_string(it.join("schedstat")));
    let time = |text: String| text.split(' ').next().unwrap().parse::<u64>().unwrap();
    Duration::from_nanos(statistics.flatten().map(time).sum())
}

/// Whether each socket of `allfold status` in this network namespace says anything.
pub fn call_local_sockets() -> Vec<bool> {
    let table = fs::read_to_string("/proc/net/unix").unwrap();
    let names: std::collections::BTreeSet<_> =
        table.lines().filter_map(|line| Some(line.split_once(" @allfold-status-")?.1)).collect();
    let speaks = |name| {
        let address = SocketAddr::from_abstract_name(format!("allfold-status-{name}")).unwrap();
        UnixStream::connect_addr(&address).unwrap().read(&mut [0]).unwrap() == 1
    };
    names.into_iter().map(speaks).collect()
}

/// From now on that system call kills this process, as it does in some sandboxes.
#[cfg(target_arch = "x86_64")]
pub fn kill_on_system_call(number: libc::c_long) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, number as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_KILL_PROCESS),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_TSYNC);
    // SAFETY: the program outlives the calls, and the kernel copies it.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::syscall(libc::SYS_seccomp, mode, flags, &program), 0);
    }
}
