//! Collectives on GPU memory, through NVIDIA's NCCL, and [one-sided operations](GpuWindow) on it.
//!
//! NCCL and the CUDA driver are loaded when a [`Gpu`] is opened, so this builds with no CUDA. A
//! [`Communicator`] enqueues calls on a [`Stream`], and [`synchronize`] waits for them: with a
//! deadline, and with an error that names a rank that has died.
//!
//! ```no_run
//! use allfold::nccl::{Communicator, DeviceBuffer, Gpu};
//! use allfold::{Context, Options, ReduceOp};
//!
//! let options = Options::from_env()?;
//! let context = Context::from_options(&options)?;
//! let gpu = Gpu::open(&options, context.local_rank())?;
//! let communicator = Communicator::new(&context, &gpu)?;
//!
//! let mut gradient = vec![1.0f32; 1024];
//! let buffer = DeviceBuffer::from_host(&gpu, &gradient)?;
//! communicator.all_reduce(&buffer, ReduceOp::Sum)?;
//! communicator.synchronize()?;
//! buffer.copy_to_host(&mut gradient)?;
//! # Ok::<(), allfold::Error>(())
//! ```

mod buffer;
mod call;
mod channel;
mod communicator;
mod enqueue;
mod ffi;
mod gpu;
mod init;
mod member;
mod operations;
mod raw;
mod reduction;
mod refusal;
mod stream;
mod tensor;
mod unique_id;
mod version;
mod wait;
mod watch;
mod window;
mod worker;

pub use buffer::DeviceBuffer;
pub use channel::Channel;
pub use communicator::{Communicator, synchronize};
pub use gpu::Gpu;
pub use operations::Group;
pub use stream::Stream;
pub use tensor::DeviceTensor;
pub use unique_id::UniqueId;
pub use version::Version;
pub use window::{GetBuffer, GpuWindow, Memory, PutBuffer};
