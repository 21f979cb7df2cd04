//! Which address to listen on, and which to publish.
//!
//! A rank makes a [`Plan`] from its [`Route`] to the store, binds, and publishes the result. Each
//! reader then passes what it reads through [`localise`], because the best address of a rank can
//! depend on who asks.

mod advertise;
mod filter;
mod network;
mod plan;
#[cfg(test)]
mod tests;
mod zone;

pub use advertise::{Advertised, is_loopback_name, resolve};
pub use filter::Filter;
pub use network::{Interface, Network, System};
pub use plan::{NoAddress, Plan, Published, Route, localise};
pub use zone::{zones_to_bind, zones_to_dial};
