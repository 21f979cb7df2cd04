//! Makes links: listens, dials, runs the handshake, and gives each new link to a handler.
//!
//! The *caller* is the endpoint that dials, and the *callee* the one that accepts.

mod answer;
mod bind;
mod call;
mod channel;
mod connector;
mod dial;
mod endpoint;
pub mod handshake;
mod rdma;
mod retry;
mod session;

pub use connector::Connector;
pub use endpoint::{Config, DEFAULT_PEER_TIMEOUT};
pub use handshake::VERSION;
pub use rdma::{Rdma, RdmaSelector};

use std::io;
use std::sync::Arc;

use crate::engine::Admission;
use crate::link::Link;
use crate::{EndpointId, EndpointInfo, Loss};

/// Decides which connections are wanted, and takes them. Called on the connector's thread.
pub trait ConnectionHandler: Send + Sync + 'static {
    /// `caller` has authenticated, and asks for the first link. On [`Admission::Welcome`], exactly
    /// one of `attach` and `abandon` follows.
    fn admit(&self, caller: &EndpointInfo, generation: u32) -> Admission;

    /// The handshake of an admitted caller failed.
    fn abandon(&self, caller: EndpointId);

    /// The first link to `peer` is ready, whoever dialled.
    fn attach(&self, peer: EndpointId, link: Box<dyn Link>);

    /// One more stream to `peer` is ready. Comes after `attach`.
    fn attach_stream(&self, peer: EndpointId, link: Box<dyn Link>);

    /// Whether a dial to `peer` should try again: false once its result no longer matters.
    fn is_wanted(&self, peer: EndpointId) -> bool;

    /// The host of `peer` has accepted a dial's connection.
    fn dial_accepted(&self, peer: EndpointId);

    /// If a dial that has reached `peer` may request the first link, the generation to ask for.
    fn may_ask(&self, peer: EndpointId) -> Option<u32>;

    /// A dial gave up.
    fn dial_failed(&self, peer: EndpointId, loss: Loss);

    /// How many endpoints on this host may want links to each other.
    fn endpoints_on_host(&self) -> usize;

    /// Where `peer` listens, if that is known.
    fn find(&self, peer: EndpointId) -> Option<Arc<EndpointInfo>>;

    /// Has the poller watch a connection that replaces one of `peer`'s.
    fn register(&self, peer: EndpointId, connection: &mut dyn Link) -> io::Result<()>;

    /// The link to `peer` must be told that it is readable.
    fn wake(&self, peer: EndpointId);
}
