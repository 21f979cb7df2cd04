//! `allfold store`.

use std::net::IpAddr;

use allfold::__text::{Expected, parse_host_port};
use allfold::Options;
use allfold::store::{TcpStoreOptions, TcpStoreServer};

use crate::{Result, Status, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to listen. Port 0 takes any free port
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = parse_address)]
    listen: (String, u16),
}

fn parse_address(text: &str) -> Result<(String, u16), Expected> {
    match parse_host_port(text) {
        Ok((host, Some(port))) => Ok((host, port)),
        _ => Err("expected an address and a port, such as 10.0.0.7:29500 or [::1]:0"),
    }
}

pub fn main(arguments: &Arguments) -> Result<Status> {
    let (host, port) = &arguments.listen;
    let options = options(&[])?;
    let server = TcpStoreServer::bind(host, *port, &TcpStoreOptions::from(&options))?;
    let url = match server.address() {
        // Peers can dial a name, but not the wildcard that it was bound as.
        bound if server.listens_widely() && host.parse::<IpAddr>().is_err() => {
            format!("tcp://{host}:{}", bound.port())
        }
        bound => format!("tcp://{bound}"),
    };
    output::print(format_args!("{url}"))?;
    if server.listens_widely() && options.secret.is_none() && options.tls.is_none() {
        output::warn("the store listens on every interface, and ALLFOLD_SECRET is not set");
    }
    loop {
        std::thread::park();
    }
}

/// Reads the settings that a store has and those named in `more`, and starts the log. The rest are
/// for ranks, whose build may differ from ours.
pub fn options(more: &[&str]) -> allfold::Result<Options> {
    let options = Options::from_variables(|name| {
        let is_ours = matches!(name, "ALLFOLD_SECRET" | "ALLFOLD_LOG") || name.contains("_TLS_");
        std::env::var_os(name).filter(|_| is_ours || more.contains(&name))
    })?;
    // The library starts its log with a device, and a store has none.
    options.log.inspect(|level| level.__start_printing());
    Ok(options)
}
