//! What `/proc` says of a process.

use std::fs;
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
