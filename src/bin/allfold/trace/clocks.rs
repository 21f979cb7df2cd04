//! Puts all rows on one clock.
//!
//! Each file says what its host's clock read at its start. That aligns the ranks of one host, but
//! hosts may differ by more than the waits that are sought, and they drift. Two facts correct that:
//!
//! - No rank finishes a barrier or an all-reduce before all have entered it, and no message is
//!   received before it is sent. Each such call bounds the difference between two clocks.
//! - Ranks finish such a collective at nearly the same time, however late one of them entered it.
//!   That gives the estimate within the bounds. Their middle would hide half of a rank's lateness.

use std::collections::HashMap;
use std::time::Duration;

use allfold::__trace::Role;

use super::exchanges::Exchanges;
use super::job::Job;

/// Each estimate is made from at least this many nanoseconds and calls, if there are as many.
const WINDOW: (i64, usize) = (1_000_000_000, 8);
/// Ranks of one host keep its clock unless calls show them to be more nanoseconds apart than this.
const TOLERANCE: i64 = 100_000;

/// What some ranks' parts in one exchange say: one of them has entered it at `entered`, and one has
/// finished at `finished`, which it can only after the other ranks have entered.
#[derive(Clone, Copy, Default)]
struct Span {
    entered: Option<i64>,
    finished: Option<i64>,
}

/// By the exchange's number.
type Spans = HashMap<usize, Span>;

/// What one exchange says of the nanoseconds to add to a clock at time `at`.
struct Sample {
    at: i64,
    least: Option<i64>,
    most: Option<i64>,
    estimate: Option<i64>,
}

/// The nanoseconds to add to a clock at some of its times, and in between along straight lines.
#[derive(Default)]
struct Correction(Vec<(i64, i64)>);

impl Correction {
    fn fit(samples: &[Sample]) -> Self {
        let (mut points, mut rest) = (Vec::new(), samples);
        while let Some(first) = rest.first() {
            let len = rest.partition_point(|it| it.at - first.at < WINDOW.0).max(WINDOW.1);
            let (window, later) =
                rest.split_at(if len + WINDOW.1 > rest.len() { rest.len() } else { len });
            points.push((window[window.len() / 2].at, best_offset(window)));
            rest = later;
        }
        Self(points)
    }

    fn apply(&self, time: i64) -> i64 {
        let after = self.0.partition_point(|&(at, _)| at <= time);
        time.saturating_add(match (after.checked_sub(1).map(|it| self.0[it]), self.0.get(after)) {
            (Some((from, early)), Some(&(to, late))) => {
                let share = (time - from) as f64 / (to - from) as f64;
                early.saturating_add((late.saturating_sub(early) as f64 * share) as i64)
            }
            (Some((_, offset)), None) | (None, Some(&(_, offset))) => offset,
            (None, None) => 0,
        })
    }
}

fn best_offset(window: &[Sample]) -> i64 {
    let mut estimates: Vec<_> = window.iter().filter_map(|it| it.estimate).collect();
    estimates.sort_unstable();
    let least = window.iter().filter_map(|it| it.least).max().unwrap_or(i64::MIN);
    let most = window.iter().filter_map(|it| it.most).min().unwrap_or(i64::MAX);
    match estimates.get(estimates.len() / 2) {
        Some(&median) if least <= most => median.clamp(least, most),
        None if least <= most => 0.clamp(least, most),
        // The clock has drifted by more than the bounds leave.
        Some(&median) => median,
        None => least.midpoint(most),
    }
}

/// Compares a clock's `own` spans with those of the `reference`, in the order of time.
fn samples(own: &Spans, reference: &Spans) -> Vec<Sample> {
    let gap = |theirs: Option<i64>, ours: Option<i64>| Some(theirs?.saturating_sub(ours?));
    let sample = |(number, own): (&usize, &Span)| {
        let theirs = reference.get(number)?;
        Some(Sample {
            at: own.finished.or(own.entered)?,
            least: gap(theirs.entered, own.finished),
            most: gap(theirs.finished, own.entered),
            estimate: gap(theirs.finished, own.finished),
        })
    };
    let mut samples: Vec<_> = own.iter().filter_map(sample).collect();
    samples.sort_unstable_by_key(|sample| sample.at);
    samples
}

/// Adds `spans`, and keeps of each exchange the last entry and the first finish.
fn merge(into: &mut Spans, spans: &Spans, correction: &Correction) {
    for (&number, span) in spans {
        let known = into.entry(number).or_default();
        let correct = |time: Option<i64>| time.map(|time| correction.apply(time));
        known.entered = known.entered.max(correct(span.entered));
        known.finished = known.finished.into_iter().chain(correct(span.finished)).min();
    }
}

/// Each row's spans, by its host's clock.
fn spans(job: &Job, exchanges: &Exchanges) -> Vec<Spans> {
    let mut spans = vec![Spans::new(); job.rows.len()];
    for (number, parts) in exchanges.iter().enumerate() {
        for part in parts.filter(|part| part.has_succeeded(job)) {
            let (row, call) = (&job.rows[part.row()], part.call(job));
            let time = |time| Some((row.trace.process.epoch + time) as i64);
            let (entered, finished) = match row.kind(call).role {
                Role::Collective { needs_all: true } => (time(call.start), time(call.end)),
                Role::Send { .. } => (time(call.start), None),
                Role::Receive { .. } => (None, time(call.end)),
                _ => continue,
            };
            spans[part.row()].insert(number, Span { entered, finished });
        }
    }
    spans
}

/// Rows that share a clock.
struct Clock {
    rows: Vec<usize>,
    spans: Spans,
}

/// A host's rows share one, unless its clock was set between their starts.
fn clocks(job: &Job, exchanges: &Exchanges) -> Vec<Clock> {
    let (mut clocks, host) =
        (Vec::<Clock>::new(), |row: usize| &job.rows[row].trace.process.host_id);
    for (row, spans) in spans(job, exchanges).into_iter().enumerate() {
        let agrees = |clock: &&mut Clock| {
            let is_off = |it: &&Sample| {
                it.least.is_some_and(|it| it > TOLERANCE)
                    || it.most.is_some_and(|it| it < -TOLERANCE)
            };
            let samples = samples(&spans, &clock.spans);
            // A message whose send failed may have arrived, and then the later ones are paired wrongly.
            10 * samples.iter().filter(is_off).count() <= samples.len()
        };
        match clocks.iter_mut().filter(|clock| host(clock.rows[0]) == host(row)).find(agrees) {
            Some(clock) => {
                clock.rows.push(row);
                merge(&mut clock.spans, &spans, &Correction::default());
            }
            None => clocks.push(Clock { rows: vec![row], spans }),
        }
    }
    clocks
}

/// Has all times count from the job's first call, by the clock of its first row. Gives the most that
/// a host's clock was moved.
pub fn align(job: &mut Job, exchanges: &Exchanges) -> Duration {
    let (mut clocks, mut reference) = (clocks(job, exchanges), Spans::new());
    let (mut corrected, mut moved) = (Vec::new(), 0);
    while !clocks.is_empty() {
        let is_linked = |clock: &Clock| clock.spans.keys().any(|it| reference.contains_key(it));
        let clock = clocks.remove(clocks.iter().position(is_linked).unwrap_or(0));
        let correction = Correction::fit(&samples(&clock.spans, &reference));
        merge(&mut reference, &clock.spans, &correction);
        moved = correction.0.iter().fold(moved, |most, point| most.max(point.1.unsigned_abs()));
        corrected.push((clock.rows, correction));
    }
    let rows = || corrected.iter().flat_map(|(rows, it)| rows.iter().map(move |&row| (row, it)));
    let first_call = |(row, correction): (usize, &Correction)| {
        let trace = &job.rows[row].trace;
        Some(correction.apply((trace.process.epoch + trace.calls.first()?.start) as i64))
    };
    let zero = rows().filter_map(first_call).min().unwrap_or(0);
    for (row, correction) in rows() {
        let trace = &mut job.rows[row].trace;
        let epoch = trace.process.epoch;
        let moved =
            |time| correction.apply((epoch + time) as i64).saturating_sub(zero).max(0) as u64;
        trace.groups.iter_mut().for_each(|group| group.joined = moved(group.joined));
        for call in &mut trace.calls {
            (call.start, call.end) = (moved(call.start), moved(call.end).max(moved(call.start)));
        }
    }
    Duration::from_nanos(moved)
}
