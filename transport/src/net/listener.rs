//! A TCP listener that stray connections cannot block.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use std::{io, mem};

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::yield_now;

use super::Handshakes;
use crate::log;
use crate::sys::{self, ForkGuard};

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(10);
/// This host accepts its own dial at once. Only a refusal can be slow, and only on Windows.
const PROBE_LIMIT: Duration = Duration::from_millis(100);

/// Bounds on the connections that have not finished their greeting: the first exchange, which
/// tells a real client from a stray connection.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// How many there may be. One more closes the oldest.
    pub connections: usize,
    /// How long each may take.
    pub time: Duration,
    /// How long each may take while the process is out of file descriptors.
    pub time_in_shortage: Duration,
}

/// A listening socket, which a forked child does not keep open.
pub struct Listener {
    // First, so that it is dropped before the socket.
    _guard: ForkGuard,
    socket: TcpListener,
    address: SocketAddr,
    /// Closed when descriptors run out, so that one more client can be accepted and told why. Ranks
    /// keep their connections open, so a client that waited for a descriptor would wait for ever.
    spare: Option<Socket>,
}

impl Listener {
    /// Listens on `address`. The unspecified IPv6 address takes IPv4 too. Call this inside a runtime.
    ///
    /// It fails with `AddrInUse` if another listener gets the connections to `address`.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        if address.port() != 0 {
            // Windows and macOS let an address be bound beside another program's wildcard, and it
            // would then take that program's connections. Binding first spares most dials.
            drop(bound_socket(address)?);
            if is_served(address)? {
                return Err(io::ErrorKind::AddrInUse.into());
            }
        }
        let socket = bound_socket(address)?;
        // Every rank may dial at once while this process is stopped.
        socket.listen(sys::LONGEST_BACKLOG)?;
        let socket = TcpListener::from_std(socket.into())?;
        let address = SocketAddr::new(address.ip(), socket.local_addr()?.port());
        let spare = Some(new_socket(address)?);
        Ok(Self { _guard: ForkGuard::new(&socket), socket, address, spare })
    }

    /// Where it listens, without a zone, which would mean nothing to other hosts.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Accepts connections for ever, and runs `greet` on each within `limits`. `greet` spawns a task
    /// for whatever follows the greeting. If descriptors have run out, its last argument is the
    /// reason, which it must send to the client before it closes the connection.
    ///
    /// `owner` names the listener in the log.
    pub async fn serve<F>(
        mut self,
        owner: &str,
        limits: Limits,
        mut greet: impl FnMut(TcpStream, SocketAddr, Option<String>) -> F,
    ) where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let mut greetings = Handshakes::new(limits.connections, limits.time);
        let mut has_warned = false;
        loop {
            match self.socket.accept().await {
                Ok((stream, from)) => {
                    let shortage = self.restore_spare().err().map(|error| sys::explain(&error));
                    has_warned &= shortage.is_some();
                    greetings.spawn(from, greet(stream, from, shortage));
                }
                Err(error) => {
                    let is_shortage = sys::descriptor_shortage(&error).is_some();
                    let error = sys::explain(&error);
                    if is_shortage && !mem::replace(&mut has_warned, true) {
                        log!(WARN, "{owner} cannot take a connection: {error}");
                    } else {
                        log!(DEBUG, "{owner} cannot take a connection: {error}");
                    }
                    // Pause first, so that real clients finish their greetings and are not closed.
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    if is_shortage && greetings.unfinished() == 0 {
                        self.spare = None;
                    } else if is_shortage {
                        greetings.abort_older_than(limits.time_in_shortage);
                    }
                }
            }
            // A new task must run before a flood can evict it, and an aborted one to close its socket.
            yield_now().await;
        }
    }

    fn restore_spare(&mut self) -> io::Result<()> {
        if self.spare.is_none() {
            self.spare = Some(new_socket(self.address)?);
        }
        Ok(())
    }
}

fn new_socket(address: SocketAddr) -> io::Result<Socket> {
    Socket::new(Domain::for_address(address), Type::STREAM, None)
}

fn bound_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = new_socket(address)?;
    if address.ip() == Ipv6Addr::UNSPECIFIED {
        socket.set_only_v6(false)?;
    }
    sys::prepare_listener(&socket)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Whether something accepts connections at `address`, which is one of this host's.
fn is_served(mut address: SocketAddr) -> io::Result<bool> {
    if address.ip().is_unspecified() {
        address = (Ipv4Addr::LOCALHOST, address.port()).into();
    }
    let probe = new_socket(address)?;
    sys::prepare_dial(&probe, PROBE_LIMIT)?;
    if probe.connect_timeout(&address.into(), PROBE_LIMIT).is_err() {
        return Ok(false);
    }
    // The kernel may pick that very port for our end, and connect it to itself.
    let is_itself = probe.local_addr()?.as_socket().is_some_and(|it| it.port() == address.port());
    if is_itself {
        probe.set_linger(Some(Duration::ZERO))?;
    }
    Ok(!is_itself)
}

#[test]
fn a_port_is_served_only_while_something_listens() {
    let socket = bound_socket((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    let wildcard = (Ipv6Addr::UNSPECIFIED, address.port()).into();
    assert_eq!([address, wildcard].map(|it| is_served(it).unwrap()), [false; 2]);
    socket.listen(4).unwrap();
    assert_eq!([address, wildcard].map(|it| is_served(it).unwrap()), [true; 2]);
}
