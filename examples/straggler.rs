//! A job in which one rank turns slow halfway through, for `allfold trace` to find.
//!
//! ```sh
//! cargo build --bins --examples
//! ALLFOLD_TRACE=trace target/debug/allfold run -n 8 -- target/debug/examples/straggler
//! target/debug/allfold trace trace
//! ```

use std::thread;
use std::time::Duration;

use allfold::{Context, ReduceOp};

const STEPS: usize = 30;

fn main() -> allfold::Result<()> {
    let context = Context::from_env()?;
    let mut gradient = vec![0.0_f32; 1 << 16];
    for step in 0..STEPS {
        let is_slow = context.rank() == 2 && step >= STEPS / 2;
        thread::sleep(Duration::from_millis(if is_slow { 15 } else { 10 })); // the computation
        context.all_reduce(&mut gradient, ReduceOp::Sum)?;
    }
    Ok(())
}
