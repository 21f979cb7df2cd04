//! Chooses where the server listens.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use allfold_transport::sys::{ForkGuard, LONGEST_BACKLOG};
use socket2::{Domain, Type};
use tokio::net::TcpListener;

use crate::store::sys;
use crate::store::tcp::host::Host;
use crate::store::tcp::socket::Socket;

pub(super) struct Listener {
    // First, so that it is dropped first.
    _guard: ForkGuard,
    listener: TcpListener,
}

pub(super) fn bind(host: &Host, port: u16) -> io::Result<Listener> {
    match host {
        Host::Localhost => Listener::at(Ipv4Addr::LOCALHOST.into(), port),
        Host::Address(address) => match Listener::at(*address, port) {
            Err(error) if error.kind() == ErrorKind::AddrNotAvailable => everywhere(host, port),
            bound => bound,
        },
        // A name may be 127.0.1.1 here, and a real address to the other hosts.
        Host::Name(_) => everywhere(host, port),
    }
}

fn everywhere(host: &Host, port: u16) -> io::Result<Listener> {
    let listener = match Listener::at(Ipv6Addr::UNSPECIFIED.into(), port) {
        // This machine has no IPv6.
        Err(error) if error.kind() != ErrorKind::AddrInUse => {
            Listener::at(Ipv4Addr::UNSPECIFIED.into(), port)
        }
        bound => bound,
    }?;
    let port = listener.local_addr()?.port();
    tracing::warn!(
        "the store listens on every interface at port {port}, because {host} is not a literal \
         address of this machine"
    );
    Ok(listener)
}

impl Listener {
    fn at(address: IpAddr, port: u16) -> io::Result<Self> {
        let address = SocketAddr::new(address, port);
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.ip() == Ipv6Addr::UNSPECIFIED {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(sys::REBINDING_NEEDS_REUSE_ADDRESS)?;
        socket.bind(&address.into())?;
        socket.listen(LONGEST_BACKLOG)?;
        socket.set_nonblocking(true)?;
        let listener = TcpListener::from_std(socket.into())?;
        Ok(Self { _guard: ForkGuard::new(&listener), listener })
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Takes a descriptor, only to hold it.
    pub fn reserve(&self) -> io::Result<socket2::Socket> {
        socket2::Socket::new(Domain::for_address(self.local_addr()?), Type::STREAM, None)
    }

    pub async fn accept(&self, peer_timeout: Duration) -> io::Result<Socket> {
        loop {
            // macOS sets no option on a connection that has been reset. The listener is not at fault.
            if let Ok(socket) = Socket::new(self.listener.accept().await?.0, peer_timeout) {
                return Ok(socket);
            }
        }
    }
}
