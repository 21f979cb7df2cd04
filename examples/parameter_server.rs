//! A parameter server on one-sided operations: rank 0 holds the weights, and the others get them,
//! put a gradient and signal. Run it with `allfold run -n 4 -- target/debug/examples/parameter_server`.

use allfold::{Context, DType, Result, Window};

const SERVER: usize = 0;
const WEIGHTS: usize = 1000;
const STEPS: u64 = 20;
/// On the server it counts gradients, and on a worker versions of the weights.
const SIGNAL: usize = 0;

fn main() -> Result<()> {
    let context = Context::from_env()?;
    if context.size() == 1 {
        println!("a server needs workers: run this on two ranks or more");
        return Ok(());
    }
    // The server's part holds the weights, and then a gradient for each worker.
    let len = if context.rank() == SERVER { context.size() * WEIGHTS } else { 0 };
    let window = context.window(len, DType::F32, 1)?;
    if context.rank() == SERVER { serve(&context, &window) } else { work(&context, &window) }
}

fn serve(context: &Context, window: &Window) -> Result<()> {
    let workers: Vec<_> = (1..context.size()).collect();
    let (mut weights, mut gradient) = (vec![0f32; WEIGHTS], vec![0f32; WEIGHTS]);
    for step in 1..=STEPS {
        window.put(&weights, SERVER, 0)?;
        for &worker in &workers {
            window.signal(worker, SIGNAL, 1)?;
        }
        window.wait_signal(SIGNAL, step * workers.len() as u64, &workers, context.timeout())?;
        for &worker in &workers {
            window.get(&mut gradient, SERVER, worker * WEIGHTS)?;
            for (weight, slope) in weights.iter_mut().zip(&gradient) {
                *weight -= 0.5 * slope / workers.len() as f32;
            }
        }
    }
    println!(
        "after {STEPS} steps the weights are {:.3}, the mean of the workers' ranks",
        weights[0]
    );
    Ok(())
}

/// Pulls every weight towards this worker's rank.
fn work(context: &Context, window: &Window) -> Result<()> {
    let (rank, mut weights) = (context.rank(), vec![0f32; WEIGHTS]);
    for step in 1..=STEPS {
        window.wait_signal(SIGNAL, step, &[SERVER], context.timeout())?;
        window.get(&mut weights, SERVER, 0)?;
        let gradient: Vec<_> = weights.iter().map(|weight| weight - rank as f32).collect();
        window.put_signal(&gradient, SERVER, rank * WEIGHTS, SIGNAL, 1)?;
    }
    window.flush()
}
