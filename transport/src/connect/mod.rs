//! The control plane: listens, dials, shakes hands, and hands over finished links.

mod answer;
mod bind;
mod call;
mod channel;
mod connector;
mod dial;
mod endpoint;
pub mod handshake;

pub use connector::Connector;
pub use endpoint::{Config, DEFAULT_PEER_TIMEOUT};
pub use handshake::VERSION;

use crate::engine::Admission;
use crate::link::Link;
use crate::{EndpointId, EndpointInfo, Loss};

/// Decides which connections are wanted, and takes them. Called on the connector's thread.
pub trait ConnectionHandler: Send + Sync + 'static {
    /// `caller` has proved itself and asks for the first link. On [`Admission::Welcome`], exactly
    /// one of `attach` and `abandon` follows.
    fn admit(&self, caller: &EndpointInfo) -> Admission;

    /// The handshake of a welcomed caller broke off.
    fn abandon(&self, caller: EndpointId);

    /// The first link to `peer` is ready, whoever dialled.
    fn attach(&self, peer: EndpointId, link: Box<dyn Link>);

    /// One more stream to `peer` is ready. Comes after `attach`.
    fn attach_stream(&self, peer: EndpointId, link: Box<dyn Link>);

    /// Whether a dial to `peer` should try again: false once it can tell nothing new.
    fn is_wanted(&self, peer: EndpointId) -> bool;

    /// A dial has got through to `peer`: whether it may ask for the first link.
    fn may_ask(&self, peer: EndpointId) -> bool;

    /// A dial gave up.
    fn dial_failed(&self, peer: EndpointId, loss: Loss);
}
