//! Training that outlives any rank, and takes in a replacement.
//!
//! ```sh
//! allfold store --listen 127.0.0.1:29400 &
//! export ALLFOLD_STORE=tcp://127.0.0.1:29400 ALLFOLD_JOB_ID=demo
//! allfold run -n 4 --grace none -- elastic 5000 &
//! kill -9 PID             # any of the four that it prints: the other three carry on
//! elastic 5000 --join     # is sent the weights, and makes them four again
//! ```

use std::time::Duration;

use allfold::store::{Store, TcpStore, TcpStoreOptions};
use allfold::{Context, Options, ReduceOp, StoreUrl, TcpDevice};

const FULL_STRENGTH: usize = 4;
/// How many more steps a group that is short of ranks takes, in the hope of a replacement.
const OVERTIME: u64 = 10_000;
/// Stands for the time that a real model computes for.
const STEP_TIME: Duration = Duration::from_millis(5);
/// The store's count of processes that want to join.
const WAITING: &str = "elastic/waiting";

const FEATURES: usize = 8;
const BATCH: u64 = 48;
const LEARNING_RATE: f64 = 0.002;
/// Gradients are in fixed point, so that their sum is the same however the batch is shared out.
const UNIT: f64 = 1e-9;

#[derive(Debug, Default, PartialEq)]
struct Model {
    step: u64,
    weights: [f64; FEATURES],
}

impl Model {
    /// One rank's share of the gradient on this step's batch.
    fn gradient(&self, rank: usize, size: usize) -> [i64; FEATURES] {
        let mut gradient = [0; FEATURES];
        for sample in (self.step * BATCH..).take(BATCH as usize).skip(rank).step_by(size) {
            let x: [f64; FEATURES] = std::array::from_fn(|at| (sample * (at as u64 + 1)) as f64);
            let x = x.map(f64::sin);
            let error: f64 = x.iter().zip(self.weights).map(|(x, weight)| x * (weight - 1.0)).sum();
            gradient.iter_mut().zip(x).for_each(|(sum, x)| *sum += (error * x / UNIT) as i64);
        }
        gradient
    }

    fn update(&mut self, gradient: [i64; FEATURES]) {
        for (weight, sum) in self.weights.iter_mut().zip(gradient) {
            *weight -= LEARNING_RATE * sum as f64 * UNIT / BATCH as f64;
        }
        self.step += 1;
    }
}

/// Trains until the end, or until a rank is lost. The model changes only after a call has succeeded,
/// since a failed one leaves its buffer half reduced.
fn train(
    context: &mut Context,
    model: &mut Model,
    store: Option<&TcpStore>,
    steps: u64,
) -> allfold::Result<()> {
    catch_up(context, model)?;
    loop {
        let recruiting = store.filter(|_| context.size() < FULL_STRENGTH);
        if model.step >= steps + recruiting.map_or(0, |_| OVERTIME) {
            return Ok(());
        }
        let mut gradient = model.gradient(context.rank(), context.size());
        std::thread::sleep(STEP_TIME);
        context.all_reduce(&mut gradient, ReduceOp::Sum)?;
        model.update(gradient);
        if context.rank() == 0 && model.step.is_multiple_of(50) {
            println!("step {} on {} ranks", model.step, context.size());
        }
        if let Some(store) = recruiting
            && let Some(larger) = recruit(context, store)?
        {
            *context = larger;
            catch_up(context, model)?;
        }
    }
}

/// Gives every rank the most advanced model. A newcomer has none, and survivors may be a step apart:
/// an all-reduce can finish on some ranks and fail on others.
fn catch_up(context: &Context, model: &mut Model) -> allfold::Result<()> {
    let mut steps = vec![0u64; context.size()];
    context.all_gather(&[model.step], &mut steps)?;
    let ahead = (0..context.size()).max_by_key(|&rank| steps[rank]).unwrap_or(0);
    let mut weights = model.weights;
    context.broadcast(&mut weights, ahead)?;
    *model = Model { step: steps[ahead], weights };
    let (rank, size, pid) = (context.rank(), context.size(), std::process::id());
    println!("rank {rank} of {size} starts at step {} with pid {pid}", model.step);
    Ok(())
}

/// The group with one more rank, if a process is waiting to join.
fn recruit(context: &Context, store: &TcpStore) -> allfold::Result<Option<Context>> {
    // Only one rank looks, so that all decide alike. Training can do without the store.
    let claim =
        || Ok::<_, allfold::Error>(store.add(WAITING, 0)? > 0 && store.add(WAITING, -1)? >= 0);
    let mut is_waiting = [context.rank() == 0 && claim().unwrap_or(false)];
    context.broadcast(&mut is_waiting, 0)?;
    match is_waiting[0].then(|| context.grow(store, 1)) {
        // The newcomer has gone again, and this group is unharmed.
        Some(Err(allfold::Error::Rendezvous { .. })) => Ok(None),
        grown => grown.transpose(),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (flags, numbers): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|it| it == "--join");
    let steps = numbers.first().map_or(Ok(400), |steps| steps.parse());
    let steps = steps.map_err(|_| "usage: elastic [STEPS] [--join]")?;

    let mut options = Options::from_env()?;
    options.timeout = options.timeout.min(Duration::from_secs(30));
    let store = match &options.store {
        Some(StoreUrl::Tcp { host, port, .. }) => {
            Some(TcpStore::connect(host, *port, &TcpStoreOptions::from(&options))?)
        }
        _ => None,
    };
    let mut context = if flags.is_empty() {
        Context::from_options(&options)?
    } else {
        let store = store.as_ref().ok_or("--join needs ALLFOLD_STORE=tcp://HOST:PORT")?;
        store.add(WAITING, 1)?;
        Context::join(store, &TcpDevice::new(&options)?)?
    };

    let mut model = Model::default();
    while let Err(error) = train(&mut context, &mut model, store.as_ref(), steps) {
        println!("rank {} shrinks the group, because {error}", context.rank());
        context = context.shrink()?.context;
    }

    let mut alone = Model::default();
    (0..model.step).for_each(|_| alone.update(alone.gradient(0, 1)));
    assert_eq!(model, alone, "a step was lost, repeated or damaged");
    println!("rank {} of {} ends with {model:?}", context.rank(), context.size());
    Ok(())
}
