//! Chooses the ports that an endpoint listens on.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use crate::address::{System, zones_to_bind};
use crate::net::Listener;
use crate::sys;

/// A listener for each address, on the first one's port where that is free.
pub fn bind_all(on: &[IpAddr], ports: Option<RangeInclusive<u16>>) -> io::Result<Vec<Listener>> {
    let mut listeners: Vec<Listener> = Vec::new();
    for &ip in on {
        let cannot = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot listen on {ip}: {}", sys::explain(&error)))
        };
        let zones = zones_to_bind(&System, SocketAddr::new(ip, 0));
        if zones.is_empty() {
            return Err(cannot(ErrorKind::AddrNotAvailable.into()));
        }
        for mut address in zones {
            let same_port = listeners.first().and_then(|first| {
                address.set_port(first.address().port());
                Listener::bind(address).ok()
            });
            let any_port = || bind_any(address, ports.clone().unwrap_or(0..=0));
            listeners.push(same_port.map_or_else(any_port, Ok).map_err(cannot)?);
        }
    }
    Ok(listeners)
}

fn bind_any(mut address: SocketAddr, ports: RangeInclusive<u16>) -> io::Result<Listener> {
    let mut last = String::new();
    for port in ports.clone() {
        address.set_port(port);
        match Listener::bind(address) {
            // Windows denies the ports that it has reserved.
            Err(error)
                if matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied) =>
            {
                last = format!(": {error}");
            }
            result => return result,
        }
    }
    let why =
        format!("no port from {} to {} is free (ALLFOLD_PORTS){last}", ports.start(), ports.end());
    Err(io::Error::new(ErrorKind::AddrInUse, why))
}
