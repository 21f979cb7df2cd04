//! What this host knows of its network.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

/// One address of one network interface.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Interface {
    /// As `ip address` or `ipconfig` shows it.
    pub name: String,
    /// The system's number for it, which is the zone of a link-local address.
    pub index: u32,
    /// The address.
    pub address: IpAddr,
    /// Whether the link is known to be up.
    pub running: bool,
}

impl Interface {
    /// Lower is likelier to be reached from another host.
    pub(super) fn remoteness(&self) -> impl Ord + use<> {
        const HOST_ONLY: [&str; 8] =
            ["docker", "br-", "virbr", "veth", "cni", "podman", "lxc", "lxd"];
        let is_host_only = HOST_ONLY.iter().any(|prefix| self.name.starts_with(prefix));
        let ip = self.address;
        let is_self_assigned =
            matches!(ip, IpAddr::V4(v4) if v4.is_link_local()) || is_link_local(ip);
        (ip.is_loopback(), is_host_only, !self.running, is_self_assigned, ip.is_ipv6())
    }
}

/// The facts that a plan is made from.
pub trait Network {
    /// Every address of every interface.
    fn interfaces(&self) -> io::Result<Vec<Interface>>;

    /// The address from which this host would send along its default route.
    fn default_route(&self) -> Option<IpAddr>;
}

/// The real network.
#[derive(Debug, Clone, Copy)]
pub struct System;

impl Network for System {
    fn interfaces(&self) -> io::Result<Vec<Interface>> {
        let convert = |it: if_addrs::Interface| Interface {
            address: it.ip(),
            index: it.index.unwrap_or_default(),
            running: it.is_oper_up(),
            name: it.name,
        };
        let all = if_addrs::get_if_addrs()?;
        // Systems also give link-local addresses to unplugged cards, and macOS to loopback.
        let loopback = all.iter().find(|it| it.is_loopback()).and_then(|it| it.index);
        let is_useful = |it: &if_addrs::Interface| {
            !it.is_link_local() || it.is_oper_up() && it.index != loopback
        };
        Ok(all.into_iter().filter(is_useful).map(convert).collect())
    }

    fn default_route(&self) -> Option<IpAddr> {
        // Connecting a UDP socket only consults the routing table. These addresses are reserved
        // for documentation, so nothing but the default route covers them.
        let v4 = IpAddr::from(Ipv4Addr::new(203, 0, 113, 1));
        let v6 = IpAddr::from(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));
        [v4, v6].into_iter().find_map(|far| {
            let socket = UdpSocket::bind((wildcard_like(far), 0)).ok()?;
            socket.connect((far, 9)).ok()?;
            Some(socket.local_addr().ok()?.ip())
        })
    }
}

/// The address that stands for every address of `address`'s family.
pub(super) fn wildcard_like(address: IpAddr) -> IpAddr {
    if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

/// Whether `address` is IPv6 and reaches no further than its link. Nearly every interface has one.
pub(super) fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local())
}
