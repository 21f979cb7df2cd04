//! Averages a gradient on the GPUs, or on the CPUs if any rank lacks one.
//!
//! `allfold run -n 2 -- target/debug/examples/nccl`, after `cargo build --features nccl --examples`.

use allfold::nccl::{Communicator, DeviceBuffer, Gpu, Stream};
use allfold::{Context, Options, ReduceOp};

fn main() -> allfold::Result<()> {
    let options = Options::from_env()?;
    let context = Context::from_options(&options)?;
    let mut gradient = vec![context.rank() as f32; 1 << 20];

    let gpu = Gpu::count().and_then(|count| Gpu::open(&options, context.local_rank() % count));
    let mut all_have_one = [gpu.is_ok()];
    context.all_reduce(&mut all_have_one, ReduceOp::Min)?;

    match gpu {
        Ok(gpu) if all_have_one[0] => {
            let communicator = Communicator::new(&context, &gpu)?.with_stream(&Stream::new(&gpu)?);
            let buffer = DeviceBuffer::from_host(&gpu, &gradient)?;
            communicator.all_reduce(&buffer, ReduceOp::Average)?;
            communicator.synchronize()?;
            buffer.copy_to_host(&mut gradient)?;
            println!("{communicator}: {}", gradient[0]);
        }
        unused => {
            if let Err(error) = unused {
                eprintln!("{error}");
            }
            context.all_reduce(&mut gradient, ReduceOp::Average)?;
            println!("rank {} of {}, on the CPU: {}", context.rank(), context.size(), gradient[0]);
        }
    }
    Ok(())
}
