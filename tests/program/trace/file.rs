//! Writes trace files as docs/trace-format.md says, with none of the library's code.

use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};

#[derive(Clone, Copy)]
pub enum What {
    AllReduce(u64),
    Broadcast(u64),
    SendTo(u32),
    ReceiveFrom(u32),
}

/// Times are nanoseconds.
pub struct File {
    pub host: String,
    pub epoch: u64,
    /// Each group's id, this process's rank, and its size.
    pub groups: Vec<(u64, u32, u32)>,
    /// Each call's group, start and end.
    pub calls: Vec<(u64, What, u64, u64)>,
    /// The last call is unfinished.
    pub hangs: bool,
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat()
}

fn list(items: Vec<Vec<u8>>) -> Vec<u8> {
    [(items.len() as u32).to_le_bytes().to_vec(), items.concat()].concat()
}

fn record(payload: Vec<u8>) -> Vec<u8> {
    [&(payload.len() as u32).to_le_bytes()[..], &Sha256::digest(&payload)[..8], &payload].concat()
}

fn number(value: u64) -> Vec<u8> {
    if value < 128 {
        vec![value as u8]
    } else {
        [vec![value as u8 | 128], number(value / 128)].concat()
    }
}

fn difference(value: u64, previous: u64) -> Vec<u8> {
    number(if value >= previous { 2 * (value - previous) } else { 2 * (previous - value) - 1 })
}

impl File {
    pub fn new(host: &str, groups: &[(u64, u32, u32)]) -> Self {
        let epoch = 1_800_000_000_000_000_000;
        Self { host: host.into(), epoch, groups: groups.into(), calls: Vec::new(), hangs: false }
    }

    pub fn write(&self, directory: &Path) {
        let (group, rank, _) = self.groups[0];
        let (pid, epoch) = ((100 + rank).to_le_bytes().into(), self.epoch.to_le_bytes().into());
        let process = [text(&self.host), text(&self.host), pid, vec![0], epoch].concat();
        let membership = |&(group, rank, size): &(u64, u32, u32)| {
            [&group.to_le_bytes()[..], &rank.to_le_bytes(), &size.to_le_bytes(), &[0; 8]].concat()
        };
        let (mut kinds, mut calls, mut last) = (Vec::new(), Vec::new(), (0, 0));
        for &(group, what, start, end) in &self.calls {
            let (name, role, sequence) = match what {
                What::AllReduce(sequence) => ("all_reduce", vec![1, 1], sequence),
                What::Broadcast(sequence) => ("broadcast", vec![1, 0], sequence),
                What::SendTo(rank) => ("send", [&[2][..], &rank.to_le_bytes()].concat(), 0),
                What::ReceiveFrom(rank) => ("recv", [&[3][..], &rank.to_le_bytes()].concat(), 0),
            };
            let fields =
                [difference(sequence, last.0), difference(start, last.1), number(end - start)];
            let ending = if self.hangs && calls.len() + 1 == self.calls.len() { 2 } else { 0 };
            calls.push([number(4 * kinds.len() as u64 + ending), fields.concat()].concat());
            let (group, tag) = (group.to_le_bytes().into(), vec![0; 4]);
            kinds.push([group, tag, role, text(name), text(name), vec![0]].concat());
            last = (sequence, end);
        }
        let until = self.calls.iter().map(|call| call.3).max().unwrap_or(0).to_le_bytes().into();
        let groups = list(self.groups.iter().map(membership).collect());
        let block = [until, vec![0; 8], groups, list(kinds), list(calls)].concat();
        let bytes = [b"allfoldtrace\x01\0\0\0".to_vec(), record(process), record(block)].concat();
        fs::write(directory.join(format!("{group}-{rank}.trace")), bytes).unwrap();
    }
}
