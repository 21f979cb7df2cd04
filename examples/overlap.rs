//! Non-blocking calls: each layer's gradient is reduced while the next is computed.

use allfold::{Context, ReduceOp};

const LAYERS: usize = 4;
const WIDTH: usize = 1 << 18;

/// Stands for one layer's backward pass.
fn backward(gradient: &mut [f32], layer: usize, rank: usize) {
    gradient.fill(((layer + 1) * (rank + 1)) as f32);
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = Context::from_env()?;
    let rank = context.rank();

    // In a scope, calls borrow their buffers.
    let mut gradients = vec![vec![0.0f32; WIDTH]; LAYERS];
    context.scope(|scope| {
        let mut requests = Vec::new();
        for (layer, gradient) in gradients.iter_mut().enumerate().rev() {
            backward(gradient, layer, rank);
            requests.push(scope.all_reduce(gradient, ReduceOp::Sum));
        }
        requests.iter().try_for_each(|request| request.wait())
    })?;

    // A future owns its buffers, and gives them back. It advances before it is awaited, too.
    let loss =
        context.start([rank as f64], |scope, loss| scope.all_reduce(loss, ReduceOp::Average));
    let means: Vec<f32> =
        gradients.iter().map(|it| it.iter().sum::<f32>() / WIDTH as f32).collect();
    let ([loss], ()) = tokio::runtime::Builder::new_current_thread().build()?.block_on(loss)?;

    println!("rank {rank}: gradients {means:?}, loss {loss}");
    Ok(context.close()?)
}
