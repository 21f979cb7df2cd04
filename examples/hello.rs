//! The smallest program: every rank gets the sum of all ranks' values.
//!
//! ```sh
//! cargo build --bins --examples
//! target/debug/allfold run -n 4 -- target/debug/examples/hello
//! ```

use allfold::{Context, ReduceOp};

fn main() -> allfold::Result<()> {
    let context = Context::from_env()?; // under any launcher; a world of one under none
    let mut gradient = vec![context.rank() as f32; 1024];
    context.all_reduce(&mut gradient, ReduceOp::Sum)?;
    println!("{} of {}: {}", context.rank(), context.size(), gradient[0]);
    Ok(())
}
