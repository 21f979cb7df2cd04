//! Runs schedules over the transport. One executor serves blocking and non-blocking calls, every
//! dtype and every link.

mod arena;
mod blame;
mod call;
mod executor;
mod group;
mod id;
mod locked;
mod memory;
mod request;
mod running;
mod signature;
mod slot;
mod timer;
mod window;
mod workspace;

pub(crate) use self::call::{
    Call, Describe, Direction, Operands, Placement, Stage, Stages, Terms, UniformCall, Work,
};
pub(crate) use self::executor::Executor;
pub(crate) use self::group::Group;
pub(crate) use self::id::RequestId;
pub(crate) use self::locked::Locked;
pub use self::request::Received;
pub(crate) use self::signature::{Method, Signature};
pub(crate) use self::window::{Access, Direct, WindowMap};
