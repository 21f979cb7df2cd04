//! Chooses where the server listens.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, ToSocketAddrs};

use allfold_transport::address::{System, zones_to_bind};
use allfold_transport::log;
use allfold_transport::net::Listener;

use crate::store::tcp::host::Host;

pub(super) fn bind(host: &Host, port: u16) -> io::Result<Listener> {
    let address = match host {
        Host::Localhost => return Listener::bind((Ipv4Addr::LOCALHOST, port).into()),
        Host::Address(ip) => zones_to_bind(&System, (*ip, port).into()).first().copied(),
        Host::Zoned(text) => (text.as_str(), port).to_socket_addrs()?.next(),
        // A name may be 127.0.1.1 here, and a real address to the other hosts.
        Host::Name(_) => None,
    };
    match address.map(Listener::bind) {
        None => everywhere(host, port),
        Some(Err(error)) if error.kind() == ErrorKind::AddrNotAvailable => everywhere(host, port),
        Some(bound) => bound,
    }
}

fn everywhere(host: &Host, port: u16) -> io::Result<Listener> {
    let listener = match Listener::bind((Ipv6Addr::UNSPECIFIED, port).into()) {
        // This machine has no IPv6.
        Err(error) if error.kind() != ErrorKind::AddrInUse => {
            Listener::bind((Ipv4Addr::UNSPECIFIED, port).into())
        }
        bound => bound,
    }?;
    let port = listener.address().port();
    log!(
        WARN,
        "the store listens on every interface at port {port}, because {host} is not a literal \
         address of this machine"
    );
    Ok(listener)
}
