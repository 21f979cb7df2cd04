//! Passes a block of GPU memory to the next rank, which passes on what it got. No host waits until
//! the end.
//!
//! `allfold run -n 2 -- target/debug/examples/nccl_window`, after `cargo build --features nccl --examples`.

use allfold::nccl::{DeviceBuffer, Gpu, GpuWindow, Memory, Stream};
use allfold::{Context, DType, Options};

const LEN: usize = 1 << 16;
const ARRIVED: usize = 0;

fn main() -> allfold::Result<()> {
    let options = Options::from_env()?;
    let context = Context::from_options(&options)?;
    let gpu = Gpu::open(&options, context.local_rank() % Gpu::count()?)?;
    let (rank, size) = (context.rank(), context.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);

    // Room for two blocks, and one signal.
    let window = GpuWindow::new(&context, Some(&gpu), Memory::Gpu, 2 * LEN, DType::U32, 1)?;
    let window = window.with_stream(&Stream::new(&gpu)?);
    let own = DeviceBuffer::from_host(&gpu, &vec![rank as u32; LEN])?;
    let first_block = window.part().expect("this rank has a GPU").slice(0..LEN)?;

    window.put_signal(&own, next, 0, ARRIVED, 1)?;
    window.enqueue_wait_signal(ARRIVED, 1, &[previous], context.timeout())?;
    // A kernel that was launched on the stream here could work on `first_block`.
    window.put(first_block, next, LEN)?;
    window.fence()?;

    let mut got = [0u32; 2];
    window.get(&mut got, rank, LEN - 1)?;
    assert_eq!(got, [previous as u32, ((previous + size - 1) % size) as u32]);
    println!("rank {rank} has the blocks of ranks {} and {}", got[0], got[1]);
    Ok(())
}
