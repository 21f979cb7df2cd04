//! Finds how long each call waited for a rank that entered it later, and which rank is to blame.

use std::cmp::max_by_key;
use std::collections::{BTreeSet, HashMap};

use allfold::__trace::{Kind, Membership, Role};

use super::exchanges::{Exchanges, Part};
use super::job::Job;

/// How many of a late rank's own waits are searched for the reason that it was late.
const LOOK_BACK: usize = 32;
/// For how many calls after a barrier a rank is timed from its own end of that barrier.
const RECENT: u64 = 8;

/// The part of a call that passed before a late rank entered it.
#[derive(Debug, Clone, Copy)]
pub struct Wait {
    pub from: u64,
    pub until: u64,
    /// The row to blame.
    pub late: usize,
}

impl Wait {
    pub fn len(&self) -> u64 {
        self.until - self.from
    }
}

/// By row and call.
pub type Waits = Vec<Vec<Option<Wait>>>;

pub fn find(job: &Job, exchanges: &Exchanges) -> Waits {
    let mut found = direct_waits(job, exchanges);
    found.sort_by_key(|(_, wait)| wait.until);
    let mut waits: Waits = job.rows.iter().map(|row| vec![None; row.trace.calls.len()]).collect();
    let mut earlier = vec![Vec::new(); job.rows.len()];
    let mut hangs = HashMap::<usize, Wait>::new();
    for (part, wait) in found.iter().filter(|(part, _)| !part.has_succeeded(job)) {
        let longest = hangs.entry(part.row()).or_insert(*wait);
        *longest = max_by_key(*longest, *wait, Wait::len);
    }
    for (part, mut wait) in found {
        let cause = match part.has_succeeded(job) {
            true => cause(&wait, &earlier[wait.late]),
            false => cause_of_hang(&wait, &hangs),
        };
        wait.late = cause.filter(|&it| it != part.row()).unwrap_or(wait.late);
        earlier[part.row()].push(wait);
        waits[part.row()][part.index()] = Some(wait);
    }
    waits
}

/// If the late rank itself spent most of a wait in its `own` waits, the row that it waited for most.
fn cause(wait: &Wait, own: &[Wait]) -> Option<usize> {
    let own = own.iter().rev().take(LOOK_BACK).take_while(|it| it.until > wait.from);
    let overlaps = own.map(|it| (it.until - it.from.max(wait.from), it.late));
    let total = overlaps.clone().fold(0_u64, |total, it| total.saturating_add(it.0));
    overlaps.max().filter(|_| total > wait.len() / 2).map(|(_, late)| late)
}

/// Follows the rows that hung at the same time, to one that did not. The order in which such waits end
/// says nothing, since each ends with its file or its time limit. `None` if they form a circle.
fn cause_of_hang(wait: &Wait, hangs: &HashMap<usize, Wait>) -> Option<usize> {
    let overlaps = |it: &&Wait| it.from < wait.until && wait.from < it.until;
    let next = |row: &usize| Some(hangs.get(row).filter(overlaps)?.late);
    let chain = std::iter::successors(Some(wait.late), next).take(hangs.len() + 1);
    chain.last().filter(|row| next(row).is_none())
}

/// By group, and then by row.
type Members<'a> = HashMap<u64, HashMap<usize, &'a Membership>>;

/// Blames each call's wait on the slowest of the ranks that entered the exchange while it ran.
fn direct_waits(job: &Job, exchanges: &Exchanges) -> Vec<(Part, Wait)> {
    let mut members = Members::new();
    for (row, file) in job.rows.iter().enumerate() {
        for it in &file.trace.groups {
            members.entry(it.group).or_default().insert(row, it);
        }
    }
    let (mut waits, mut parts, mut slowest) = (Vec::new(), Vec::new(), Vec::new());
    let mut last_barrier = LastBarrier::default();
    for exchange in exchanges.iter() {
        parts.clear();
        parts.extend(exchange);
        parts.sort_unstable_by_key(|part| part.call(job).start);
        let kind = job.rows[parts[0].row()].kind(parts[0].call(job));
        let members = &members[&kind.group];
        let taken = last_barrier.times_since(job, kind, &parts);
        // For each part, the slowest among it and those that entered before it.
        slowest.clear();
        for index in 0..parts.len() {
            let earlier = slowest.last().filter(|&&earlier: &&usize| taken[earlier] > taken[index]);
            slowest.push(earlier.copied().unwrap_or(index));
        }
        let is_stuck = parts.iter().any(|part| !part.has_succeeded(job));
        let absent = is_stuck.then(|| absent(job, kind, members, &parts));
        for (index, part) in parts.iter().enumerate() {
            let call = part.call(job);
            let during = parts.partition_point(|other| other.call(job).start < call.end);
            let (late, from, until) = match (absent.flatten(), slowest[..during].last()) {
                (Some(absent), _) if !part.has_succeeded(job) => (absent, call.start, call.end),
                (_, Some(&late)) => {
                    let until = parts[late].call(job).start;
                    let excess = taken[late].saturating_sub(taken[index]);
                    (parts[late].row(), until.saturating_sub(excess).max(call.start), until)
                }
                (_, None) => continue,
            };
            // A rank that is still in the rendezvous is not slow.
            let from =
                from.max(members[&late].joined).max(job.rows[part.row()].span(part.index()).0);
            if from < until && late != part.row() {
                waits.push((*part, Wait { from, until, late }));
            }
        }
    }
    waits
}

/// A row that should have entered an exchange, and whose file shows that it never did. Of several it
/// is the one that was active last, since the files of the others may only have ended early.
fn absent(
    job: &Job,
    kind: &Kind,
    members: &HashMap<usize, &Membership>,
    parts: &[Part],
) -> Option<usize> {
    let present: BTreeSet<_> = parts.iter().map(|part| part.row()).collect();
    let is_needed = |row: &usize| match kind.role {
        Role::Send { to: rank } | Role::Receive { from: rank } => members[row].rank == rank,
        _ => true,
    };
    let is_whole = |&row: &usize| {
        let trace = &job.rows[row].trace;
        trace.dropped == 0 && trace.damage.is_none()
    };
    let absent = members.keys().copied().filter(|row| !present.contains(row));
    let last_active = |&row: &usize| (job.rows[row].trace.calls.last().map(|it| it.end), row);
    absent.filter(is_needed).filter(is_whole).max_by_key(last_active)
}

/// The last collective that needed all ranks, as a barrier does.
///
/// An algorithm lets some ranks go later than others, and those then enter the next call later
/// through no fault of theirs. So a rank is slow by the time that it takes from there.
#[derive(Default)]
struct LastBarrier {
    /// Its group, tag and number.
    call: (u64, u32, u64),
    /// By row.
    ends: HashMap<usize, u64>,
}

impl LastBarrier {
    /// How long each part took from that call to its start. Where none came shortly before, each counts
    /// from the collective before it, or else all from the same moment. Exchanges must come in order.
    fn times_since(&mut self, job: &Job, kind: &Kind, parts: &[Part]) -> Vec<u64> {
        let (sequence, (group, tag, met)) = (parts[0].call(job).sequence, self.call);
        let is_recent = (group, tag) == (kind.group, kind.tag)
            && (1..=RECENT).contains(&sequence.saturating_sub(met));
        let since = |part: &Part| part.call(job).start.checked_sub(*self.ends.get(&part.row())?);
        let times = is_recent.then(|| parts.iter().map(since).collect()).flatten();
        if kind.role == (Role::Collective { needs_all: true }) {
            self.call = (kind.group, kind.tag, sequence);
            self.ends.clear();
            self.ends.extend(parts.iter().map(|part| (part.row(), part.call(job).end)));
        }
        // In a run of broadcasts, the ranks far from the root are behind only because the data is.
        let gap = |part: &Part| {
            let row = &job.rows[part.row()];
            let before = &row.trace.calls[part.index().checked_sub(1)?];
            let follows = before.sequence != 0 && before.sequence.wrapping_add(1) == sequence;
            let is_alike = (row.kind(before).group, row.kind(before).tag) == (kind.group, kind.tag);
            part.call(job).start.checked_sub(before.end).filter(|_| follows && is_alike)
        };
        let times = times.or_else(|| parts.iter().map(gap).collect());
        times.unwrap_or_else(|| parts.iter().map(|part| part.call(job).start).collect())
    }
}
