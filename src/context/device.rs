//! The TCP device: one listener, and the connections and threads that contexts share.

use std::fmt;
use std::sync::Arc;

use allfold_transport::{EndpointInfo, log};

use super::endpoint::Endpoint;
use super::local;
use crate::{Options, Result};

/// This process's end of its connections.
///
/// It listens once its first context knows where the peers are, and connects to a peer when a call
/// first needs to. Contexts made on one device, or on its clones, share its connections and its two
/// threads. It closes when the last of them, and of its clones, is gone.
#[derive(Clone)]
pub struct TcpDevice(Arc<Lease>);

/// Closes the endpoint when dropped. Requests may hold the endpoint for longer.
struct Lease(Arc<Endpoint>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl TcpDevice {
    /// A device with these settings. It ignores those that only find a launcher's job: `rank`,
    /// `size`, `store`, `master_addr` and `master_port`.
    ///
    /// # Errors
    ///
    /// [`Error::Setting`](crate::Error::Setting) for a value that cannot be used, and
    /// [`Error::System`](crate::Error::System) if a thread or a descriptor cannot be had, the TLS
    /// files cannot be read, or the trace cannot be written.
    pub fn new(options: &Options) -> Result<Self> {
        options.validate()?;
        options.log.inspect(|level| level.__start_printing());
        Options::log_unknown_variables();
        let endpoint = Arc::new(Endpoint::start(options)?);
        let weak = Arc::downgrade(&endpoint);
        // A caller that gets no answer says so itself.
        let answer = move |caller| drop(local::answer(&weak, &caller));
        if let Err(error) = endpoint.serve_locally(answer) {
            log!(INFO, "`allfold status` will not find this process: {error}");
        }
        Ok(Self(Arc::new(Lease(endpoint))))
    }

    pub(super) fn endpoint(&self) -> &Arc<Endpoint> {
        &self.0.0
    }

    /// Drops this handle. If it was the last, returns the peers that did not confirm our goodbye.
    pub(super) fn release(self) -> Vec<EndpointInfo> {
        Arc::into_inner(self.0).map(|lease| lease.0.close()).unwrap_or_default()
    }
}

impl fmt::Debug for TcpDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpDevice").finish_non_exhaustive()
    }
}
