//! Writes Chrome's trace format. A rank is a process there, and calls that overlap go to its threads.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::io::{self, Write};

use allfold::__trace::{Ending, Role};
use serde::Serialize;
use serde_json::json;

use super::job::{Job, Row};
use super::waits::{Wait, Waits};

/// A complete event. Its times are microseconds.
#[derive(Serialize)]
struct Event<'a> {
    ph: &'static str,
    name: &'a str,
    pid: usize,
    tid: usize,
    ts: f64,
    dur: f64,
    args: Details<'a>,
}

#[derive(Serialize)]
struct Details<'a> {
    call: &'a str,
    group: &'a str,
    tag: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    algorithm: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waited_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waited_for_rank: Option<usize>,
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

/// Writes about the last `max_calls` calls.
pub fn write(out: &mut impl Write, job: &Job, waits: &Waits, max_calls: usize) -> io::Result<()> {
    let calls = job.rows.iter().flat_map(|row| &row.trace.calls);
    let mut ends: Vec<_> = calls.map(|call| call.end).collect();
    let since = ends.len().checked_sub(max_calls).map_or(0, |at| *ends.select_nth_unstable(at).1);
    write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
    let mut next_pid = 0;
    for (index, (row, waits)) in job.rows.iter().zip(waits).enumerate() {
        // A process that has taken the place of another has its rank, and needs a row of its own.
        let pid = row.rank.max(next_pid);
        next_pid = pid + 1;
        let note = |name, args| json!({ "ph": "M", "name": name, "pid": pid, "args": args });
        let process = &row.trace.process;
        let name = format!("rank {} ({}, pid {})", row.rank, process.host, process.pid);
        write!(
            out,
            "{}\n{}",
            if index == 0 { "" } else { "," },
            note("process_name", json!({ "name": name }))
        )?;
        write!(out, ",\n{}", note("process_sort_index", json!({ "sort_index": pid })))?;
        write_calls(out, job, (row, pid), waits, since)?;
    }
    writeln!(out, "\n]}}")
}

fn write_calls(
    out: &mut impl Write,
    job: &Job,
    (row, pid): (&Row, usize),
    waits: &[Option<Wait>],
    since: u64,
) -> io::Result<()> {
    let groups: Vec<_> = row.trace.kinds.iter().map(|it| format!("{:016x}", it.group)).collect();
    // As in a real system, no two processes have a thread with the same id, and none has 0.
    let pids = job.rows[job.rows.len() - 1].rank + job.rows.len();
    let mut lanes = Lanes::default();
    for (call, wait) in row.trace.calls.iter().zip(waits).filter(|(call, _)| call.end >= since) {
        let kind = row.kind(call);
        let args = Details {
            call: &kind.call,
            group: &groups[call.kind as usize],
            tag: kind.tag,
            sequence: matches!(kind.role, Role::Collective { .. }).then_some(call.sequence),
            algorithm: kind.algorithm.as_deref(),
            outcome: match call.ending {
                Ending::Succeeded => None,
                Ending::Failed => Some("failed"),
                Ending::Unfinished => Some("unfinished"),
            },
            waited_us: wait.map(|wait| microseconds(wait.len())),
            waited_for_rank: wait.map(|wait| job.rows[wait.late].rank),
        };
        let tid = (lanes.take(call.start, call.end) + 1) * pids + pid;
        let (ts, dur) = (microseconds(call.start), microseconds(call.end - call.start));
        out.write_all(b",\n")?;
        serde_json::to_writer(
            &mut *out,
            &Event { ph: "X", name: &kind.name, pid, tid, ts, dur, args },
        )?;
    }
    Ok(())
}

/// Gives each call the lowest lane that is free at its start.
#[derive(Default)]
struct Lanes {
    free: BTreeSet<usize>,
    /// By the end of their calls.
    taken: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Lanes {
    fn take(&mut self, start: u64, end: u64) -> usize {
        while let Some(&Reverse((_, lane))) = self.taken.peek().filter(|it| it.0.0 <= start) {
            self.taken.pop();
            self.free.insert(lane);
        }
        let lane = self.free.pop_first().unwrap_or(self.taken.len());
        self.taken.push(Reverse((end, lane)));
        lane
    }
}
