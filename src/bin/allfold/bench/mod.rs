//! `allfold bench`.

mod arguments;
mod buffer;
mod case;
mod check;
mod layout;
mod operation;
mod operator;
mod report;
#[cfg(test)]
mod tests;
mod timing;
mod values;

use std::time::Duration;

use allfold::{Context, DType, Error};

pub use self::arguments::Arguments;
use self::case::Case;
use self::operator::Operator;
use self::report::Row;
use self::values::Values;
use crate::{Invocation, Result, Status, output};

/// How long the other ranks have to report a failure.
const GRACE: Duration = Duration::from_secs(2);

pub fn main(arguments: &Arguments, invocation: Invocation) -> Result<Status> {
    arguments.validate()?;
    arguments.ranks.run(invocation, GRACE, || {
        let context = Context::from_env()?;
        let wrong = sweep(&context, arguments)?;
        context.close()?;
        if wrong > 0 { Err(format!("{wrong} elements were wrong").into()) } else { Ok(0) }
    })
}

/// Prints a row for each size, and returns how many elements were wrong.
fn sweep(context: &Context, arguments: &Arguments) -> Result<u64> {
    let (root, ranks) = (arguments.root, context.size());
    if root >= ranks {
        return Err(format!("the root is {root}, but the ranks are 0 to {}", ranks - 1).into());
    }
    let variants = possible_variants(context, arguments)?;
    if !arguments.json && !print(context, &report::header(context, arguments)?)? {
        return Ok(0);
    }
    let (mut wrong, mut rows, mut bus_bandwidths) = (0, 0, 0.0);
    for (dtype, operator) in variants {
        let values = Values::new(dtype, operator, ranks)?;
        for bytes in arguments.sizes() {
            let mut case = Case::new(context, arguments, (dtype, operator), bytes)?;
            let time_us = arguments.timing.measure(context, |calls| case.repeat(calls))?;
            let checked = arguments.check.then(|| check::count_wrong(&mut case, &values));
            let count = case.layout.count;
            let row = Row { bytes, count, dtype, operator, time_us, wrong: checked.transpose()? };
            wrong += row.wrong.unwrap_or(0);
            rows += 1;
            bus_bandwidths += row.bus_bandwidth(arguments, ranks);
            if !print(context, &row.format(arguments, ranks))? {
                return Ok(wrong);
            }
        }
    }
    if !arguments.json {
        let mean = bus_bandwidths / f64::from(rows);
        print(context, &report::footer(arguments.check.then_some(wrong), mean))?;
    }
    Ok(wrong)
}

/// Leaves out what the library refuses, such as `band` on floats, unless that leaves nothing.
fn possible_variants(
    context: &Context,
    arguments: &Arguments,
) -> Result<Vec<(DType, Option<Operator>)>> {
    let (mut possible, mut refusal) = (Vec::new(), None);
    for variant in arguments.variants() {
        match Case::new(context, arguments, variant, 0)?.repeat(1) {
            Ok(_) => possible.push(variant),
            Err(error @ Error::Refused { .. }) => refusal = Some(error),
            Err(error) => return Err(error.into()),
        }
    }
    refusal.filter(|_| possible.is_empty()).map_or(Ok(possible), |error| Err(error.into()))
}

/// Prints on rank 0, and tells every rank whether anything still reads its output.
fn print(context: &Context, text: &str) -> Result<bool> {
    let mut is_read = [context.rank() == 0 && output::print(text)?];
    context.broadcast(&mut is_read, 0)?;
    Ok(is_read[0])
}
