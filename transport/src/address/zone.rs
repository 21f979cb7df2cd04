//! Gives a link-local IPv6 address its zone: the interface through which it is reached.
//!
//! A zone means nothing on another host. So addresses are published without one, and each host adds
//! its own when it binds or dials. Any other address passes through unchanged.

use std::net::{IpAddr, SocketAddr};

use super::network::{Interface, Network, is_link_local};

/// `address` on each interface that has it. VLANs of one card share their link-local address.
pub fn zones_to_bind(network: &dyn Network, address: SocketAddr) -> Vec<SocketAddr> {
    if !is_link_local(address.ip()) {
        return vec![address];
    }
    let interfaces = link_local_interfaces(network);
    in_zones(address, interfaces.iter().filter(|it| it.address == address.ip()))
}

/// `address` on each interface that may lead to it, best first. The job's network is the one on
/// which this rank has its `own` addresses. Without those, any interface may be the one.
pub fn zones_to_dial(
    network: &dyn Network,
    address: SocketAddr,
    own: &[IpAddr],
) -> Vec<SocketAddr> {
    if !is_link_local(address.ip()) {
        return vec![address];
    }
    let all = link_local_interfaces(network);
    let holders = |ip: IpAddr| all.iter().filter(move |it| it.address == ip);
    let mut likely: Vec<_> = own.iter().copied().flat_map(holders).collect();
    let others = if likely.is_empty() { &all[..] } else { &[] };
    likely.extend(holders(address.ip()).chain(others));
    // With no zone at all, the system's error says what is wrong.
    if likely.is_empty() { vec![address] } else { in_zones(address, likely) }
}

fn link_local_interfaces(network: &dyn Network) -> Vec<Interface> {
    let mut interfaces = network.interfaces().unwrap_or_default();
    interfaces.retain(|it| is_link_local(it.address));
    interfaces.sort_by_key(Interface::remoteness);
    interfaces
}

fn in_zones<'a>(
    mut address: SocketAddr,
    interfaces: impl IntoIterator<Item = &'a Interface>,
) -> Vec<SocketAddr> {
    let mut zoned = Vec::new();
    for interface in interfaces {
        if let SocketAddr::V6(v6) = &mut address {
            v6.set_scope_id(interface.index);
        }
        if !zoned.contains(&address) {
            zoned.push(address);
        }
    }
    zoned
}
