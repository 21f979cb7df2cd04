//! Dials a peer: which address, when to try again, and what to report.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::call::{Call, Setback};
use super::channel::Connection;
use super::endpoint::Endpoint;
use crate::link::MAX_STREAMS;
use crate::link::{Link, LinkKind};
use crate::sys::{self, ForkGuard};
use crate::{EndpointInfo, Loss, is_hang_up};

/// How long a dial waits for one address before it also tries the next.
const STAGGER: Duration = Duration::from_millis(100);
/// How long the other addresses may still take once the preferred one has refused.
const FALLBACK_TIME: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_millis(128);
/// How many times an address may close the connection without answering, as a port forwarder with
/// no server behind it does. The pauses between these attempts add up to half a second.
const MAX_UNANSWERED: u32 = 10;
/// How many times a callee may close the connection after it has answered.
const MAX_CUT_OFF: u32 = 100;

/// Makes the first link to `peer`, and then any further streams.
pub async fn dial(endpoint: &Endpoint, me: &EndpointInfo, peer: &EndpointInfo) {
    let handler = &endpoint.handler;
    let call = |stream| Call { endpoint, me, peer, stream };
    let link = match persist(call(0), || handler.is_wanted(peer.id)).await {
        Ok(Some(link)) => link,
        Err(loss) if handler.is_wanted(peer.id) => {
            return handler.dial_failed(peer.id, loss);
        }
        _ => return,
    };
    let kind = link.capabilities().kind;
    tracing::debug!(host = peer.host, pid = peer.pid, ?kind, "linked to a peer");
    handler.attach(peer.id, link);
    if kind == LinkKind::SharedMemory {
        return;
    }
    for stream in 1..endpoint.config.streams.min(MAX_STREAMS) {
        match persist(call(stream), || true).await {
            Ok(Some(link)) => handler.attach_stream(peer.id, link),
            outcome => {
                let why = outcome.err();
                return tracing::info!(
                    host = peer.host,
                    pid = peer.pid,
                    ?why,
                    "a peer has only {stream} of its streams"
                );
            }
        }
    }
}

/// Tries until it has a link, the peer is lost, or the link is no longer wanted.
async fn persist(
    call: Call<'_>,
    is_wanted: impl Fn() -> bool,
) -> Result<Option<Box<dyn Link>>, Loss> {
    let peer_timeout = call.endpoint.config.peer_timeout;
    let mut routes = Routes::new(&call.peer.addresses, call.stream)?;
    let (mut unanswered, mut cut_off) = (0, 0);
    let mut pause = Duration::from_millis(1);
    while is_wanted() {
        let (address, stream) = routes.connect(peer_timeout).await?;
        let setback = match Connection::new(stream, peer_timeout) {
            Ok(connection) => match call.shake_hands(connection).await {
                Ok(link) => return Ok(Some(link)),
                Err(setback) => setback,
            },
            // macOS sets no option on a connection that has been reset.
            Err(_) => Setback::Unanswered,
        };
        match setback {
            Setback::Gone => return Err(Loss::Left),
            Setback::Failed(error) => routes.strike(address, unreachable(address, &error)),
            Setback::Stranger(error) => routes.strike(address, Loss::Refused { address, error }),
            Setback::Unanswered if unanswered == MAX_UNANSWERED => {
                let error = "connections are accepted, but closed at once".to_owned();
                routes.strike(address, Loss::Refused { address, error });
            }
            Setback::CutOff if cut_off == MAX_CUT_OFF => {
                let error = "the handshake is cut off every time".to_owned();
                routes.strike(address, Loss::Unreachable { address, error });
            }
            setback => {
                (unanswered, cut_off) = match setback {
                    Setback::Unanswered => (unanswered + 1, cut_off),
                    Setback::CutOff => (0, cut_off + 1),
                    _ => (0, 0),
                };
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }
    Ok(None)
}

/// A peer's addresses that have not failed yet.
struct Routes {
    open: VecDeque<SocketAddr>,
    best: SocketAddr,
    /// How the best one failed. Only this is reported: on our side of the network, a later address
    /// may belong to another host, whose refusal says nothing about the peer.
    loss: Option<Loss>,
}

impl Routes {
    /// Each stream starts from another address.
    fn new(addresses: &[SocketAddr], stream: usize) -> Result<Self, Loss> {
        let mut open = VecDeque::from(addresses.to_vec());
        let first = stream.checked_rem(open.len());
        open.rotate_left(
            first.ok_or_else(|| Loss::Garbled { error: "it published no address".to_owned() })?,
        );
        Ok(Self { best: open[0], open, loss: None })
    }

    fn strike(&mut self, address: SocketAddr, loss: Loss) {
        tracing::debug!(?loss, "an address failed");
        self.open.retain(|open| *open != address);
        if address == self.best {
            self.loss = Some(loss);
        }
    }

    /// The first connection that any address gives.
    async fn connect(&mut self, peer_timeout: Duration) -> Result<(SocketAddr, TcpStream), Loss> {
        let mut untried = self.open.clone();
        let mut attempts = JoinSet::new();
        loop {
            if let Some(address) = untried.pop_front() {
                attempts.spawn(async move { (address, connect(address, peer_timeout).await) });
            }
            let patience = if untried.is_empty() { FALLBACK_TIME } else { STAGGER };
            match timeout(patience, attempts.join_next()).await {
                Ok(Some(Ok((address, Ok(stream))))) => return Ok((address, stream)),
                Ok(Some(Ok((address, Err(error)))))
                    if error.kind() == ErrorKind::ConnectionRefused =>
                {
                    self.strike(address, Loss::Refused { address, error: error.to_string() });
                }
                Ok(Some(Ok((address, Err(error))))) => {
                    self.strike(address, unreachable(address, &error))
                }
                Err(_)
                    if !untried.is_empty() || !self.loss.as_ref().is_some_and(Loss::has_exited) => {
                }
                _ => {
                    let cancelled = || unreachable(self.best, &ErrorKind::Interrupted.into());
                    return Err(self.loss.take().unwrap_or_else(cancelled));
                }
            }
        }
    }
}

fn unreachable(address: SocketAddr, error: &io::Error) -> Loss {
    Loss::Unreachable { address, error: sys::explain(error) }
}

async fn connect(address: SocketAddr, peer_timeout: Duration) -> io::Result<TcpStream> {
    let start = Instant::now();
    let mut resets = 0;
    // Two attempts of half the timeout each. If this process is stopped for longer than the
    // timeout, only one of them expires, and the peer is not declared lost.
    let mut halves = 0;
    while halves < 2 {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        let _guard = ForkGuard::new(&socket);
        sys::prepare_dial(&SockRef::from(&socket), peer_timeout)?;
        match timeout(peer_timeout / 2, socket.connect(address)).await {
            Err(_) => halves += 1,
            // The kernel's own timeout may be shorter than `peer_timeout`.
            Ok(Err(error))
                if error.kind() == ErrorKind::TimedOut && start.elapsed() < peer_timeout => {}
            // The listener closed with this connection in its backlog. A retry is refused.
            Ok(Err(error)) if is_hang_up(&error) && resets < MAX_UNANSWERED => resets += 1,
            Ok(result) => return result,
        }
    }
    Err(io::Error::new(ErrorKind::TimedOut, format!("no answer in {peer_timeout:?}")))
}
