//! Host names, and the address that a user asks to publish.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};

/// What to publish in place of the address that is listened on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Advertised {
    /// The address that peers dial.
    pub address: IpAddr,
    /// The port that they dial, if it is not the one listened on.
    pub port: Option<u16>,
}

impl Advertised {
    /// Picks among the addresses that `host` has `resolved` to. A name that leads only to loopback
    /// is of no use to a peer, unless that is what it says.
    pub fn choose(host: &str, resolved: &[IpAddr], port: Option<u16>) -> Option<Self> {
        let useful = |address: &IpAddr| {
            !address.is_unspecified() && address.is_loopback() == is_loopback_name(host)
        };
        let address = resolved.iter().copied().filter(useful).min_by_key(IpAddr::is_ipv6)?;
        Some(Self { address, port })
    }
}

/// Whether `host` means loopback on every machine.
pub fn is_loopback_name(host: &str) -> bool {
    host.trim_end_matches('.').eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
}

/// The addresses of `host`: none, if it does not resolve.
pub fn resolve(host: &str) -> Vec<IpAddr> {
    if host.eq_ignore_ascii_case("localhost") {
        return vec![Ipv4Addr::LOCALHOST.into()];
    }
    // The resolver would read a name of digits alone as a 32-bit address.
    if host.bytes().all(|byte| byte.is_ascii_digit()) {
        return Vec::new();
    }
    (host, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip().to_canonical()).collect()
}
