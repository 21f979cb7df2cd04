//! Checks an operation in a call of its own.

use std::time::Duration;

use allfold::{Context, Error, ReduceOp};

use super::case::Case;
use super::layout::{Segment, Source};
use super::operation::Operation;
use super::values::Values;

/// How long rank 0 stays out of a barrier, to see whether another rank gets through without it.
const LATENESS: Duration = Duration::from_millis(20);
const LEFT_BARRIER: u32 = 1;

/// The wrong elements on all ranks together: in outputs, in inputs that were changed, and in signals.
pub fn count_wrong(
    case: &mut Case,
    values: &Values,
    call: impl FnOnce(&mut Case) -> allfold::Result<()>,
) -> allfold::Result<u64> {
    let mut wrong = [match case.operation {
        Operation::Barrier => leaves_early(case.context)?.into(),
        _ => wrong_elements(case, values, call)?,
    }];
    case.context.all_reduce(&mut wrong, ReduceOp::Sum)?;
    Ok(wrong[0])
}

pub(super) fn wrong_elements(
    case: &mut Case,
    values: &Values,
    call: impl FnOnce(&mut Case) -> allfold::Result<()>,
) -> allfold::Result<u64> {
    let mut expected = Vec::new();
    let mut start = 0;
    for segment in &case.layout.output {
        let (range, pattern) = (start..start + segment.positions.len(), values.pattern(segment));
        start = range.end;
        case.output.spoil(range.clone(), &pattern);
        expected.push((range, pattern));
    }
    let len = case.layout.own;
    let own = values.pattern(&Segment { source: Source::Rank(case.place.rank), positions: 0..len });
    match case.layout.in_place_at {
        Some(start) => case.output.write(start..start + len, &own),
        None => case.input.write(0..len, &own),
    }

    call(case)?;

    let changed = case.input.count_wrong(0..case.layout.input_len(), &own);
    let wrong = expected.into_iter().map(|(range, it)| case.output.count_wrong(range, &it));
    Ok(changed + case.miscount + wrong.sum::<u64>())
}

/// Whether rank 0 hears that a rank has left a barrier which it has yet to enter itself.
fn leaves_early(context: &Context) -> allfold::Result<bool> {
    if context.rank() != 0 {
        context.barrier()?;
        return context.send(&[0u8], 0, LEFT_BARRIER).map(|()| false);
    }
    let others: Vec<_> = (1..context.size()).collect();
    let hear = |context: &Context| context.recv_any(&mut [0u8], &others, LEFT_BARRIER);
    let is_early = !others.is_empty()
        && match hear(&context.with_timeout(LATENESS)) {
            Err(Error::TimedOut { .. }) => false,
            heard => heard.map(|_| true)?,
        };
    context.barrier()?;
    (usize::from(is_early)..others.len()).try_for_each(|_| hear(context).map(drop))?;
    Ok(is_early)
}
