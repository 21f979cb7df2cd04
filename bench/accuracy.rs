//! Prints each precision's error in a sum, against exact arithmetic, as a row of a table.
//!
//! Run it with `ALLFOLD_TRANSPORT=tcp allfold run -n N`, so that the `-wire` precisions apply.

use std::hash::{DefaultHasher, Hash, Hasher};

use allfold::{Context, Element, Precision, ReduceOp, bf16};

const COUNT: usize = 1 << 18;

/// Uniform in −1 to 1. It is a multiple of 2⁻⁴⁰, so sums of up to 4,096 are exact in `f64`.
fn value<T: Element>(rank: usize, index: usize) -> T {
    let mut hasher = DefaultHasher::new();
    (rank, index).hash(&mut hasher);
    T::from_f64((hasher.finish() as i64 >> 23) as f64 / (1u64 << 40) as f64)
}

/// On rank 0, the norm of the error over the norm of the exact sums.
fn error<T: Element>(context: &Context, precision: Precision) -> allfold::Result<f64> {
    let mut sums: Vec<T> = (0..COUNT).map(|index| value(context.rank(), index)).collect();
    context.with_precision(precision).all_reduce(&mut sums, ReduceOp::Sum)?;
    let (mut errors, mut exacts) = (0.0, 0.0);
    for (index, sum) in sums.iter().enumerate().filter(|_| context.rank() == 0) {
        let exact: f64 = (0..context.size()).map(|rank| value::<T>(rank, index).to_f64()).sum();
        errors += (sum.to_f64() - exact).powi(2);
        exacts += exact.powi(2);
    }
    Ok(f64::sqrt(errors / exacts))
}

fn main() -> allfold::Result<()> {
    let context = Context::from_env()?;
    let errors = [
        error::<f32>(&context, Precision::Fast)?,
        error::<f32>(&context, Precision::Reproducible)?,
        error::<f32>(&context, Precision::Bf16Wire)?,
        error::<f32>(&context, Precision::Int8Wire)?,
        error::<bf16>(&context, Precision::Fast)?,
        error::<bf16>(&context, Precision::Reproducible)?,
        error::<bf16>(&context, Precision::Int8Wire)?,
    ];
    if context.rank() == 0 {
        println!(
            "| {} | {} |",
            context.size(),
            errors.map(|error| format!("{error:.1e}")).join(" | ")
        );
    }
    context.close()
}
