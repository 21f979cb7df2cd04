//! Makes one connection to a peer: which address, when to try again, and what to report.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::call::{Call, HandshakeError, Linked};
use super::channel::Connection;
use crate::address::{System, zones_to_dial};
use crate::sys::{self, ForkGuard};
use crate::{Loss, is_hang_up, log};

/// How long a dial waits for one address before it also tries the next.
const STAGGER: Duration = Duration::from_millis(100);
/// How long the other addresses may still take once the preferred one has refused.
const FALLBACK_TIME: Duration = Duration::from_millis(400);
/// The pause after a dial has found no route.
const NO_ROUTE_PAUSE: Duration = Duration::from_millis(100);
/// Long enough for the kernel to repeat a lost packet, and to report a host that is not there.
const LONGEST_ATTEMPT: Duration = Duration::from_millis(3500);
const LONGEST_PAUSE: Duration = Duration::from_millis(128);
/// How many times an address may close the connection without answering, as a port forwarder with
/// no server behind it does. The pauses between these attempts add up to half a second.
const MAX_UNANSWERED: u32 = 10;
/// How many times a callee may close the connection after it has answered.
const MAX_CUT_OFF: u32 = 100;

/// Tries until it has a link, the peer is lost, or the link is no longer wanted. The peer is
/// lost if no address accepts a connection within `limit`.
pub async fn connect_with_retries(
    call: Call<'_>,
    limit: Duration,
    is_wanted: impl Fn() -> bool,
) -> Result<Option<Linked>, Loss> {
    let peer_timeout = call.endpoint.config.peer_timeout;
    let mut routes = Routes::new(call)?;
    let (mut unanswered, mut cut_off) = (0, 0);
    let mut pause = Duration::from_millis(1);
    while is_wanted() {
        let (address, stream) = routes.connect(limit, peer_timeout).await?;
        let failure = match Connection::new(stream, peer_timeout) {
            Ok(connection) => match call.shake_hands(connection).await {
                Ok(link) => return Ok(Some(link)),
                Err(failure) => failure,
            },
            // macOS sets no option on a connection that has been reset.
            Err(_) => HandshakeError::Unanswered,
        };
        match failure {
            HandshakeError::Gone => return Err(Loss::Left),
            HandshakeError::Failed(error) => routes.rule_out(address, unreachable(address, &error)),
            HandshakeError::Stranger(error) => {
                routes.rule_out(address, Loss::Refused { address, error })
            }
            HandshakeError::Unanswered if unanswered == MAX_UNANSWERED => {
                let error = "connections are accepted, but closed at once".to_owned();
                routes.rule_out(address, Loss::Refused { address, error });
            }
            HandshakeError::CutOff if cut_off == MAX_CUT_OFF => {
                let error = "the handshake is cut off every time".to_owned();
                routes.rule_out(address, Loss::Unreachable { address, error });
            }
            failure => {
                (unanswered, cut_off) = match failure {
                    HandshakeError::Unanswered => (unanswered + 1, cut_off),
                    HandshakeError::CutOff => (0, cut_off + 1),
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
    fn new(Call { endpoint, peer, stream, .. }: Call<'_>) -> Result<Self, Loss> {
        let mut addresses = peer.addresses.clone();
        let first = stream.checked_rem(addresses.len());
        addresses.rotate_left(
            first.ok_or_else(|| Loss::Garbled { error: "it published no address".to_owned() })?,
        );
        let me = endpoint.handler.find(endpoint.config.id);
        let mut own: Vec<_> = me.iter().flat_map(|me| &me.addresses).map(SocketAddr::ip).collect();
        let first = stream.checked_rem(own.len());
        own.rotate_left(first.unwrap_or(0));
        let open: VecDeque<_> =
            addresses.into_iter().flat_map(|it| zones_to_dial(&System, it, &own)).collect();
        Ok(Self { best: open[0], open, loss: None })
    }

    fn rule_out(&mut self, address: SocketAddr, loss: Loss) {
        log!(DEBUG, ?loss, "an address failed");
        self.open.retain(|open| *open != address);
        if address == self.best {
            self.loss = Some(loss);
        }
    }

    /// The first connection that any address gives.
    async fn connect(
        &mut self,
        limit: Duration,
        peer_timeout: Duration,
    ) -> Result<(SocketAddr, TcpStream), Loss> {
        let mut untried = self.open.clone();
        let mut attempts = JoinSet::new();
        loop {
            if let Some(address) = untried.pop_front() {
                attempts
                    .spawn(async move { (address, connect(address, limit, peer_timeout).await) });
            }
            let patience = if untried.is_empty() { FALLBACK_TIME } else { STAGGER };
            match timeout(patience, attempts.join_next()).await {
                Ok(Some(Ok((address, Ok(stream))))) => return Ok((address, stream)),
                Ok(Some(Ok((address, Err(error)))))
                    if error.kind() == ErrorKind::ConnectionRefused =>
                {
                    self.rule_out(address, Loss::Refused { address, error: error.to_string() });
                }
                Ok(Some(Ok((address, Err(error))))) => {
                    self.rule_out(address, unreachable(address, &error))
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

/// The kernel waits longer and longer between its attempts, so each of ours is short. Then a dial
/// succeeds soon after an outage has ended.
async fn connect(
    address: SocketAddr,
    limit: Duration,
    peer_timeout: Duration,
) -> io::Result<TcpStream> {
    let attempt = (limit / 2).min(LONGEST_ATTEMPT);
    let (mut spent, mut resets, mut no_route) = (Duration::ZERO, 0, None);
    while spent < limit {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        let (_guard, began) = (ForkGuard::new(&socket), Instant::now());
        sys::prepare_dial(&SockRef::from(&socket), peer_timeout)?;
        match timeout(attempt, socket.connect(address)).await {
            Err(_) => {}
            Ok(Err(error)) if error.kind() == ErrorKind::TimedOut => {}
            // A route may come back, as when a switch port does.
            Ok(Err(error)) if has_no_route(&error) => {
                no_route = Some(error);
                sleep(NO_ROUTE_PAUSE).await;
            }
            // The listener closed with this connection in its backlog. A retry is refused.
            Ok(Err(error)) if is_hang_up(&error) && resets < MAX_UNANSWERED => resets += 1,
            Ok(result) => return result,
        }
        // The time for which this process was stopped does not count against the peer.
        spent += began.elapsed().min(attempt + NO_ROUTE_PAUSE);
    }
    Err(no_route
        .unwrap_or_else(|| io::Error::new(ErrorKind::TimedOut, format!("no answer in {limit:?}"))))
}

fn has_no_route(error: &io::Error) -> bool {
    use ErrorKind::{AddrNotAvailable, HostUnreachable, NetworkDown, NetworkUnreachable};
    matches!(error.kind(), HostUnreachable | NetworkUnreachable | NetworkDown | AddrNotAvailable)
}
