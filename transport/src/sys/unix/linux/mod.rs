//! Linux.

mod handover;
mod memfd;
mod pipe_quota;
mod tcp;
mod zero_copy;

pub use memfd::{MAP_FLAGS, Opening, keep_from_children};
pub use tcp::{
    SEND_FLAGS, limit_unsent, prepare_dial, prepare_link, round_trip, silence, socket_buffer_limit,
};
pub use zero_copy::ZeroCopySender;
