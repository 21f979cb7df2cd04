//! Linux.

mod lender;
mod memfd;
mod tcp;

pub use lender::Lender;
pub use memfd::{MAP_FLAGS, Opening, keep_from_children};
pub use tcp::{SEND_FLAGS, prepare_dial, prepare_link, silence};
