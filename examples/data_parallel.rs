//! Data-parallel training of a linear model, checked against the same training in one process.

use allfold::{Context, Precision, ReduceOp};

const FEATURES: usize = 16;
const SAMPLES: usize = 600;
const STEPS: usize = 100;
const LEARNING_RATE: f32 = 0.1;

type Weights = [f32; FEATURES];

struct Sample {
    features: Weights,
    target: f32,
}

impl Sample {
    fn new(index: usize) -> Self {
        let features: Weights = std::array::from_fn(|at| ((index * (at + 1)) as f32).sin());
        let target = features.iter().enumerate().map(|(at, x)| x / (at + 1) as f32).sum();
        Self { features, target }
    }

    fn error(&self, weights: &Weights) -> f32 {
        self.features.iter().zip(weights).map(|(x, w)| x * w).sum::<f32>() - self.target
    }
}

/// Gradient descent on `samples`, where `combine` adds in the gradient of all the other samples.
fn train(
    samples: &[Sample],
    mut combine: impl FnMut(&mut Weights) -> allfold::Result<()>,
) -> allfold::Result<Weights> {
    let mut weights = [0.0; FEATURES];
    for _ in 0..STEPS {
        let mut gradient = [0.0; FEATURES];
        for sample in samples {
            let error = sample.error(&weights);
            gradient.iter_mut().zip(sample.features).for_each(|(sum, x)| *sum += error * x);
        }
        combine(&mut gradient)?;
        for (weight, sum) in weights.iter_mut().zip(gradient) {
            *weight -= LEARNING_RATE * sum / SAMPLES as f32;
        }
    }
    Ok(weights)
}

fn main() -> allfold::Result<()> {
    let context = Context::from_env()?;
    let shard: Vec<_> =
        (context.rank()..SAMPLES).step_by(context.size()).map(Sample::new).collect();
    let together = train(&shard, |gradient| context.all_reduce(gradient, ReduceOp::Sum))?;

    let all: Vec<_> = (0..SAMPLES).map(Sample::new).collect();
    let alone = train(&all, |_| Ok(()))?;
    // The sums are made in another order, so they round differently.
    let tolerance = match context.precision() {
        Precision::Bf16Wire | Precision::Int8Wire => 1e-3,
        _ => 1e-5,
    };
    let is_close =
        together.iter().zip(alone).all(|(ours, theirs)| (ours - theirs).abs() < tolerance);
    assert!(is_close, "{together:?} should be {alone:?}");

    let loss = all.iter().map(|it| it.error(&together).powi(2)).sum::<f32>() / SAMPLES as f32;
    println!("rank {}: loss {loss:.9}, and the weights match one process's", context.rank());
    context.close()
}
