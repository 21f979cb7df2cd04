//! Chooses the ports that an endpoint listens on.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::net::Listener;
use crate::sys;

/// A listener for each address, on the first one's port where that is free.
pub fn bind_all(on: &[IpAddr], ports: Option<RangeInclusive<u16>>) -> io::Result<Vec<Listener>> {
    let mut listeners: Vec<Listener> = Vec::new();
    for &ip in on {
        let same_port =
            listeners.first().and_then(|first| Listener::bind(ip, first.address().port()).ok());
        let listener = same_port.map_or_else(|| bind_any(ip, ports.clone().unwrap_or(0..=0)), Ok);
        listeners.push(listener.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {ip}: {}", sys::explain(&error)))
        })?);
    }
    Ok(listeners)
}

fn bind_any(ip: IpAddr, ports: RangeInclusive<u16>) -> io::Result<Listener> {
    let mut last = String::new();
    for port in ports.clone() {
        match Listener::bind(ip, port) {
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
