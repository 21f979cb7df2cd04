//! Binds the listening sockets.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;

use socket2::{Domain, Socket, Type};

use crate::sys;

/// A listener for each address, on the first one's port where that is free.
pub fn bind_all(on: &[IpAddr], ports: Option<RangeInclusive<u16>>) -> io::Result<Vec<TcpListener>> {
    let mut listeners: Vec<TcpListener> = Vec::new();
    for &ip in on {
        let same_port =
            listeners.first().and_then(|first| bind(ip, first.local_addr().ok()?.port()).ok());
        let listener = same_port.map_or_else(|| bind_any(ip, ports.clone().unwrap_or(0..=0)), Ok);
        listeners.push(listener.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {ip}: {}", sys::explain(&error)))
        })?);
    }
    Ok(listeners)
}

fn bind_any(ip: IpAddr, ports: RangeInclusive<u16>) -> io::Result<TcpListener> {
    let mut last = String::new();
    for port in ports.clone() {
        match bind(ip, port) {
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

fn bind(ip: IpAddr, port: u16) -> io::Result<TcpListener> {
    let address = SocketAddr::new(ip, port);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if ip.is_ipv6() && ip.is_unspecified() {
        socket.set_only_v6(false)?;
    }
    sys::prepare_listener(&socket)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    // Every rank may dial at once while we are stopped.
    socket.listen(sys::LONGEST_BACKLOG)?;
    Ok(socket.into())
}
