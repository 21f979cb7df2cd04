//! Finds the calls that belong together: every rank's part in a collective, or a send and its receive.

use std::collections::HashMap;

use allfold::__trace::{Call, Ending, Role};

use super::job::Job;

/// One call of one row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    row: u32,
    call: u32,
}

impl Part {
    pub fn row(self) -> usize {
        self.row as usize
    }

    /// Its place among its row's calls.
    pub fn index(self) -> usize {
        self.call as usize
    }

    pub fn call(self, job: &Job) -> &Call {
        &job.rows[self.row()].trace.calls[self.index()]
    }

    pub fn has_succeeded(self, job: &Job) -> bool {
        self.call(job).ending == Ending::Succeeded
    }
}

/// A series of calls: a group, a tag and, for messages, their sender and receiver.
type Series = (u64, u32, Option<(usize, usize)>);

/// Each call with its series and its number there, in that order.
pub struct Exchanges(Vec<((u32, u64), Part)>);

impl Exchanges {
    pub fn of(job: &Job) -> Self {
        let (mut all, mut series) = (Vec::new(), HashMap::<Series, u32>::new());
        for (row, file) in (0..).zip(&job.rows) {
            let ranks: HashMap<_, _> =
                file.trace.groups.iter().map(|it| (it.group, it.rank)).collect();
            let series_of_kinds = file.trace.kinds.iter().map(|kind| {
                let ends = match (kind.role, *ranks.get(&kind.group)?) {
                    (Role::Collective { .. }, _) => None,
                    // Messages are paired by counting them.
                    (Role::Other, _) => return None,
                    _ if file.trace.dropped > 0 => return None,
                    (Role::Send { to }, me) => Some((me, to)),
                    (Role::Receive { from }, me) => Some((from, me)),
                };
                let next = series.len() as u32;
                Some(*series.entry((kind.group, kind.tag, ends)).or_insert(next))
            });
            let (series_of_kinds, mut counts) = (Vec::from_iter(series_of_kinds), HashMap::new());
            for (index, (kind, skipped)) in
                file.trace.kinds.iter().zip(&file.trace.skipped).enumerate()
            {
                *counts.entry((series_of_kinds[index], kind.role)).or_insert(0) += skipped;
            }
            for (index, call) in (0..).zip(&file.trace.calls) {
                let Some(series) = series_of_kinds[call.kind as usize] else { continue };
                let number = match file.kind(call).role {
                    Role::Collective { .. } => call.sequence,
                    _ if call.ending == Ending::Failed => continue,
                    role => {
                        *counts.entry((Some(series), role)).and_modify(|it| *it += 1).or_insert(1)
                    }
                };
                all.push(((series, number), Part { row, call: index }));
            }
        }
        all.sort_unstable();
        Self(all)
    }

    /// The parts of each exchange. A part is missing if its rank never made the call.
    pub fn iter(&self) -> impl Iterator<Item = impl Iterator<Item = Part> + Clone> {
        self.0.chunk_by(|one, other| one.0 == other.0).map(|parts| parts.iter().map(|it| it.1))
    }
}
