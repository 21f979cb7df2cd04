//! Adds up where the time went, and says so.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use allfold::__status::{Elapsed, Printable};
use allfold::__trace::{Ending, Role};

use super::exchanges::Exchanges;
use super::job::Job;
use super::waits::Waits;

/// The most ranks that get a line.
const MAX_RANKS: usize = 5;

/// Times are nanoseconds, added over all ranks.
#[derive(Default)]
struct Totals {
    calls: u64,
    time: u128,
    /// By the row to blame.
    waits: BTreeMap<usize, u128>,
}

/// How late one row was.
#[derive(Default, Clone, Copy)]
pub struct Lateness {
    /// The time that all others have waited for it.
    pub blame: u128,
    collectives: u64,
    entered_last: u64,
    /// The time by which it entered those after all other ranks.
    lag: u128,
}

pub struct Summary<'a> {
    job: &'a Job,
    /// By the call's name and algorithm.
    kinds: BTreeMap<(&'a str, &'a str), Totals>,
    /// By row.
    pub rows: Vec<Lateness>,
    unfinished: usize,
    clocks_moved: Duration,
}

fn time(nanoseconds: u128) -> Elapsed {
    Elapsed(Duration::from_secs_f64(nanoseconds as f64 / 1e9))
}

pub fn share(part: u128, whole: u128) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

impl<'a> Summary<'a> {
    pub fn new(job: &'a Job, exchanges: &Exchanges, waits: &Waits, clocks_moved: Duration) -> Self {
        let (mut kinds, mut unfinished) = (BTreeMap::<_, Totals>::new(), 0);
        let mut rows = vec![Lateness::default(); job.rows.len()];
        for (row, waits) in job.rows.iter().zip(waits) {
            for ((call, wait), (from, until)) in row.trace.calls.iter().zip(waits).zip(row.spans())
            {
                let kind = row.kind(call);
                let algorithm = kind.algorithm.as_deref().unwrap_or("-");
                let totals = kinds.entry((kind.name.as_str(), algorithm)).or_default();
                totals.calls += 1;
                totals.time += u128::from(until - from);
                unfinished += usize::from(call.ending == Ending::Unfinished);
                if let Some(wait) = wait {
                    *totals.waits.entry(wait.late).or_default() += u128::from(wait.len());
                    rows[wait.late].blame += u128::from(wait.len());
                }
            }
        }
        for parts in exchanges.iter().filter(|parts| parts.clone().nth(1).is_some()) {
            let Some(last) = parts.clone().max_by_key(|part| part.call(job).start) else {
                continue;
            };
            if matches!(job.rows[last.row()].kind(last.call(job)).role, Role::Collective { .. }) {
                parts.clone().for_each(|part| rows[part.row()].collectives += 1);
                let others = parts.filter(|&part| part != last).map(|part| part.call(job).start);
                rows[last.row()].lag +=
                    u128::from(last.call(job).start - others.max().unwrap_or(0));
                rows[last.row()].entered_last += 1;
            }
        }
        Self { job, kinds, rows, unfinished, clocks_moved }
    }

    pub fn waited(&self) -> u128 {
        self.rows.iter().map(|row| row.blame).sum()
    }

    /// The rows, with the one that is most to blame first.
    pub fn ranking(&self) -> Vec<usize> {
        let mut rows: Vec<_> = (0..self.rows.len()).collect();
        rows.sort_by_key(|&row| Reverse((self.rows[row].blame, self.rows[row].entered_last)));
        rows
    }

    /// A row that lags by much more than all the waiting. Only collectives that need not wait for
    /// every rank, such as a broadcast, allow that.
    fn trailing_row(&self) -> Option<usize> {
        let (row, it) = self.rows.iter().enumerate().max_by_key(|(_, it)| it.lag)?;
        (it.lag > 2 * self.waited() && 2 * it.entered_last > it.collectives).then_some(row)
    }

    /// The trailing row, or else the row that is to blame for over twice as much as any other.
    pub fn straggler(&self) -> Option<usize> {
        let [first, second, ..] = self.ranking()[..] else { return None };
        self.trailing_row()
            .or((self.rows[first].blame > 2 * self.rows[second].blame).then_some(first))
    }

    /// One sentence on who is late.
    pub fn verdict(&self) -> String {
        let in_calls = self.kinds.values().map(|totals| totals.time).sum();
        let Some(row) = self.straggler() else {
            let share = share(self.waited(), in_calls);
            return format!(
                "No rank stands out. Waiting for late ranks took {share} of the time in calls"
            );
        };
        let (name, Lateness { blame, entered_last, lag, .. }) =
            (self.job.rows[row].name(), self.rows[row]);
        if self.trailing_row().is_some() {
            let lag = time(lag / u128::from(entered_last));
            return format!(
                "{name} is late: it runs {lag} behind the others, who need not wait for it"
            );
        }
        format!(
            "{name} is late: waiting for it took {} of the time in calls",
            share(blame, in_calls)
        )
    }

    fn kind_lines(&self) -> Vec<Vec<String>> {
        let mut kinds: Vec<_> = self.kinds.iter().collect();
        kinds.sort_by_key(|(_, totals)| Reverse(totals.time));
        let line = |(&(name, algorithm), totals): (&(&str, &str), &Totals)| {
            let waited = totals.waits.values().sum();
            let worst = totals.waits.iter().max_by_key(|(_, time)| **time);
            let rank = |row: usize| self.job.rows[row].rank;
            let worst =
                worst.map(|(&row, &it)| format!("rank {} ({})", rank(row), share(it, waited)));
            vec![
                Printable(name).to_string(),
                Printable(algorithm).to_string(),
                totals.calls.to_string(),
                time(totals.time).to_string(),
                format!("{} ({})", time(waited), share(waited, totals.time)),
                worst.unwrap_or_else(|| "-".into()),
            ]
        };
        kinds.into_iter().map(line).collect()
    }

    /// The ranks that are to blame for a twentieth of the waiting, or are mostly the last to enter.
    fn rank_lines(&self) -> Vec<Vec<String>> {
        let waited = self.waited();
        let matters = |&row: &usize| {
            let Lateness { blame, collectives, entered_last, .. } = self.rows[row];
            20 * blame > waited || 2 * entered_last > collectives
        };
        let line = |row: usize| {
            let Lateness { blame, collectives, entered_last, .. } = self.rows[row];
            let blame = format!("{} ({})", time(blame), share(blame, waited));
            vec![self.job.rows[row].name(), blame, format!("{entered_last} of {collectives}")]
        };
        self.ranking().into_iter().filter(matters).take(MAX_RANKS).map(line).collect()
    }
}

fn table(f: &mut fmt::Formatter<'_>, heads: &[&str], lines: Vec<Vec<String>>) -> fmt::Result {
    if lines.is_empty() {
        return Ok(());
    }
    let lines = [vec![heads.iter().map(ToString::to_string).collect()], lines].concat();
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..heads.len()).filter_map(width).collect();
    writeln!(f)?;
    lines.iter().try_for_each(|line| {
        // A width in a format string may not exceed 65,535, and names come from files.
        let pad = |(cell, width): (&String, &usize)| {
            cell.clone() + &" ".repeat(width + 2 - cell.chars().count())
        };
        let cells = line.iter().zip(&widths).map(pad);
        write!(f, "\n{}", String::from_iter(cells).trim_end())
    })
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let processes = || self.job.rows.iter().map(|row| &row.trace.process);
        if let Some(job) = processes().find_map(|process| process.job.as_ref()) {
            write!(f, "job {}: ", Printable(job))?;
        }
        let hosts = processes().map(|process| &process.host_id).collect::<BTreeSet<_>>().len();
        let (ranks, hosts) = (count(self.rows.len(), "rank"), count(hosts, "host"));
        let calls = count(self.job.call_count(), "call");
        write!(f, "{ranks} on {hosts} made {calls} in {}", Elapsed(self.job.duration()))?;
        if self.unfinished > 0 {
            write!(f, ", and left {} unfinished", self.unfinished)?;
        }
        if !self.clocks_moved.is_zero() {
            write!(f, ". Their clocks were corrected by up to {}", Elapsed(self.clocks_moved))?;
        }
        write!(f, ".\n{}.", self.verdict())?;
        let heads = ["call", "algorithm", "count", "time", "waiting", "mostly for"];
        table(f, &heads, self.kind_lines())?;
        table(f, &["late rank", "others waited", "entered last"], self.rank_lines())
    }
}
