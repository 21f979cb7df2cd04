//! Chooses where the server listens.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr};

use allfold_transport::net::Listener;

use crate::store::tcp::host::Host;

pub(super) fn bind(host: &Host, port: u16) -> io::Result<Listener> {
    match host {
        Host::Localhost => Listener::bind(Ipv4Addr::LOCALHOST.into(), port),
        Host::Address(address) => match Listener::bind(*address, port) {
            Err(error) if error.kind() == ErrorKind::AddrNotAvailable => everywhere(host, port),
            bound => bound,
        },
        // A name may be 127.0.1.1 here, and a real address to the other hosts.
        Host::Name(_) => everywhere(host, port),
    }
}

fn everywhere(host: &Host, port: u16) -> io::Result<Listener> {
    let listener = match Listener::bind(Ipv6Addr::UNSPECIFIED.into(), port) {
        // This machine has no IPv6.
        Err(error) if error.kind() != ErrorKind::AddrInUse => {
            Listener::bind(Ipv4Addr::UNSPECIFIED.into(), port)
        }
        bound => bound,
    }?;
    let port = listener.address().port();
    tracing::warn!(
        "the store listens on every interface at port {port}, because {host} is not a literal \
         address of this machine"
    );
    Ok(listener)
}
