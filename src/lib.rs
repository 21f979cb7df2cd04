//! Collective operations for CPUs, over TCP and shared memory.
//!
//! ```
//! use allfold::{Context, ReduceOp};
//!
//! let context = Context::from_env()?; // under any launcher; a world of one under none
//! let mut gradient = vec![1.0f32; 1024];
//! context.all_reduce(&mut gradient, ReduceOp::Sum)?;
//! assert_eq!(gradient[0], context.size() as f32);
//! # Ok::<(), allfold::Error>(())
//! ```
//!
//! - [`Context`] is one rank's handle on a group, and has every collective and message. A
//!   [store](store::Store) and a [`TcpDevice`] make one, and [`Options`] has their settings.
//! - A buffer is a slice of any [`Element`], or a [`Tensor`] whose [`DType`] is known only at run time.
//! - [`ReduceOp`] and [`Reduction`] say how elements combine, and [`Precision`] how they round.
//! - [`Context::scope`] and [`Context::start`] make calls that do not block.
//! - A [`Window`] is memory that peers read and write with no call by its owner.
//! - Every failure is an [`Error`] whose fields name the ranks. [`Context::shrink`] carries on without them.
//! - [`Context::group_status`] says which ranks a call is waiting for, while it waits.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `cli` (default) | the `allfold` program |
//! | `nccl` | the module `nccl`, for GPU memory. NCCL is loaded at run time |
//! | `rdma` | InfiniBand and RoCE between hosts, on Linux: [`Transport::Rdma`] |
//! | `redis` | a store in Redis |
//! | `tls` | TLS between ranks, and to allfold's store |

mod algorithm;
mod bootstrap;
mod context;
mod dtype;
mod error;
mod execute;
mod interrupt;
#[cfg(feature = "nccl")]
pub mod nccl;
mod options;
mod reduce;
#[cfg(test)]
mod simulation;
mod status;
pub mod store;
mod tensor;
mod trace;

#[doc(hidden)]
pub use context::describe::{Objects as __Objects, Route as __Route};
pub use context::{
    CallRecord, Context, InFlight, LinkKind, Message, Outcome, Pending, Request, Scope, Shrunk,
    TcpDevice, Traffic, Window, wait_any,
};
pub use dtype::{DType, Element, F8E4M3, F8E5M2, bf16, f16};
pub use error::{Error, Operation, Peer, Result};
pub use execute::{Filter, Received};
#[doc(hidden)]
pub use interrupt::__interruptible;
#[doc(hidden)]
pub use options::text as __text;
pub use options::{LogLevel, Options, Secret, StoreUrl, Tls, Transport, ZeroCopy};
pub use reduce::{Precision, ReduceOp, Reduction};
pub use status::{CallStatus, GroupStatus, RankState, RankStatus};
pub use tensor::{Tensor, TensorMut};

/// For `allfold status`. It is not part of the stable interface.
#[doc(hidden)]
pub mod __status {
    pub use crate::context::local::{LocalDevice, local_devices};
    pub use crate::status::words::{Elapsed, Printable, list};
}

/// For `allfold trace`. It is not part of the stable interface.
#[doc(hidden)]
pub mod __trace {
    pub use crate::trace::{Call, EXTENSION, Ending, Kind, Membership, Process, Role, Trace, read};
}

/// The parsers, for the targets in `fuzz/`.
#[cfg(fuzzing)]
pub mod fuzzing {
    pub use crate::bootstrap::fuzzing::{launcher, records, registrations};
    pub use crate::options::fuzzing::settings;
    pub use crate::status::fuzzing::{group_statuses, survey_answers};
    pub use crate::store::fuzzing::{reply, request};
    pub use crate::trace::fuzzing::{trace_blocks, trace_file};
}

/// Tests the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/gloo.md")]
#[doc = include_str!("../docs/stores.md")]
#[doc = include_str!("../docs/numerics.md")]
#[doc = include_str!("../docs/failures.md")]
#[doc = include_str!("../docs/configuration.md")]
#[doc = include_str!("../docs/one-sided.md")]
#[cfg_attr(feature = "nccl", doc = include_str!("../docs/nccl.md"))]
#[cfg_attr(feature = "nccl", doc = include_str!("../docs/gpu-windows.md"))]
struct Manual;
