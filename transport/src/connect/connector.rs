//! Runs an endpoint's listeners and dials.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::ConnectionHandler;
use super::answer::{answer, hear_greeting};
use super::bind::bind_all;
use super::channel::Connection;
use super::dial::Dialler;
use super::endpoint::{Config, Endpoint};
use crate::net::{Handshakes, Limits, Listener, RuntimeThread};
use crate::{EndpointInfo, sys};

/// For the greeting, and again for the rest of the handshake. A rank that is cut off dials again.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// A rank's greeting is in its first bytes, so few real connections wait for theirs at once.
const GREETING_LIMITS: Limits =
    Limits { connections: 64, time: TIME_LIMIT, time_in_shortage: Duration::ZERO };
/// How many connections may be between the greeting and the end of the handshake.
const MAX_HANDSHAKES: usize = 1024;

/// Makes one endpoint's links. It may be used and dropped inside another runtime.
///
/// Dropping it closes its listeners, ends its dials, and waits for a running call to the
/// [`ConnectionHandler`]. So drop it without holding a lock that the handler takes.
pub struct Connector(RuntimeThread<Endpoint>);

impl Connector {
    /// Reads the TLS files, if any, and starts the thread.
    pub fn start(config: Config, handler: Arc<dyn ConnectionHandler>) -> io::Result<Self> {
        RuntimeThread::start("allfold-connect", Endpoint::new(config, handler)?)
            .map(Self)
            .map_err(|error| io::Error::new(error.kind(), sys::explain(&error)))
    }

    /// Listens on each address, on one port if possible, and returns where, in the same order.
    /// The unspecified IPv6 address takes IPv4 too.
    pub fn listen(
        &self,
        on: &[IpAddr],
        ports: Option<RangeInclusive<u16>>,
    ) -> io::Result<Vec<SocketAddr>> {
        let listening = self.0.enter(|endpoint| {
            let start = |listener: Listener| {
                let address = listener.address();
                tokio::spawn(accept_all(endpoint.clone(), listener));
                address
            };
            Ok(bind_all(on, ports)?.into_iter().map(start).collect())
        });
        listening.unwrap_or_else(|| Err(io::Error::other("a forked child cannot listen")))
    }

    /// Gives `answer` each process of this user on this host that calls, on a thread of its own.
    pub fn serve_locally(
        &self,
        answer: impl Fn(sys::LocalStream) + Send + Sync + 'static,
    ) -> io::Result<()> {
        let serving = self.0.enter(|_| sys::serve_locally(answer));
        serving.unwrap_or_else(|| Err(io::Error::other("a forked child cannot listen")))
    }

    /// Starts to dial `peer`, and never blocks. While the link is wanted, this ends in `attach` or
    /// `dial_failed`.
    pub fn dial(&self, me: Arc<EndpointInfo>, peer: Arc<EndpointInfo>) {
        self.0.enter(|endpoint| {
            tokio::spawn(Dialler { endpoint: endpoint.clone(), me, peer }.dial())
        });
    }
}

async fn accept_all(endpoint: Arc<Endpoint>, listener: Listener) {
    let handshakes = Arc::new(Mutex::new(Handshakes::new(MAX_HANDSHAKES, TIME_LIMIT)));
    let greet = |stream, from, shortage| {
        let connection = Connection::new(stream, endpoint.config.peer_timeout);
        let (endpoint, handshakes) = (endpoint.clone(), handshakes.clone());
        async move {
            let mut connection = connection?;
            let theirs = hear_greeting(&endpoint, &mut connection, shortage).await?;
            handshakes.lock().unwrap_or_else(PoisonError::into_inner).spawn(from, async move {
                answer(&endpoint, connection, from, theirs).await;
                Ok(())
            });
            Ok(())
        }
    };
    listener.serve("this rank", GREETING_LIMITS, greet).await;
}
