//! Runs schedules over the transport. One executor serves blocking and non-blocking calls, every
//! dtype and every link.

mod arena;
mod blame;
mod call;
mod executor;
mod filter;
mod group;
mod id;
mod locked;
mod memory;
mod recorder;
mod reporter;
mod request;
mod running;
mod signature;
mod slot;
mod stage;
mod stalls;
mod subject;
mod survey;
mod timer;
mod window;
mod workspace;

pub(crate) use self::call::{
    Call, CallOptions, Describe, Operands, Outgoing, Placement, Target, UniformCall, Work,
};
pub(crate) use self::executor::Executor;
pub use self::filter::Filter;
pub(crate) use self::group::Group;
pub(crate) use self::id::RequestId;
pub(crate) use self::locked::Locked;
pub(crate) use self::recorder::Recorder;
pub use self::request::Received;
pub(crate) use self::signature::{Method, Signature};
pub(crate) use self::stage::{Stage, Stages, check_root, in_records};
pub(crate) use self::window::{Access, Direct, WindowMap};
