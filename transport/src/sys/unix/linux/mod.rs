//! Linux.

mod handover;
mod local;
mod memfd;
mod pipe_quota;
mod remote;
mod scheduler;
mod tcp;
#[cfg(feature = "rdma")]
pub mod verbs;
mod zero_copy;

pub use local::{dial_locally, local_servers, serve_locally};
pub use memfd::{Opening, POPULATE, allocate, keep_from_children};
pub use remote::{READS_OTHER_PROCESSES, read_process};
pub use scheduler::{affinity, cpu_quota, preemptions};
pub use tcp::{
    SEND_FLAGS, limit_unsent, prepare_dial, prepare_link, round_trip, silence, socket_buffer_limit,
};
pub use zero_copy::ZeroCopySender;
