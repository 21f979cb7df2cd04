//! `allfold bench`.

mod arguments;
mod buffer;
mod case;
mod check;
#[cfg(feature = "nccl")]
mod cuda;
#[cfg(feature = "nccl")]
mod cuda_pair;
mod device;
mod layout;
mod operation;
mod operator;
mod pair;
mod pattern;
mod report;
#[cfg(test)]
mod tests;
mod timing;
mod values;

use std::time::Duration;

use allfold::{Context, DType, Error, Precision};

pub use self::arguments::Arguments;
use self::case::Case;
use self::device::Device;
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
    if let Some(pattern) = arguments.pattern().filter(|_| ranks % 2 == 1) {
        let problem = format!("{pattern} needs ranks in pairs, but the world size is {ranks}");
        return Err(format!("{problem}: try -n 2").into());
    }
    let device = Device::open(context, arguments)?;
    let variants = possible_variants(context, &device, arguments)?;
    if !arguments.json && !print(context, &report::header(context, &device, arguments)?)? {
        return Ok(0);
    }
    let (mut wrong, mut rows, mut bus_bandwidths) = (0, 0, 0.0);
    for (dtype, operator) in variants {
        // Values must stay exact in the narrowest type that they may travel in.
        let may_narrow = dtype == DType::F32 && context.precision() == Precision::Bf16Wire;
        let mut values =
            Values::new(if may_narrow { DType::BF16 } else { dtype }, operator, ranks)?;
        if context.precision() == Precision::Int8Wire && matches!(dtype, DType::F32 | DType::BF16) {
            values.make_exact_under_int8();
        }
        for bytes in arguments.sizes() {
            let mut case = Case::new(context, arguments, (dtype, operator), bytes)?;
            let repeat = |case: &mut Case, calls| device.repeat(case, operator, calls);
            let time_us = arguments.timing.measure(context, |calls| repeat(&mut case, calls))?;
            let once = |case: &mut Case| repeat(case, 1).map(drop);
            let checked = arguments.check.then(|| check::count_wrong(&mut case, &values, once));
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
    device: &Device,
    arguments: &Arguments,
) -> Result<Vec<(DType, Option<Operator>)>> {
    let (mut possible, mut refusal) = (Vec::new(), None);
    for variant @ (_, operator) in arguments.variants() {
        if !device.takes(operator) {
            refusal = Some("premul and custom need --device cpu".into());
            continue;
        }
        match device.repeat(&mut Case::new(context, arguments, variant, 0)?, operator, 1) {
            Ok(_) => possible.push(variant),
            Err(error @ Error::Refused { .. }) => refusal = Some(error.into()),
            Err(error) => return Err(error.into()),
        }
    }
    refusal.filter(|_| possible.is_empty()).map_or(Ok(possible), Err)
}

/// Prints on rank 0, and tells every rank whether anything still reads its output.
fn print(context: &Context, text: &str) -> Result<bool> {
    let mut is_read = [context.rank() == 0 && output::print(text)?];
    context.broadcast(&mut is_read, 0)?;
    Ok(is_read[0])
}
