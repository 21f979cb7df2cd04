//! The TCP store's server.

mod accept;
mod admit;
mod contents;
mod listener;
mod session;
mod waiters;

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use super::TcpStoreOptions;
use super::connection::Setup;
use super::host::Host;
use super::worker::Worker;
use crate::{Error, Result};
use contents::Contents;

/// How long a server that is dropped waits for its clients to take the replies that are due.
const FLUSH_TIME: Duration = Duration::from_millis(500);
/// The bytes of large requests that all connections together may hold.
const REQUEST_BUDGET: usize = 1 << 30;

/// Serves a TCP store to [`TcpStore`](super::TcpStore)s and to PyTorch's clients, on a thread of
/// its own.
///
/// Dropping it sends the replies that are due, and closes every connection.
pub struct TcpStoreServer {
    worker: Worker<Shared>,
    address: SocketAddr,
}

struct Shared {
    contents: Contents,
    setup: Setup,
    request_budget: Semaphore,
    /// Each task holds a receiver for as long as it runs.
    stopping: watch::Sender<bool>,
}

impl TcpStoreServer {
    /// Starts an empty store on `port`, or on a free port if that is 0.
    ///
    /// If `host` is an address of this machine, the server listens only there, and `localhost`
    /// means loopback only. Any other name or address may mean something else to other machines, so
    /// the server then listens on every interface.
    ///
    /// # Errors
    ///
    /// [`Error::System`] if the port is taken, and [`Error::Store`] if TLS cannot be set up.
    pub fn bind(host: &str, port: u16, options: &TcpStoreOptions) -> Result<Self> {
        let host = Host::parse(host);
        let url = host.url(port);
        let shared = Shared {
            contents: Contents::default(),
            setup: Setup::new(options).map_err(|error| Error::store(&url, error))?,
            request_budget: Semaphore::new(REQUEST_BUDGET),
            stopping: watch::Sender::new(false),
        };
        let worker = Worker::start("allfold-store", shared)?;
        let address = worker.run(|shared| async move {
            let failed = |error| Error::system(format!("listen on {url}"), &error);
            let listener = listener::bind(&host, port).map_err(failed)?;
            let address = listener.local_addr().map_err(failed)?;
            // Taken here, before the caller can use up the rest.
            let spare = listener.reserve().map_err(failed)?;
            tokio::spawn(accept::run(listener, spare, shared));
            Ok(address)
        })?;
        Ok(Self { worker, address })
    }

    /// Where it listens. The address is unspecified (`::` or `0.0.0.0`) if it listens widely.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Whether it listens on every interface.
    pub fn listens_widely(&self) -> bool {
        self.address.ip().is_unspecified()
    }

    /// How many keys it holds. A forked child has no server, and counts 0.
    pub fn key_count(&self) -> usize {
        self.worker.state().map_or(0, |shared| shared.contents.key_count())
    }
}

impl Shared {
    /// Ends once the server is told to stop, which then waits for this future to be dropped.
    fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let mut stopping = self.stopping.subscribe();
        async move { drop(stopping.wait_for(|&stopping| stopping).await) }
    }
}

impl Drop for TcpStoreServer {
    fn drop(&mut self) {
        let _ = self.worker.run(|shared| async move {
            shared.stopping.send_replace(true);
            Ok(timeout(FLUSH_TIME, shared.stopping.closed()).await)
        });
    }
}

impl fmt::Debug for TcpStoreServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpStoreServer").field("address", &self.address).finish_non_exhaustive()
    }
}
