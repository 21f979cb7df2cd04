//! Reads a directory's files, and sorts them into jobs.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;
use std::time::Duration;

use allfold::__status::Printable;
use allfold::__trace::{Call, EXTENSION, Kind, Membership, Role, Trace, read};

use crate::{Result, output};

/// One file, and so one row of the results. Its times count from the job's start.
pub struct Row {
    /// Its rank in the first group that it joined.
    pub rank: usize,
    pub trace: Trace,
}

impl Row {
    pub fn kind(&self, call: &Call) -> &Kind {
        &self.trace.kinds[call.kind as usize]
    }

    /// The time for which a call may have held this rank up. A message may be posted long before it is
    /// needed, so it counts only from the last call that the rank began meanwhile.
    pub fn span(&self, index: usize) -> (u64, u64) {
        let (call, later) = (&self.trace.calls[index], &self.trace.calls[index + 1..]);
        let is_collective = |call| matches!(self.kind(call).role, Role::Collective { .. });
        let from =
            match later[..later.partition_point(|it| it.start < call.end)].last() {
                Some(last) if !is_collective(call) => {
                    if last.end <= call.end || is_collective(last) { last.end } else { last.start }
                }
                _ => call.start,
            };
        (from.clamp(call.start, call.end), call.end)
    }

    pub fn spans(&self) -> impl Iterator<Item = (u64, u64)> {
        (0..self.trace.calls.len()).map(|index| self.span(index))
    }

    pub fn membership(&self, group: u64) -> Option<&Membership> {
        self.trace.groups.iter().find(|it| it.group == group)
    }

    /// As in `rank 2 (node7, pid 5512)`.
    pub fn name(&self) -> String {
        let process = &self.trace.process;
        format!("rank {} ({}, pid {})", self.rank, Printable(&process.host), process.pid)
    }
}

/// The files that have groups in common, in the order of their ranks.
pub struct Job {
    pub rows: Vec<Row>,
}

impl Job {
    /// The jobs, oldest first. There is at least one. Files that cannot be read get a warning.
    pub fn read_all(directory: &Path, max_calls: usize) -> Result<Vec<Self>> {
        let name = directory.display();
        let mut paths = fs::read_dir(directory)
            .and_then(|entries| {
                entries.map(|it| Ok(it?.path())).collect::<Result<BTreeSet<_>, _>>()
            })
            .map_err(|error| format!("could not read the directory {name}: {error}"))?;
        let mut traces = Vec::new();
        paths.retain(|path| path.extension().is_some_and(|it| it == EXTENSION));
        for path in &paths {
            let warn = |text: &str| {
                output::warn(Printable(&format!("warning: {} {text}", path.display())))
            };
            match read_file(path, max_calls.div_ceil(paths.len())) {
                Ok(trace) => {
                    (trace.damage.iter())
                        .for_each(|it| warn(&format!("{it}. The calls before that are used")));
                    traces.extend((!trace.groups.is_empty()).then_some(trace));
                }
                Err(problem) => warn(&format!("{problem}, and is left out")),
            }
        }
        if traces.is_empty() {
            let advice = "Run the job with ALLFOLD_TRACE set to it, and collect each host's";
            return Err(
                format!("{name} has no rank's trace. {advice} *.{EXTENSION} files there").into()
            );
        }
        let mut jobs: Vec<_> = connected(traces).into_iter().map(Self::new).collect();
        jobs.sort_by_key(|job| job.rows[0].trace.process.epoch);
        Ok(jobs)
    }

    fn new(traces: Vec<Trace>) -> Self {
        let row = |trace: Trace| Row { rank: trace.groups[0].rank, trace };
        let mut rows: Vec<_> = traces.into_iter().map(row).collect();
        rows.sort_by_key(|row| (row.rank, row.trace.process.epoch));
        // A copy of a file would make its rank take part in each call twice.
        rows.dedup_by(|one, other| {
            one.trace.process == other.trace.process && one.rank == other.rank
        });
        Self { rows }
    }

    pub fn call_count(&self) -> usize {
        self.rows.iter().map(|row| row.trace.calls.len()).sum()
    }

    /// The end of the last call.
    pub fn end(&self) -> u64 {
        let calls = self.rows.iter().flat_map(|row| &row.trace.calls);
        calls.map(|call| call.end).max().unwrap_or(0)
    }

    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.end())
    }

    /// A warning for each part of the job that the files lack.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let Membership { group, size, .. } = self.rows[0].trace.groups[0];
        let present: BTreeSet<_> =
            self.rows.iter().filter_map(|row| Some(row.membership(group)?.rank)).collect();
        if present.len() < size {
            // A damaged file may give any size, but no group is larger than this.
            let missing = (0..size.min(1 << 20)).filter(|rank| !present.contains(rank));
            let missing = output::list("rank", &Vec::from_iter(missing));
            warnings.push(format!(
                "warning: there is no file for {missing}, so no wait is put down to them"
            ));
        }
        let skipped: u64 = self.rows.iter().flat_map(|row| &row.trace.skipped).sum();
        if skipped > 0 {
            warnings.push(format!("the first {skipped} calls are left out (see --max-calls)"));
        }
        for row in self.rows.iter().filter(|row| row.trace.dropped > 0) {
            let (name, dropped) = (row.name(), row.trace.dropped);
            warnings.push(format!(
                "warning: {name} dropped {dropped} calls, since its disk did not keep up"
            ));
        }
        warnings
    }
}

fn read_file(path: &Path, max_calls: usize) -> Result<Trace, String> {
    // Opening a pipe would wait for its writer.
    if !path.is_file() {
        return Err("is not a file".to_owned());
    }
    let file = File::open(path).map_err(|error| format!("could not be opened ({error})"))?;
    read(BufReader::new(file), max_calls)
}

/// The sets of files that groups connect.
fn connected(traces: Vec<Trace>) -> Vec<Vec<Trace>> {
    let mut members = HashMap::<_, Vec<_>>::new();
    for (index, trace) in traces.iter().enumerate() {
        trace.groups.iter().for_each(|it| members.entry(it.group).or_default().push(index));
    }
    let (mut traces, mut sets): (Vec<_>, _) = (traces.into_iter().map(Some).collect(), Vec::new());
    for first in 0..traces.len() {
        let (mut set, mut next) = (Vec::new(), vec![first]);
        while let Some(index) = next.pop() {
            let Some(trace) = traces[index].take() else { continue };
            next.extend(trace.groups.iter().filter_map(|it| members.remove(&it.group)).flatten());
            set.push(trace);
        }
        sets.extend((!set.is_empty()).then_some(set));
    }
    sets
}
