//! The TCP store's server.

mod admit;
mod bind;
mod contents;
mod session;
mod waiters;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use allfold_transport::log;
use allfold_transport::net::{Limits, Listener, RuntimeThread};
use tokio::select;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use super::TcpStoreOptions;
use super::connection::Setup;
use super::host::Host;
use super::protocol::KEY_PREFIX;
use super::socket::Socket;
use crate::{Error, Result};
use contents::Contents;

/// How long a server that is dropped waits for its clients to take the replies that are due.
const FLUSH_TIME: Duration = Duration::from_millis(500);
/// The bytes of large requests that all connections together may hold.
const REQUEST_BUDGET: usize = 1 << 30;
const GREETING_LIMITS: Limits = Limits {
    connections: 1024,
    time: Duration::from_secs(30),
    time_in_shortage: Duration::from_millis(100),
};

/// Serves a TCP store to [`TcpStore`](super::TcpStore)s and to PyTorch's clients, on a thread of
/// its own.
///
/// Dropping it sends the replies that are due, and closes every connection.
pub struct TcpStoreServer {
    runtime: RuntimeThread<Shared>,
    address: SocketAddr,
}

struct Shared {
    contents: Contents,
    setup: Setup,
    request_budget: Semaphore,
    /// Each task holds a receiver while it runs, so `closed` waits for all tasks to end.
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
        Self::start(&Host::parse(host), port, options)
    }

    /// Listens on every interface, whatever `name` means here. It is visible only for
    /// `allfold run`.
    #[doc(hidden)]
    pub fn __bind_everywhere(name: &str, port: u16, options: &TcpStoreOptions) -> Result<Self> {
        Self::start(&Host::Name(name.to_owned()), port, options)
    }

    fn start(host: &Host, port: u16, options: &TcpStoreOptions) -> Result<Self> {
        let url = host.url(port);
        let shared = Shared {
            contents: Contents::default(),
            setup: Setup::new(options).map_err(|error| Error::store(&url, error))?,
            request_budget: Semaphore::new(REQUEST_BUDGET),
            stopping: watch::Sender::new(false),
        };
        let runtime = RuntimeThread::start("allfold-store", shared)
            .map_err(|error| Error::system("start the store's thread", &error))?;
        let listening = runtime.enter(|shared| {
            let listener = bind::bind(host, port)
                .map_err(|error| Error::system(format!("listen on {url}"), &error))?;
            let address = listener.address();
            tokio::spawn(accept_all(listener, shared.clone()));
            Ok(address)
        });
        let address = listening.expect("this process has just started the runtime")?;
        Ok(Self { runtime, address })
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
        self.runtime.state().map_or(0, |shared| shared.contents.key_count())
    }

    /// Whether a client that is still connected waits for `key`. It is visible only for
    /// `allfold run`, which uses it to detect a lost launcher.
    #[doc(hidden)]
    pub fn __is_awaited(&self, key: &str) -> bool {
        let key = [KEY_PREFIX, key].concat();
        self.runtime.state().is_some_and(|shared| shared.contents.is_awaited(key.as_bytes()))
    }
}

/// Closes the listener as soon as the server starts to stop, so that a later client waits for the
/// next server on this port.
async fn accept_all(listener: Listener, shared: Arc<Shared>) {
    let greet = |stream, peer, shortage| {
        let (socket, shared) = (Socket::new(stream, shared.setup.peer_timeout), shared.clone());
        async move {
            let client = admit::admit(socket?, &shared.setup, shortage).await?;
            tokio::spawn(async move {
                if let Err(error) = session::run(client, &shared).await {
                    log!(DEBUG, ?peer, %error, "a store connection ended");
                }
            });
            Ok(())
        }
    };
    select! {
        biased;
        () = shared.stopped() => {}
        () = listener.serve("the store", GREETING_LIMITS, greet) => {}
    }
}

impl Shared {
    /// Completes when the server starts to stop. The server then waits for this future's drop.
    fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let mut stopping = self.stopping.subscribe();
        async move { drop(stopping.wait_for(|&stopping| stopping).await) }
    }
}

impl Drop for TcpStoreServer {
    fn drop(&mut self) {
        self.runtime.block_on(|shared| async move {
            shared.stopping.send_replace(true);
            timeout(FLUSH_TIME, shared.stopping.closed()).await
        });
    }
}

impl fmt::Debug for TcpStoreServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpStoreServer").field("address", &self.address).finish_non_exhaustive()
    }
}
